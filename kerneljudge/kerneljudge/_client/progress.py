"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextlib.contextmanager
def progress_bar(total: int, done: int = 0, *, shown: bool | None = True) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar, and yields a function to call with the number of finished items.

    Where there is no terminal or notebook, it prints a line for every 5% instead, unless `shown` is None. If
    `shown` is False, it shows nothing anywhere.
    """
    console = Console(stderr=True, highlight=False)
    is_live = console.is_terminal or console.is_jupyter
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task("judging", total=total, completed=done)

    def show(finished: int) -> None:
        nonlocal done
        bar.update(task, completed=finished)
        if shown and not is_live and total and 20 * finished // total > 20 * done // total:
            console.print(f"judged {finished} of {total}")
        done = finished

    with bar if is_live and shown is not False else contextlib.nullcontext():
        yield show
