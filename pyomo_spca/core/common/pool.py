"""The progress of a solve that wants the n best selections.

Its incumbent is the n-th best point, so every method prunes at the right level as it is. A
selection is *closed* once its best point is known to within the gap. The progress's bound is about
the selections that are not, so it can fall to the n-th value although better points exist.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from pyomo_spca.core.common.certificate import Status
from pyomo_spca.core.common.progress import Point, Progress


@dataclass(eq=False)
class Member(Generic[Point]):
    """The best known point of one selection."""

    key: bytes
    point: Point
    value: float
    terms: float
    source: str
    #: No point of the selection exceeds this. It is finite once the selection is closed.
    bound: float = math.inf


class Pool(Progress[Point]):
    """It has no incumbent until it is full."""

    is_pool = True

    def __init__(self, size: int, key: Callable[[Point], bytes], *arguments: Any) -> None:
        """`key` names a point's selection. The other arguments are those of the progress."""
        self.size, self.key = size, key
        #: The best first.
        self.members: list[Member[Point]] = []
        self._by_key: dict[bytes, Member[Point]] = {}
        #: The most that a closed selection which is no longer a member can reach.
        self._evicted_bound = -math.inf
        super().__init__(*arguments)

    @property
    def outside_bound(self) -> float:
        """No selection exceeds this, apart from the closed members."""
        return max(self.bound, self._evicted_bound)

    def bound_of(self, member: Member[Point]) -> float:
        """Return a bound on one member's selection."""
        return max(member.value, self.bound if math.isinf(member.bound) else member.bound)

    @property
    def overall_bound(self) -> float:
        """No feasible point exceeds this."""
        return max([self.outside_bound, *map(self.bound_of, self.members)])

    @property
    def status(self) -> Status:
        # With fewer than n selections, the proof is that no other is feasible.
        return "optimal" if self.members and self.is_settled else super().status

    def accept(self, point: Point, value: float, source: str, terms: float = 0.0) -> bool:
        """Take a feasible point if it is among the best, and say whether it was."""
        if not value > self.value:
            return False
        member = Member(self.key(point), point, value, terms, source)
        if (former := self._by_key.get(member.key)) is not None:
            if value <= former.value:
                return False
            member.bound = former.bound
            self.members.remove(former)
        self._by_key[member.key] = member
        bisect.insort(self.members, member, key=lambda other: -other.value)
        if len(self.members) > self.size:
            evicted = self._by_key.pop(self.members.pop().key)
            if math.isfinite(evicted.bound):
                self._evicted_bound = max(self._evicted_bound, evicted.bound)
        if len(self.members) == self.size:
            last = self.members[-1]
            super().accept(last.point, last.value, last.source, last.terms)
        return True

    def close(self, key: bytes, bound: float) -> bool:
        """Record a bound on one selection, and say whether that is now a closed member."""
        if (member := self._by_key.get(key)) is None:
            return False
        if self.tolerance.closes(member.value, bound):
            member.bound = min(member.bound, max(bound, member.value))
        return math.isfinite(member.bound)
