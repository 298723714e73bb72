"""Running compilers and simulators."""

import shutil
import subprocess

from databases import require_tool

STRICT_FLAGS = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Os"]


def run_tool(directory, *command):
    """Run a program in `directory`, and return its stdout and stderr."""
    require_tool(shutil.which(command[0]) or command[0].startswith("./"), command[0])
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)
    assert not process.returncode, process.stderr
    return process.stdout + process.stderr
