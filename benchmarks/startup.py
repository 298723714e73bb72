"""Whole commands on pendigits: a first fit and a warm predict.

Usage: python benchmarks/startup.py [SOURCE_DIRECTORY...], to compare `src` with other source trees.
"""

import compileall
import gzip
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from datasets import get_dataset_directory
from harness import print_header, print_row

FIRST_FIT_ROW_COUNT = 300  # few, so that the first fit is nearly all compilation
PREDICT_RUN_COUNT = 9
FIT_OPTIONS = "--target target --task classification -o model.json"


class Duration(NamedTuple):
    wall_seconds: float
    cpu_seconds: float


def measure_command(command: str, source_directory: Path, work_directory: Path) -> Duration:
    """Run a terseboost command from `source_directory`, with a cache in `work_directory`."""
    variables = {"PYTHONPATH": source_directory, "NUMBA_CACHE_DIR": work_directory / "cache"}
    start_cpu_seconds = sum(os.times()[2:4])
    start_time = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "terseboost", *command.split()],
        cwd=work_directory,
        env=os.environ | variables,
        capture_output=True,
        check=True,
    )
    return Duration(time.perf_counter() - start_time, sum(os.times()[2:4]) - start_cpu_seconds)


def measure_tree(source_directory: Path, lines: list[bytes]) -> dict[str, Duration]:
    compileall.compile_dir(source_directory, quiet=1)
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        (work_directory / "all.csv").write_bytes(b"".join(lines))
        (work_directory / "head.csv").write_bytes(b"".join(lines[: FIRST_FIT_ROW_COUNT + 1]))

        def measure(command: str) -> Duration:
            return measure_command(command, source_directory, work_directory)

        first_fit = measure(f"fit head.csv {FIT_OPTIONS}")
        second_fit = measure(f"fit head.csv {FIT_OPTIONS}")
        measure(f"fit all.csv {FIT_OPTIONS}")
        _, *predictions = (
            measure("predict model.json all.csv") for _ in range(PREDICT_RUN_COUNT + 1)
        )
    compilation = (first - second for first, second in zip(first_fit, second_fit, strict=True))
    medians = map(statistics.median, zip(*predictions, strict=True))
    return {
        f"First fit, {FIRST_FIT_ROW_COUNT} rows": first_fit,
        "Second fit": second_fit,
        "Their difference: compilation": Duration(*compilation),
        f"Warm predict, {len(lines) - 1:,} rows, median": Duration(*medians),
    }


def main() -> None:
    path = get_dataset_directory("pendigits") / "train.csv.gz"
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    print_header("Commands on pendigits", "Source", "Command", "Wall, s", "CPU, s")
    for source_directory in [Path(__file__).parents[1] / "src", *map(Path, sys.argv[1:])]:
        for name, duration in measure_tree(source_directory.resolve(), lines).items():
            print_row(source_directory, name, *(f"{seconds:.2f}" for seconds in duration))


if __name__ == "__main__":
    main()
