"""Process-level handling of broken pipes, termination signals and output encoding."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

import click

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def _redirect_to_devnull(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _BestEffortStream:
    """Wraps standard error and ignores write errors, so that a closed pipe cannot abort a fit."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:  # a closed pipe, or a terminal that has hung up
            _redirect_to_devnull(self._stream)
        return len(text)


class _Terminated(KeyboardInterrupt):
    """Subclasses KeyboardInterrupt, so that a fit saves its model and removes temporary files."""


@contextlib.contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Raise `_Terminated` on SIGTERM or SIGHUP, and exit with 128 + the signal number."""

    def raise_terminated(number: int, _frame: object) -> None:
        raise _Terminated(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that is ignored, as under nohup, stays ignored.
    signal_numbers = [
        number
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in signal_numbers:
        signal.signal(number, raise_terminated)
    try:
        yield
    except _Terminated as error:
        raise click.exceptions.Exit(128 + error.args[0]) from None
    except KeyboardInterrupt:  # for which click would exit with 1
        raise click.exceptions.Exit(128 + signal.SIGINT) from None
    finally:
        for number in signal_numbers:
            signal.signal(number, signal.SIG_DFL)


class CommandGroup(click.Group):
    def list_commands(self, ctx: Any) -> list[str]:
        """Return the commands in the order of their declaration."""
        return list(self.commands)

    def invoke(self, ctx: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A terminal keeps its encoding. Pipes and files get UTF-8, as --output does.
            encoding = None if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        with (
            _handle_termination_signals(),
            contextlib.redirect_stderr(_BestEffortStream(sys.stderr)),
        ):
            try:
                super().invoke(ctx)
                sys.stdout.flush()
            except BrokenPipeError:  # the reader closed the pipe, as `head` does
                _redirect_to_devnull(sys.stdout)
