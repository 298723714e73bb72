"""Imports optional dependencies."""

import importlib
import importlib.metadata
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or raise ImportError with the pip command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        requirements = (
            requirement.partition(";")
            for requirement in importlib.metadata.requires("terseboost") or ()
        )
        packages = [f'"{name.strip()}"' for name, _, marker in requirements if extra in marker]
        raise ImportError(
            f"This needs terseboost's {extra} extra. Run: pip install {' '.join(packages)}"
        ) from None
