"""Emits warnings that point at the user's own call."""

import inspect
import warnings

_LIBRARY_PACKAGES = ("terseboost", "numpy")  # `numpy.errstate` wraps the estimators' methods


def warn_caller(message: str) -> None:
    """Emit a UserWarning at the innermost stack frame outside the library."""
    frame = inspect.currentframe()
    stacklevel = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES:
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, stacklevel=stacklevel)
