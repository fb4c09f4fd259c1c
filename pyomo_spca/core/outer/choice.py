"""The option `cuts`: families, and the names of the methods that are no family."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from pyomo_spca.core.outer.duality import Duality
from pyomo_spca.core.outer.family import CutFamily
from pyomo_spca.core.outer.gershgorin import Gershgorin

Cuts: TypeAlias = Collection[str | CutFamily]

_FAMILIES = {family.name: family for family in (Duality(), Gershgorin())}
DEFAULT_CUTS = (*_FAMILIES, "hull", "search")


def read_cuts(cuts: Any) -> tuple[str | CutFamily, ...]:
    """Take a collection of names and families, or text with commas as a command line gives it."""
    if isinstance(cuts, str):
        cuts = cuts.replace(",", " ").split()
    given = list(cuts) if isinstance(cuts, Iterable) else [cuts]
    given = [c() if isinstance(c, type) and issubclass(c, CutFamily) else c for c in given]
    own = [entry for entry in given if isinstance(entry, CutFamily)]
    for entry in given:
        if entry not in (*DEFAULT_CUTS, *own):
            names = ", ".join(map(repr, DEFAULT_CUTS))
            raise ValueError(f"cuts may hold {names} and any CutFamily, not {entry!r}")
    return (*(name for name in DEFAULT_CUTS if name in given), *own)


def families_in(cuts: Cuts) -> list[CutFamily]:
    """Return the families, ours among them."""
    chosen = (_FAMILIES.get(entry) if isinstance(entry, str) else entry for entry in cuts)
    return [family for family in chosen if family is not None]


def names_in(cuts: Cuts) -> str:
    """Return the names, for a log."""
    return ", ".join(entry if isinstance(entry, str) else entry.name for entry in cuts) or "none"
