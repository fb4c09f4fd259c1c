"""The time limit of a solve, and Ctrl-C."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTimeError(Exception):
    """The clock ran out during work that is useless unless whole."""


class Clock:
    """A deadline. Ctrl-C on any share of a clock stops all of it."""

    def __init__(self, time_limit: float, parent: Clock | None = None) -> None:
        self._start, self.time_limit, self._parent = time.perf_counter(), time_limit, parent
        self._ctrl_c: list[bool] = parent._ctrl_c if parent else [False]

    @property
    def elapsed(self) -> float:
        """Seconds since the clock was made."""
        return time.perf_counter() - self._start

    @property
    def remaining(self) -> float:
        """Seconds left, which may be infinite."""
        return 0.0 if self.interrupted else max(0.0, self.time_limit - self.elapsed)

    @property
    def expired(self) -> bool:
        """Whether work must stop now."""
        return self.remaining == 0.0

    @property
    def interrupted(self) -> bool:
        """Whether the user has pressed Ctrl-C."""
        return self._ctrl_c[0]

    def interrupt(self) -> None:
        """Record Ctrl-C."""
        self._ctrl_c[0] = True

    def share(self, parts: float = 1) -> Clock:
        """Return a clock for one of so many equal parts of the time left."""
        return Clock(self.remaining / parts, self)

    def renew(self, parts: float) -> None:
        """Give a share a new deadline, from the time that its parent has left now."""
        assert self._parent is not None
        self.time_limit = self.elapsed + self._parent.remaining / parts

    @contextmanager
    def running(self) -> Iterator[None]:
        """End the work inside quietly on Ctrl-C or a time-out."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupt()
        except OutOfTimeError:
            pass

    @contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """Have Ctrl-C only interrupt the clock, which a solver's callback can poll.

        KeyboardInterrupt would be raised in that callback, and unwind the solver from there.
        """
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: self.interrupt())
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
