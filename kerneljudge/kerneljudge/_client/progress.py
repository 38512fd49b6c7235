"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextlib.contextmanager
def progress_bar(total: int, done: int = 0, *, shown: bool | None = True) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number that is done.

    Off a terminal it prints a line for each twentieth, or nothing if `shown` is None.
    """
    console = Console(stderr=True, highlight=False)
    is_live = console.is_terminal or console.is_jupyter
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task("judging", total=total, completed=done)

    def show(now_done: int) -> None:
        nonlocal done
        bar.update(task, completed=now_done)
        if shown and not is_live and total and 20 * now_done // total > 20 * done // total:
            console.print(f"judged {now_done} of {total}")
        done = now_done

    with bar if is_live and shown is not False else contextlib.nullcontext():
        yield show
