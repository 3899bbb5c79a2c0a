# What the scripts of ci/checks share. They run at the project's root, and stop at the first failure.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
peers=${SWATH_PEERS:-$HOME/.cache/swath-peers}
tools=${XDG_CACHE_HOME:-$HOME/.cache}/swath-tools
PATH=$tools/bin:$PATH
# The few Rust tests that take most of the time, as a filterset of nextest.
long_tests='package(swath-misuse) | binary_id(swath::threads) | test(collective::model::failures::)'

# nextest COMMAND [ARGUMENT...]: always on the whole workspace, since selecting packages changes
# the features of dependencies, and Cargo would build everything again.
nextest() {
    ci/install-nextest
    cargo-nextest nextest "$1" --locked --workspace "${@:2}"
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}
