"""The host's CPU time for each pair of a GPU job, measured with a GPU that does nothing.

    python -m benchmarks.cuda_host --baseline PATH

PATH is another checkout of gapkernel, such as the last release. The time covers the whole call on one thread: encoding,
the norms, planning, copies, and the page faults of a new result. The norms are also shown apart, since they take
one pair for each item, and so weigh less in a larger matrix.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import Row, machine

HERE = Path(__file__).resolve().parents[1]
SIZES = {"200": (200, 200), "100 to 300": (100, 300)}


def host_times(baseline: Path | None = None, count: int = 20_000, rounds: int = 3) -> Iterator[Row]:
    """Each tree's best time in float32. The trees take turns, each run in a process of its own."""
    trees = [HERE, baseline.resolve()] if baseline else [HERE]
    for name, sizes in SIZES.items():
        turns = [[seconds_in(tree, count, *sizes) for tree in trees] for _ in range(rounds)]
        (ours, norms), *others = np.min(turns, axis=0) * 1e9 / (count * (count + 1) / 2)
        row = {"strings": f"{count:,} of {name}", "host ns a pair": ours, "of which norms": norms}
        for theirs, their_norms in others:
            row |= {"the baseline's": theirs, "share of the baseline's": ours / theirs}
            row["share without the norms"] = (ours - norms) / (theirs - their_norms)
        yield row


def print_rows(rows: Iterator[Row]) -> None:
    for row in rows:
        print("; ".join(f"{key}: {f'{v:.3g}' if isinstance(v, float) else v}" for key, v in row.items()), flush=True)


def seconds_in(tree: Path, count: int, shortest: int, longest: int) -> tuple[float, float]:
    """The CPU time of one call and of its norms, by the gapkernel in this checkout."""
    if not (tree / "gapkernel").is_dir():
        raise FileNotFoundError(f"{tree} is not a checkout of gapkernel")
    command = [sys.executable, "-P", str(HERE / "benchmarks" / "idle_device.py"), *map(str, (count, shortest, longest))]
    paths = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}, text=True)
    seconds, norms, module = output.strip().split(maxsplit=2)
    if Path(module).parents[1] != tree:
        raise ImportError(f"{module} was imported in place of the gapkernel in {tree}")
    return float(seconds), float(norms)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, help="a checkout to compare with")
    parser.add_argument("--strings", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(machine())
    print_rows(host_times(given.baseline, given.strings, given.rounds))
