"""Console output: results go to standard output, and diagnostics to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._files import open_atomic
from .._inspection.layout import Block, escape_control_characters, render_text


def print_diagnostic(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def print_line(line: str = "") -> None:
    print(escape_control_characters(line))


def print_blocks(blocks: Iterable[Block]) -> None:
    print(render_text(blocks))


def _replace_non_finite(value: Any) -> Any:
    """Return `value` with None for each NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_replace_non_finite(value), allow_nan=False, default=str))


def check_output_path(output_path: Path | None, input_paths: Sequence[Path | None]) -> None:
    """Raise ValueError if `output_path` is a directory, lacks a parent directory or is an input."""
    if output_path is None:
        return
    if output_path.is_dir() or not output_path.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output_path}: pass a file name in an existing directory.")
    if output_path.is_file() and any(
        path and path.exists() and output_path.samefile(path) for path in input_paths
    ):
        raise ValueError(f"{output_path} is also an input. Choose another output file.")


def write_bytes(content: bytes, output_path: Path | None) -> None:
    """Write `content` atomically to `output_path`, or to standard output if that is None."""
    if output_path is None:
        sys.stdout.buffer.write(content)
        return
    with open_atomic(output_path) as file:
        file.buffer.write(content)
    print_diagnostic(f"Wrote {output_path}")
