"""Atomic file writes."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

PathLike = str | os.PathLike[str]
_DESCRIPTOR_PATTERN = re.compile(r"/(?:dev|proc/self)/fd/([0-9]+)")
_MAX_SYMLINK_DEPTH = 8


def _resolve_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout refers to, or else None."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if match := _DESCRIPTOR_PATTERN.fullmatch(os.path.abspath(path)):
            return int(match[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextlib.contextmanager
def open_atomic(path: PathLike) -> Iterator[TextIO]:
    """Open a temporary UTF-8 file that replaces `path` once it is complete and synced."""
    if (descriptor := _resolve_descriptor(Path(path))) is not None:
        with open(descriptor, "w", encoding="utf-8", newline="", closefd=False) as file:
            yield file
        return
    target = Path(path).resolve()  # replace a symlink's target, not the symlink
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the directory {target.parent} does not exist."
        )
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with open(path, "w", encoding="utf-8", newline="") as file:
            yield file
        return
    temporary_path = target.with_name(f".terseboost-{secrets.token_hex(6)}.tmp")
    try:
        with temporary_path.open("x", encoding="utf-8", newline="") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
