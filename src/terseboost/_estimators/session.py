"""The context of a fit: its thread pool, progress reporting and interrupt handling."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from .._threads import Threads, limit_blas_threads
from .._training.progress import ProgressCallback, open_progress_bar

# Called between training steps with (step, status, save_partial_model). The last argument stores
# the current model on the estimator.
FitCallback = Callable[[int, str, Callable[[], None]], None]
PROGRESS_CALLBACK: ContextVar[FitCallback | None] = ContextVar("progress_callback", default=None)


class Session:
    def __init__(self, threads: Threads, show_progress: ProgressCallback) -> None:
        self.threads = threads
        self._show_progress = show_progress
        self._callback = PROGRESS_CALLBACK.get()
        # Replaced once training has started.
        self.save_partial_model: Callable[[], None] = lambda: None

    def report(self, step: int, status: str) -> None:
        """Update the progress bar and call the progress callback, if one is set."""
        self._show_progress(step, status)
        if self._callback is not None:
            self._callback(step, status, self.save_partial_model)


@contextlib.contextmanager
def open_fit_session(
    n_jobs: int | None, verbose: bool | int, title: str, total: int | None = None
) -> Iterator[Session]:
    """Yield a `Session`, and call its `save_partial_model` on KeyboardInterrupt."""
    with (
        Threads(n_jobs) as threads,
        limit_blas_threads(),
        open_progress_bar(verbose > 0, title, total) as show_progress,
    ):
        session = Session(threads, show_progress)
        try:
            yield session
        except KeyboardInterrupt:
            session.save_partial_model()
            raise
