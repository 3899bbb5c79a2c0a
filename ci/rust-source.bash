# Readies Cargo for `-Zbuild-std`. The source is the toolchain's rust-src, or else comes from conda-forge.
# shellcheck shell=bash
export RUSTC_BOOTSTRAP=1
sysroot=$(rustc --print sysroot)
if [[ ! -d $sysroot/lib/rustlib/src ]]; then
    # Cargo looks for the source only in the compiler's sysroot, which is not ours to change.
    read -r _ version _ < <(rustc --version)
    copy=$(realpath -m "$CARGO_TARGET_DIR/rust-$version")
    if [[ ! -x $copy/bin/rustc ]]; then
        rm -rf "$copy"
        micromamba create --quiet --yes --no-deps --prefix "$copy" -c conda-forge "rust-src=$version"
        cp --recursive "$sysroot/lib" "$copy"
        install -D --target-directory "$copy/bin" "$sysroot"/bin/{cargo,rustc}
    fi
    PATH=$copy/bin:$PATH
fi
