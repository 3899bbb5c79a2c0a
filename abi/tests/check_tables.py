#!/usr/bin/env python3
"""Usage: check_tables.py PREFIX MPICH

Checks every constant and prototype against MPICH's two headers, and the support table of the docs
against what the installed libraries export and do.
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


def documented(cell: str) -> set[str]:
    names = set()
    for name, large in re.findall(r"`(\w+)`(\\\*)?", cell):
        full = name if name.startswith("MPIX_") else f"MPI_{name}"
        names |= {full, f"{full}_c"} if large else {full}
    return names


def refused(names: set[str]) -> set[str]:
    """Those that raise MPI_ERR_UNSUPPORTED_OPERATION, with their name, when all arguments are zero."""
    calls = "".join(f'try("{name}", (Any *){name});' for name in sorted(names - {"MPI_Abort", "MPI_Finalize"}))
    source = f"""
        #include <string.h>
        typedef int Any();
        static int raised;
        static void on_comm(MPI_Comm *comm, int *code, ...) {{ raised = *code; }}
        static void on_file(MPI_File *file, int *code, ...) {{ raised = *code; }}
        static void try(const char *name, Any *function) {{
            char text[MPI_MAX_ERROR_STRING];
            int length, code = (raised = 0, function({", ".join(["0L"] * 13)}));
            if (code != MPI_ERR_UNSUPPORTED_OPERATION || raised != (strncmp(name, "MPI_T_", 6) ? code : 0)) return;
            MPI_Error_string(code, text, &length);
            if (strstr(text, name)) puts(name);
        }}
        int main(void) {{
            MPI_Errhandler comm, file;
            MPI_Init(0, 0);
            MPI_Comm_create_errhandler(on_comm, &comm), MPI_Comm_set_errhandler(MPI_COMM_WORLD, comm);
            MPI_File_create_errhandler(on_file, &file), MPI_File_set_errhandler(MPI_FILE_NULL, file);
            {calls}
            return MPI_Finalize();
        }}"""
    return set(run_c(source, [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lmpi_abi"]).split())


def check_support_table() -> None:
    lines = (ROOT / "docs/c-support.md").read_text().splitlines()
    table = [line.split("|")[1:5] for line in lines if line.startswith("|")][2:]
    works, raises, absent = (set[str]().union(*(documented(row[column]) for row in table)) for column in (1, 2, 3))
    mpich_only = set[str]().union(*(documented("".join(row[1:])) for row in table if "MPICH" in row[0]))
    standard = exported("libmpi_abi.so.1")
    expect_same("the docs and libmpi.so.12", works | raises, exported("libmpi.so.12"))
    expect_same("the docs and libmpi_abi.so.1", (works | raises) - mpich_only, standard)
    in_header = {name for name in declared() if name.startswith("MPI_")}
    expect_same("mpi.h and libmpi_abi.so.1", in_header, {name for name in standard if name.startswith("MPI_")})
    expect_same("the docs and the functions that refuse", raises - mpich_only, refused(in_header))
    all_of_mpi = set(re.findall(r"^\w+ (MPI_\w+)\(", (MPICH / "include/mpi_abi.h").read_text(), re.MULTILINE))
    missing = {name for name in all_of_mpi - standard if not name.endswith("_c") or name[:-2] in works}
    expect_same("the docs and the absent functions", absent, missing)


check_constants()
check_prototypes()
check_support_table()
