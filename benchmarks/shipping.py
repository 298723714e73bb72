"""The command line and C export. Usage: python benchmarks/shipping.py [PART...]"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
from datasets import load_dataset
from harness import print_header, print_row, run_parts

from terseboost import TerseClassifier

TIMING_LOOP = """
#include <stdio.h>
#include <time.h>
void predict_scores(const double *x, double *scores);
int main(void) {
    static double x[3498][16], scores[10];
    if (fread(x, sizeof x, 1, stdin) != 1) return 1;
    clock_t start_time = clock();
    for (int i = 0; i < 300 * 3498; i++) predict_scores(x[i % 3498], scores);
    printf("%.2f", 1e6 * (clock() - start_time) / CLOCKS_PER_SEC / (300 * 3498));
}
"""


def measure_process(*arguments):
    """Return a Python process's seconds, its CPU seconds and its peak memory in MB."""
    start_time = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed with wait status {status}.")
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def run_command_line():
    numeric = ", ".join(f"round(random() * 100, 4) AS x{index}" for index in range(28))
    text = ", ".join(f"'kind ' || floor(random() * 20)::INT AS c{index}" for index in range(4))
    target = "(x0 + x1 * (x2 > 50)::INT + 30 * (c0 = 'kind 3')::INT + random() * 40 > 95)::INT"
    with tempfile.TemporaryDirectory() as directory:
        csv_path = f"{directory}/rows.csv"
        model_path = f"{directory}/model.json"
        query = f"SELECT *, {target} AS target FROM (SELECT {numeric}, {text} FROM range(4000000))"
        duckdb.sql(f"COPY ({query}) TO '{csv_path}'")
        title = f"A CSV file of {os.path.getsize(csv_path) / 1e9:.2f} GB"
        print_header(title, "Process", "Seconds", "CPU seconds", "Peak memory, MB")
        cli = "-m", "terseboost"
        fit = *cli, "fit", csv_path, "--target", "target", "-o", model_path
        arguments_by_name = {
            "`terseboost fit --effort quick`": [*fit, "--effort", "quick"],
            "`terseboost fit`": fit,
            "`terseboost predict`": [*cli, "predict", model_path, csv_path],
        }
        for name, arguments in arguments_by_name.items():
            seconds, cpu_seconds, peak_megabytes = measure_process(*arguments)
            print_row(name, f"{seconds:.1f}", f"{cpu_seconds:.1f}", f"{peak_megabytes:.0f}")
    help_seconds = min(measure_process(*cli, "--help")[0] for _ in range(3))
    print_row("`terseboost --help`", f"{help_seconds:.2f}", "", "")


def run_c_export():
    X, y, X_test, _ = load_dataset("pendigits")
    print_header("100 terms for pendigits in C, with gcc -O2", "Code and data, bytes", "µs a row")
    with tempfile.TemporaryDirectory() as directory:
        TerseClassifier(max_terms=100).fit(X, y).export(Path(directory, "model.c"))
        Path(directory, "main.c").write_text(TIMING_LOOP)
        run = partial(subprocess.check_output, cwd=directory)
        run(["gcc", "-O2", "-c", "model.c"])
        run(["gcc", "-O2", "main.c", "model.o", "-lm", "-o", "main"])
        size_bytes = int(run(["size", "model.o"]).split()[-3])
        microseconds = float(run(["./main"], input=X_test.tobytes()))
    print_row(size_bytes, microseconds)


if __name__ == "__main__":
    run_parts([run_c_export, run_command_line], sys.argv[1:])
