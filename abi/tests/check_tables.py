#!/usr/bin/env python3
"""Usage: check_tables.py PREFIX MPICH

Checks every constant and prototype against MPICH's two headers, and what the installed libraries
export against the functions of MPI 5.0.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX, MPICH = map(Path, sys.argv[1:])
# Sizes and offsets that both sides of an ABI must agree on.
LAYOUT = [f"sizeof(MPI_{name})" for name in ("Status", "Aint", "Count", "Offset", "Comm", "Request", "File")] + [
    f"offsetof(MPI_Status, MPI_{field})" for field in ("SOURCE", "TAG", "ERROR")
]
STANDARD = [f"-I{MPICH}/include", "-DMPI_ABI"]


def expect_same(what: str, ours: set[str], theirs: set[str]) -> None:
    if ours != theirs or not ours:
        sys.exit(f"{what}: only in the first: {sorted(ours - theirs)}; only in the second: {sorted(theirs - ours)}")
    print(f"{what}: {len(ours)} agree")


def rows(table: str) -> list[str]:
    return re.findall(r"^\w.*", (ROOT / "abi/tables" / table).read_text(), re.MULTILINE)


def run_c(source: str, flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        headers = "".join(f"#include <{name}.h>\n" for name in ("mpi", "stddef", "stdio"))
        command = ["cc", "-x", "c", "-", "-o", f"{folder}/program", *flags]
        subprocess.run(command, input=headers + source, text=True, check=True)
        return subprocess.check_output(f"{folder}/program", text=True, timeout=60)


def values(expressions: list[str], flags: list[str]) -> set[str]:
    prints = "".join(f'printf("{name} %u\\n", (unsigned)(long long)({name}));' for name in expressions)
    return set(run_c(f"int main(void) {{ {prints} }}", flags).splitlines())


def check_constants() -> None:
    constants = [row.split() for row in rows("constants.txt")]
    mpich = {name: int(value, 0) for name, value, *_ in constants if value != "symbol"}
    ours = {f"{name} {value % 2**32}" for name, value in mpich.items()}
    expect_same("MPICH's constants", ours, values(list(mpich), [f"-I{MPICH}/include"]))
    names = [name for name, _, value, *_ in constants if value != "-"] + ["MPI_ABI_VERSION", "MPI_ABI_SUBVERSION"]
    expect_same("the standard's constants", values(names + LAYOUT, [f"-I{PREFIX}/include"]), values(names + LAYOUT, STANDARD))


def declared() -> dict[str, str]:
    header = (PREFIX / "include/mpi.h").read_text()
    return {match[1]: match[0] for match in re.finditer(r"^\w+ (P?MPI_\w+)\(.*;", header, re.MULTILINE)}


def check_prototypes() -> None:
    """A declaration that differs from MPICH's does not compile after it."""
    fortran = "typedef int MPI_Fint; typedef MPI_Status MPI_F08_status;"
    run_c(fortran + "\n".join(declared().values()) + "int main(void) {}", STANDARD)
    print(f"prototypes: {len(declared())} agree")


def exported(library: str) -> set[str]:
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", PREFIX / "lib" / library], text=True)
    names = set(re.findall(r" T (P?MPIX?_\w+)", listing))
    plain = {name for name in names if name.startswith("MPI")}
    expect_same(f"profiling names in {library}", {f"P{name}" for name in plain}, names - plain)
    return {name for name in plain if name.removesuffix("_c") not in re.findall(r"(\w+)\(", " ".join(rows("extensions.txt")))}


def documented(area: str) -> set[str]:
    """The functions beyond the standard that a row of the docs lists."""
    row = next(line for line in (ROOT / "docs/c-support.md").read_text().splitlines() if line.startswith(f"| {area}"))
    return set(re.findall(r"`(MPIX?_\w+)`", row.split("|")[2]))


def check_exports() -> None:
    all_of_mpi = set(re.findall(r"^\w+ (MPI_\w+)\(", (MPICH / "include/mpi_abi.h").read_text(), re.MULTILINE))
    in_header = {name for name in declared() if name.startswith("MPI_")}
    # The standard ABI leaves out the conversions to and from Fortran.
    conversions = {name for name in in_header if re.search(r"_(c2f|f2c|c2f08|f082c|f2f08|f082f)$", name)}
    expect_same("mpi.h and MPI 5.0", in_header - conversions, all_of_mpi)
    in_both = in_header | documented("Both")
    expect_same("libmpi_abi.so.1 and MPI 5.0", exported("libmpi_abi.so.1"), in_both)
    expect_same("libmpi.so.12 and MPI 5.0", exported("libmpi.so.12"), in_both | documented("MPICH"))
    if stubs := all_of_mpi & set(re.findall(r"(\w+)\(", " ".join(rows("extensions.txt")))):
        sys.exit(f"these functions of the standard are among the extensions: {sorted(stubs)}")


check_constants()
check_prototypes()
check_exports()
