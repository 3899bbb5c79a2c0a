"""One run of one of the C programs in `cases`."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from libraries import HERE, Library, build
from timing import failed

LIMIT_S = 20


@dataclass(frozen=True)
class Row:
    link: str
    case: str
    size: int
    target: float
    floor: str = ""  # the arguments of floor.c, which measures what the machine allows
    ranks: int = 2

    def __str__(self) -> str:
        return f"{self.link}/{self.case}/{self.size}" + (f"/n{self.ranks}" if self.ranks != 2 else "")


def source_of(case: str) -> Path:
    """The program whose table lists `case`."""
    if case == "startup":
        return HERE / "hello.c"
    return next(source for source in HERE.glob("cases/*.c") if f'{{"{case}", ' in source.read_text())


def measure(row: Row, folder: Path, library: Library) -> float:
    """Nanoseconds per operation; infinite when the job failed or ran past the limit."""
    command = [build(source_of(row.case), library.compiler, folder), row.case, str(row.size)]
    start = time.perf_counter_ns()
    status, printed = library.run(command, row.ranks, LIMIT_S)
    elapsed = time.perf_counter_ns() - start
    figure = re.search(r"^\d+\.\d$", printed, re.MULTILINE)
    if status == 0 and row.case == "startup":
        return elapsed
    if status == 0 and figure:
        return float(figure[0])
    return failed(library, str(row), status, printed)
