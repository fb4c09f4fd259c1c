"""The progress table that `tee=True` prints."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pyomo_spca.core.common.certificate import relative_gap
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.progress import Progress

_COLUMNS = "{:1}{:>9}  {:<12}{:>15}{:>15}{:>10}{:>11}{:>8}"
#: Seconds between lines that bring no new incumbent.
_INTERVAL = 1.0
#: Seconds after which a call with no time limit says that it is still at work.
_LONG_CALL = 10.0


@contextmanager
def logged(
    progress: Progress[Any],
    title: str,
    settings: Settings,
    to_user: Callable[[float], float] = float,
) -> Iterator[None]:
    """Keep the log of the solve inside, and end it quietly on Ctrl-C or a time-out."""
    table = _Table(progress, title, settings.write, to_user) if settings.write else None
    if table is None and math.isinf(settings.clock.time_limit):
        progress.listeners.append(lambda *_: _notice_long_call(progress, settings))
    with progress.clock.running():
        yield
    if table:
        table.close()


def _notice_long_call(progress: Progress[Any], settings: Settings) -> None:
    if settings.clock.elapsed >= _LONG_CALL and not settings.notices and not progress.finished:
        settings.notices.add("long call")
        gap = relative_gap(progress.value, progress.bound)
        logging.getLogger("pyomo_spca").warning(
            "This call has run for %.0f s, and %s. A proof may be out of reach: set time_limit or "
            "rel_gap to bound it, or press Ctrl-C for the best result so far.",
            settings.clock.elapsed,
            f"its gap is {gap:.2%}" if math.isfinite(gap) else "has no gap to show yet",
        )


class _Table:
    """Writes one line for each new incumbent, and about one a second otherwise."""

    def __init__(
        self,
        progress: Progress[Any],
        title: str,
        write: Callable[[str], None],
        to_user: Callable[[float], float],
    ) -> None:
        self._progress, self._to_user, self._write = progress, to_user, write
        self._last_line = -math.inf
        write(title)
        write(_COLUMNS.format("", "seconds", "part", "incumbent", "bound", "gap", "nodes", "cuts"))
        progress.listeners.append(self.report)

    def report(self, source: str, improved: bool) -> None:
        """Write a line if it is due. A star marks a new incumbent."""
        if improved or self._progress.clock.elapsed - self._last_line >= _INTERVAL:
            self._line("*" if improved else "", source)

    def close(self) -> None:
        """Write the last line, and say which part did what."""
        progress = self._progress
        progress.listeners.remove(self.report)
        self._line("", "end")
        found = f"incumbent from {progress.found_by}" if progress.found_by else "no incumbent"
        self._write(f"{progress.status}: {found}, bound from {progress.proved_by}")

    def _line(self, mark: str, source: str) -> None:
        progress = self._progress
        self._last_line = progress.clock.elapsed
        gap = relative_gap(progress.value, progress.bound)
        is_known = math.isfinite(progress.value) and math.isfinite(gap)
        self._write(
            _COLUMNS.format(
                mark,
                f"{self._last_line:.2f}",
                source,
                self._number(progress.value),
                self._number(progress.bound),
                f"{gap:.3%}" if is_known and gap < 100 else "-",
                progress.nodes.total(),
                progress.cuts.total(),
            )
        )

    def _number(self, objective: float) -> str:
        return f"{self._to_user(objective):.8g}" if math.isfinite(objective) else "-"
