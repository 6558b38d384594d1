"""Shows the notes and the progress of one call."""

import logging
import sys
import time
import warnings
from typing import Any

from .errors import RunnerWarning

LOGGER = logging.getLogger("runner")
# A call that is over sooner shows no bar.
PATIENCE_SECONDS = 0.5


class Display:
    def __init__(self, rows: int | None = None) -> None:
        self._rows = rows
        self._began = time.monotonic()
        self._task: tuple[str, str] | None = None
        self._bar: Any = None

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def note(self, line: str) -> None:
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), RunnerWarning, stacklevel=_depth_of_caller())
        else:
            LOGGER.info(line.removeprefix("note: "))

    def advance(self, label: str, unit: str, done: int, total: int | None) -> None:
        if time.monotonic() - self._began < PATIENCE_SECONDS or not _is_watched():
            return
        if unit == "%":
            done, total = 100 * done // (total or 1), 100
        if self._task != (label, unit):
            # It takes a while to import, and most calls never get here.
            from tqdm.auto import tqdm

            self._close()
            total = self._rows if total is None and unit == "rows" else total
            self._bar = tqdm(desc=label, initial=done, total=total, unit=unit, unit_scale=unit == "B", leave=False)
            self._task = (label, unit)
        self._bar.update(done - self._bar.n)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _depth_of_caller() -> int:
    """The `stacklevel` of the first frame outside this package."""
    depth = 1
    while sys._getframe(depth).f_globals.get("__package__") == __package__:
        depth += 1
    return depth
