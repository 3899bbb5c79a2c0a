# What the checks on MPICH's own test suite share. It is fetched from Debian's source package into
# $suite/source. Its own scripts configure it, build it and judge each program.
# shellcheck shell=bash
# shellcheck source=ci/c-setup.bash
source "$(dirname "${BASH_SOURCE[0]}")/c-setup.bash"
benches/compare/install-peers >/dev/null

suite=$peers/mpich-test-suite
# Its tests of spawning do nothing unless there is room for more processes.
export MPIEXEC_UNIVERSE_SIZE=64
if [[ ! -d $suite/source ]]; then
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p "$work/lists/partial" "$work/source" "$suite"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/source.list"
    apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::SourceList="$work/source.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work")
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" source --download-only mpich >/dev/null)
    tar --extract --file "$work"/mpich_*.orig.tar.xz -C "$work/source" --strip-components 3 --wildcards '*/test/mpi/*'
    mv "$work/source" "$suite"
fi

# configure_suite TREE [OPTION | VARIABLE=VALUE]...: configures the suite in the folder TREE, once.
configure_suite() {
    [[ ! -e $1/configured ]] || return 0
    mkdir -p "$1"
    (cd "$1" && "$suite/source/configure" --disable-{cxx,shared,dependency-tracking,maintainer-mode,threadcomm,collalgo-tests} \
        --enable-{large-tests,comm-overlap-tests} MPIEXEC="$mpiexec" "${@:2}") >"$work/log" 2>&1 ||
        die "cannot configure MPICH's suite:"$'\n'"$(tail "$work/log")"
    touch "$1/configured"
}

# run_suite TREE [--only PATTERN] [--except PATTERN] FOLDER...: see ci/run-mpich-tests.
run_suite() { ci/run-mpich-tests --source "$suite/source" --mpiexec "$mpiexec" --tree "$@"; }
