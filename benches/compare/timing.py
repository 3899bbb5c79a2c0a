"""Timing several libraries in turns, and holding Swath's time to a target."""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from libraries import Library, swath

OURS = ("swath", "baseline")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def installation(text: str) -> Path:
    if not (Path(text) / "bin/swath").exists():
        raise argparse.ArgumentTypeError(f"{text} has no bin/swath: run `make install PREFIX={text}`")
    return Path(text)


def command_line(description: str, needs_swath: bool = True) -> argparse.ArgumentParser:
    """The options that every comparison has."""
    parser = argparse.ArgumentParser(description=description)
    where = "where `make install` put Swath" + ("" if needs_swath else "; without it, peers only")
    parser.add_argument("--prefix", type=installation, required=needs_swath, help=where)
    parser.add_argument("--rounds", type=count, default=7, help="each time is the lower quartile of this many")
    return parser


def add_baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", type=installation, help="another install of Swath, timed in the same turns")


def ours(options: argparse.Namespace, link: str, beside_site: bool = False) -> list[Library]:
    """The installs of Swath that --prefix and --baseline name."""
    prefixes = zip(OURS, [options.prefix, options.baseline], strict=True)
    return [replace(swath(prefix, link, beside_site), name=name) for name, prefix in prefixes if prefix]


def failed(library: Library, row: str, status: int | None, printed: str) -> float:
    """Says that a job gave no time, and returns what counts as its time."""
    print(f"{library.name} {row}: {'no answer' if status is None else printed[-300:]}", file=sys.stderr)
    return math.inf


def quartile(times: list[float]) -> float:
    """The lower one: a virtual machine's cores are now near each other and now three times as far,
    and only the near rounds are comparable."""
    return sorted(times)[len(times) // 4]


def race(measure: Callable[[Library], float], libraries: list[Library], rounds: int) -> dict[str, float]:
    """Each library's time. A peer that is far behind the others stops after two rounds."""
    times: dict[str, list[float]] = {library.name: [] for library in libraries}
    for done in range(rounds):
        best = min(min(values, default=math.inf) for name, values in times.items() if name not in OURS)
        for library in libraries:
            so_far = times[library.name]
            out_of_the_race = library.name not in OURS and done >= 2 and min(so_far) > 5 * best
            if math.inf not in so_far and not out_of_the_race:
                so_far.append(measure(library))
    return {name: math.inf if math.inf in values else quartile(values) for name, values in times.items()}


def report(row: str, times: dict[str, float], target: float, note: str = "") -> bool:
    """Prints one row, and says whether Swath meets its target. It cannot if no peer gave a time."""
    line = f"{row:26}" + "".join(f"{name} {value:<11.0f}" for name, value in times.items()) + note
    if "swath" not in times:
        print(line, flush=True)
        return False
    line += f"over baseline {times['swath'] / times['baseline']:.2f} " if "baseline" in times else ""
    ratio = times["swath"] / min(value for name, value in times.items() if name not in OURS)
    met = 0 < ratio <= target
    print(f"{line}ratio {ratio:.{3 if ratio >= 0.01 else 5}f} target {target} {'ok' if met else 'SHORT'}", flush=True)
    return met


def summarize(verdicts: dict[str, bool]) -> int:
    """Names the rows that are short of their targets, and returns the exit status."""
    short = [row for row, met in verdicts.items() if not met]
    print(f"{len(verdicts) - len(short)} of {len(verdicts)} rows on target" + ("; short:" if short else ""), *short)
    return bool(short)
