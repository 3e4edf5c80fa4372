"""The progress bar. It is drawn on a timer from the run's totals, so that a result costs it nothing."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from opvet.core.result import BAD_STATUSES
from opvet.report.summary import Summary
from opvet.report.terminal import new_console
from opvet.runner.engine import Engine
from opvet.suite.expansion import Plan


def share_done(results: int, total: int, weight: int, total_weight: int, *, is_timing: bool = False) -> float:
    """Large cases run first, so the count of results would make the end seem far off. Timing evens cases out."""
    return min(results / max(total, 1) if is_timing else weight / max(total_weight, 1), 1)


def time_left(elapsed: float, share: float) -> str:
    if share < 0.01 or elapsed < 1:
        return ""
    seconds = round(elapsed * (1 - share) / share)
    return f"about {seconds} s left" if seconds < 100 else f"about {round(seconds / 60)} min left"


@contextlib.contextmanager
def progress(engine: Engine, plan: Plan, summary: Summary) -> Iterator[None]:
    """Off a terminal, and where a debugger may want it, nothing is drawn."""
    console = new_console(stderr=True)
    if engine.request.in_process or not console.is_terminal:
        yield
        return
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    (total, total_weight), started = engine.extent(plan), time.monotonic()

    def line() -> RenderableType:
        counts = dict(summary.counts)
        done, bad = sum(counts.values()), sum(counts.get(status, 0) for status in BAD_STATUSES)
        share = share_done(done, total, engine.weight_done, total_weight, is_timing=engine.request.timing > 0)
        grid = Table.grid(padding=(0, 1))
        grid.add_row(
            ProgressBar(1000, 1000 * share, width=30),
            f"{done:,}/{max(total, done):,}",
            Text(f"{bad:,} bad" if bad else "", "red"),
            time_left(time.monotonic() - started, share),
        )
        return grid

    with Live(console=console, transient=True, refresh_per_second=5, get_renderable=line):
        yield
