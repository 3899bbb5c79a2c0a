"""Running Intel's binaries of its MPI benchmarks on two ranks, and reading their tables."""

import re
import sys

from libraries import PEERS, Library
from timing import quartile

# Nanoseconds, by benchmark and bytes. A benchmark without sizes has the one size 0.
Points = dict[tuple[str, int], float]

LIMIT_S = 600
# Each table has one of these. The slowest rank's time counts, and the time without overlapped computation.
TIME_COLUMNS = ["t[usec]", "t_max[usec]", "t_pure[usec]"]
# Times are printed to this many microseconds, so 0.00 counts as one such step.
RESOLUTION = 0.01


def nanoseconds(row: dict[str, float]) -> float:
    time = next(row[column] for column in TIME_COLUMNS if column in row)
    # Beside `t` the rate is the size over the time, and whichever is larger has more digits.
    if "t[usec]" in row and row.get("Mbytes/sec", 0) > time:
        return 1000 * row["#bytes"] / row["Mbytes/sec"]
    return 1000 * max(time, RESOLUTION)


def parse(printed: str) -> Points:
    """Raises ValueError at a row with words for figures, as when IMB runs out of time or memory."""
    points, benchmark, columns = {}, "", []
    for line in printed.splitlines():
        if title := re.match(r"# Benchmarking (\S+)", line):
            benchmark = title[1]
        elif mode := re.match(r"# +MODE: (\S+)", line):
            benchmark += f"/{mode[1].lower()}"
        elif "#repetitions" in line:
            columns = line.split()
        elif re.match(r" +\d+ ", line):
            row = dict(zip(columns, map(float, line.split()), strict=True))
            points[benchmark, int(row.get("#bytes", 0))] = nanoseconds(row)
    return points


def run(program: str, arguments: list[str], library: Library) -> Points:
    status, printed = library.run([str(PEERS / "intel/bin" / program), *arguments, "-msglog", "0:24"], 2, LIMIT_S)
    try:
        points = parse(printed)
    except ValueError as error:
        sys.exit(f"{program} left out a size on {library.name}: {error}")
    if status != 0 or not points or "All processes entering MPI_Finalize" not in printed:
        sys.exit(f"{program} failed on {library.name}:\n{'no answer' if status is None else printed[-1000:]}")
    return points


def race(program: str, arguments: list[str], libraries: list[Library], rounds: int) -> dict[str, Points]:
    """Each library's times. The libraries take turns, and each point is the quartile of its own rounds."""
    runs = [{library.name: run(program, arguments, library) for library in libraries} for _ in range(rounds)]
    return {name: {point: quartile([each[name][point] for each in runs]) for point in points} for name, points in runs[0].items()}
