"""The command line as a process: in pipes, under signals and in other locales."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from terseboost import load
from terseboost._cli import predict
from terseboost._estimators.session import Session

FIT_COMMAND = "fit clean.csv --target label --method sparse --set alpha=0.01 -o m.json"
SLOW_MODULES = {"joblib", "numba.np.arrayobj", "pandas", "scipy.linalg", "scipy.sparse", "sklearn"}
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals")


def run_subprocess(command, **options):
    return subprocess.run([sys.executable, "-m", "terseboost", *command.split()], **options)


@pytest.mark.parametrize(
    "command", ["predict m.json clean.csv", "show m.json", "export m.json --to sql"]
)
def test_command_avoids_slow_imports(command, run_cli, clean_frame):
    run_cli("fit clean.csv --target label --set effort=quick -o m.json")
    expected_output = run_cli(command).out  # also fills the kernel cache
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    script += "from terseboost.__main__ import main; main()"
    completed = subprocess.run(
        [sys.executable, "-c", script, *command.split()],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert completed.stdout == expected_output
    imported_modules = set(completed.stderr.split())
    assert "numpy" in imported_modules
    assert not imported_modules & SLOW_MODULES


def test_predict_keeps_nanosecond_times_of_parquet_file(run_cli, clean_frame):
    run_cli(FIT_COMMAND)
    time = "2024-01-31 12:00:00.000000001"
    clean_frame.assign(time=pd.Timestamp(time)).to_parquet("new.parquet")
    command = "predict m.json new.parquet --keep time"
    assert time in run_subprocess(command, capture_output=True, text=True, check=True).stdout


def test_closed_pipe_exits_with_code_zero(run_cli, clean_frame):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    assert run_subprocess(FIT_COMMAND, stdout=write_fd, stderr=write_fd).returncode == 0
    assert load("m.json").size_.terms
    completed = run_subprocess("predict m.json clean.csv", stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (completed.returncode, completed.stderr) == (0, b"")


def test_redirected_output_is_utf8_and_appends(run_cli, clean_frame):
    clean_frame.replace({"yes": "是"}).to_csv("clean.csv", index=False)
    run_cli(FIT_COMMAND)
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        run_subprocess(
            "predict m.json clean.csv", stdout=log, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
        )
        run_cli(f"predict m.json clean.csv -o /dev/fd/{log.fileno()}")
        run_subprocess("export m.json --to sql -o /dev/stdout", stdout=log)
    predictions = run_cli("predict m.json clean.csv").out
    assert "是" in predictions
    assert Path("log").read_text(encoding="utf-8").startswith(f"before\n{predictions * 2}")


def test_sigterm_saves_partial_model_and_removes_temporary_files(run_cli, clean_frame, monkeypatch):
    run_cli(FIT_COMMAND)
    report = Session.report
    steps = iter(range(2))

    def report_or_terminate(*arguments):
        if next(steps, None) is None:
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        report(*arguments)

    monkeypatch.setattr(Session, "report", report_or_terminate)
    assert "--resume" in run_cli("fit clean.csv --target label --method sparse -o n.json", 143).err
    assert len(load("n.unfinished.json").predict(clean_frame)) == len(clean_frame)
    monkeypatch.setattr(predict, "read_parts", report_or_terminate)
    run_cli("predict m.json clean.csv -o p.csv", 143)
    assert sorted(os.listdir()) == ["clean.csv", "m.json", "n.unfinished.json"]


@pytest.mark.parametrize(
    "command",
    [
        "predict m.json clean.csv --threshold nan",
        "drift m.json clean.csv --max-psi nan",
        "fit clean.csv -o m.json --time-limit nan",
    ],
)
def test_range_option_rejects_nan(command, run_cli):
    assert "nan is not a number" in run_cli(command, exit_code=2).err
