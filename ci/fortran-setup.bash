# As c-setup.bash, for the checks that need Fortran.
# shellcheck shell=bash
"$(dirname "${BASH_SOURCE[0]}")/install-packages" gfortran || exit
# shellcheck source=ci/c-setup.bash
source "$(dirname "${BASH_SOURCE[0]}")/c-setup.bash"
[[ -x $prefix/bin/mpifort ]] || die "$prefix was installed without Fortran"
