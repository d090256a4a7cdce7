"""Progress reports on standard error: a bar in a terminal, and periodic log lines otherwise."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

type ProgressCallback = Callable[[float, str], None]
"""A callback that takes the completed fraction of a task and a status message."""

_DISPLAY_DELAY_SECONDS = 0.5  # Minimum duration of a task that is reported interactively.
_BAR_INTERVAL_SECONDS = 0.2
_LINE_INTERVAL_SECONDS = 5.0


def ignore_progress(fraction: float, status: str = "") -> None:
    """Discard `fraction` and `status`. This is the no-op `ProgressCallback`."""


@contextmanager
def report_progress(
    title: str, verbose: bool | str, total: float = 0, unit: str = ""
) -> Iterator[ProgressCallback]:
    """Yield a callback that reports the progress of a task of `total` items, measured in `unit`.

    `verbose="auto"` reports only to a terminal or a notebook. `verbose=True` always reports.
    """
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    is_interactive = is_terminal or "ipykernel" in sys.modules
    if not (is_interactive if verbose == "auto" else verbose):
        yield ignore_progress
        return
    display = _ProgressDisplay(title, total, unit, is_terminal, is_interactive)
    try:
        yield display.update
    finally:
        display.close()


class _ProgressDisplay:
    def __init__(
        self, title: str, total: float, unit: str, is_terminal: bool, is_interactive: bool
    ) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        # `auto_refresh=False`: a refresh thread would contend with training for the GIL.
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=10),
            TextColumn("{task.fields[status]}", markup=False),
            console=Console(stderr=True, force_jupyter=False),
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task_id = self._progress.add_task(title, total=1, status="")
        self._total = total
        self._unit = unit
        self._is_terminal = is_terminal
        self._start_time = time.monotonic()
        self._min_duration = _DISPLAY_DELAY_SECONDS if is_interactive else 0.0
        first_interval = _DISPLAY_DELAY_SECONDS if is_terminal else _LINE_INTERVAL_SECONDS
        self._next_report_time = self._start_time + first_interval

    def update(self, fraction: float, status: str) -> None:
        now = time.monotonic()
        self._progress.update(self._task_id, completed=fraction)
        is_final = fraction >= 1 and now - self._start_time >= self._min_duration
        if now < self._next_report_time and not is_final:
            return
        status_text = ", ".join(filter(None, [status, *self._format_timing(fraction, now)]))
        if self._is_terminal:
            self._progress.update(self._task_id, status=status_text)
            self._progress.start()
            self._progress.refresh()
            self._next_report_time = now + _BAR_INTERVAL_SECONDS
        elif status_text:
            print(f"{self._progress.tasks[0].description}: {status_text}", file=sys.stderr)
            self._next_report_time = now + _LINE_INTERVAL_SECONDS

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def _format_timing(self, fraction: float, now: float) -> list[str]:
        if fraction >= 1:
            return [f"took {now - self._start_time:.1f} s"]
        task = self._progress.tasks[0]
        if not task.speed or task.time_remaining is None:
            return []
        timing_fields = [f"{task.speed * self._total:,.0f} {self._unit}/s"] if self._total else []
        remaining_seconds = task.time_remaining
        timing_fields.append(
            f"{remaining_seconds:.0f} s left"
            if remaining_seconds < 100
            else f"{remaining_seconds / 60:.0f} min left"
        )
        return timing_fields
