"""The progress bar."""

import contextlib
from collections.abc import Callable, Iterator

# Takes the number of completed steps and a status text.
ProgressCallback = Callable[[int, str], None]


@contextlib.contextmanager
def open_progress_bar(
    enabled: bool, description: str, total: int | None
) -> Iterator[ProgressCallback]:
    """Show a progress bar on stderr, and yield the callback that updates it.

    If stderr is not a terminal, only the final state is printed.
    """
    if not enabled:
        yield lambda completed, status: None
        return
    from rich import console, progress  # slow to import, and most fits are silent

    stderr_console = console.Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[status]}"),
        console=stderr_console,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total, status="")
        yield lambda completed, status: bar.update(task, completed=completed, status=status)
