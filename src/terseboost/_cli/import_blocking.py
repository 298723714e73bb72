"""Blocking the import of an optional package that a dependency would load without need."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.abc import MetaPathFinder
from typing import Any


class _BlockingFinder(MetaPathFinder):
    def __init__(self, package_name: str) -> None:
        self._package_name = package_name

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> None:
        if fullname == self._package_name:
            raise ModuleNotFoundError(f"The import of {fullname} is blocked.", name=fullname)


@contextlib.contextmanager
def block_import(package_name: str) -> Iterator[None]:
    """Make `package_name` appear not to be installed, unless it is imported already."""
    finder = _BlockingFinder(package_name)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
