"""The convex functions of one argument that a model may use, and their tangents."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

#: How many tangents a term starts with. Their places span this ratio, or this distance for exp.
_TANGENTS, _SPAN, _EXPONENT_SPAN = 13, 1024.0, 12.0
#: A new tangent is at most this many times steeper or flatter than those before it.
_STEP = 8.0


@dataclass(frozen=True)
class Curve:
    """A convex function g(u) on u >= least. It falls until `turn`, and rises from there."""

    _value: Callable[[Any], Any]
    slope: Callable[[float], float]
    turn: float
    least: float = -math.inf
    #: Whether Pyomo gives it a value below `least` too, where it is not convex.
    is_defined_below: bool = False

    def value(self, u: float) -> float:
        """Return g(u), which may be infinite."""
        with np.errstate(all="ignore"):
            return float(self._value(np.float64(u))) if u >= self.least else math.inf

    def first_places(self, low: float, high: float) -> list[float]:
        """Return where to put the first tangents, for an argument within bounds."""
        if self is EXP:
            low = max(low, min(high, _EXPONENT_SPAN / 2) - _EXPONENT_SPAN)
            places = np.linspace(low, min(high, low + _EXPONENT_SPAN), _TANGENTS)
        elif self.least == 0 and self.turn > 0:
            high = min(high, _SPAN * max(low, 1.0)) or 1.0
            places = np.geomspace(max(low, high / _SPAN), high, _TANGENTS)
        else:
            near = min(max(self.turn, low), high)
            reach = _SPAN * max(abs(near), 1.0)
            places = np.linspace(max(low, near - reach), min(high, near + reach), _TANGENTS)
            places[np.abs(places) < np.ptp(places) / _SPAN] = 0
        return list(dict.fromkeys(places.tolist()))

    def within_reach(self, u: float, low: float, high: float) -> float:
        """Return the place nearest to u for a tangent, given the outermost ones so far.

        A point far outside them would otherwise call for coefficients that no solver can use.
        """
        if self is EXP:
            return min(max(u, low - math.log(_STEP)), high + math.log(_STEP))
        reach = _STEP * max(abs(low), abs(high)) or 1.0
        return min(max(u, low / _STEP if self.least == 0 and self.turn > 0 else -reach), reach)


def power(exponent: float) -> Curve:
    """Return u ** exponent, or its negative where that is the convex one."""
    sign, is_whole = -1 if 0 < exponent < 1 else 1, exponent % 1 == 0
    return Curve(
        lambda u: sign * u**exponent,
        lambda u: float(sign * exponent * u ** (exponent - 1)),
        0.0 if exponent > 1 else math.inf,
        -math.inf if exponent > 1 and exponent % 2 == 0 else 0.0,
        is_whole,
    )


SQUARE = power(2)
EXP = Curve(np.exp, math.exp, -math.inf)
NEGATIVE_LOG = Curve(lambda u: -np.log(u), lambda u: -1 / u, math.inf, 0.0)
ENTROPY = Curve(lambda u: u * np.log(u) if u else 0.0, lambda u: math.log(u) + 1, 1 / math.e, 0.0)
ABSOLUTE = Curve(np.abs, lambda u: math.copysign(1.0, u), 0.0)
