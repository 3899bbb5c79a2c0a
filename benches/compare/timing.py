"""One row of `mpibench.c`, timed on several libraries in turns."""

import math
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from libraries import HERE, Library, build

LIMIT_S = 20


@dataclass(frozen=True)
class Row:
    link: str
    case: str
    size: int
    target: float
    floor: str = ""
    ranks: int = 2

    def __str__(self) -> str:
        return f"{self.link}/{self.case}/{self.size}" + (f"/n{self.ranks}" if self.ranks != 2 else "")


def measure(library: Library, row: Row, folder: Path) -> float:
    """Nanoseconds per operation; infinite when the job failed or ran past the limit."""
    source = HERE / ("hello.c" if row.case == "startup" else "mpibench.c")
    command = [build(source, library.compiler, folder), row.case, str(row.size)]
    start = time.perf_counter_ns()
    status, printed = library.run(command, row.ranks, LIMIT_S)
    elapsed = time.perf_counter_ns() - start
    figure = re.search(r"^\d+\.\d$", printed, re.MULTILINE)
    if status == 0 and row.case == "startup":
        return elapsed
    if status == 0 and figure:
        return float(figure[0])
    print(f"{library.name} {row}: {'no answer' if status is None else printed[-300:]}", file=sys.stderr)
    return math.inf


def quartile(times: list[float]) -> float:
    return sorted(times)[len(times) // 4]


def race(row: Row, libraries: list[Library], rounds: int, folder: Path) -> dict[str, float]:
    """Each library's time. A peer that is far behind the others stops after two rounds."""
    times: dict[str, list[float]] = {library.name: [] for library in libraries}
    for done in range(rounds):
        best = min(min(values, default=math.inf) for name, values in times.items() if name != "swath")
        for library in libraries:
            so_far = times[library.name]
            out_of_the_race = library.name != "swath" and done >= 2 and min(so_far) > 5 * best
            if math.inf not in so_far and not out_of_the_race:
                so_far.append(measure(library, row, folder))
    return {name: math.inf if math.inf in values else quartile(values) for name, values in times.items()}
