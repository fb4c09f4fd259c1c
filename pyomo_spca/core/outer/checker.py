"""Test a family of cuts against every support of small matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.common.errors import InvalidBoundError
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.outer.family import CutFamily, Side, cuts_of
from pyomo_spca.core.support.eigenvalue import Eigenvalue

_MAX_FEATURES, _ROUNDING = 10, 1e-9


def check_cuts(
    family: CutFamily,
    matrices: Iterable[Any] | None = None,
    *,
    signs: Iterable[int] = (1, -1),
    seed: int = 0,
) -> int:
    """Test every cut of a family at every support, for every k. Return how many cuts there were.

    An invalid cut raises `InvalidBoundError`, which shows the case.

    Parameters
    ----------
    matrices
        Symmetric arrays of at most 10 features. The default is random ones of awkward kinds:
        singular, indefinite, with twins and zero rows, and in small and large units.
    signs
        1 tests the upper side of the variance, and -1 the lower side.
    seed
        Draws the default matrices.
    """
    if not isinstance(family, CutFamily):
        raise TypeError(f"family must be an instance of a CutFamily, not {family!r}")
    count, signs = 0, tuple(signs)
    for sigma in _awkward_matrices(seed) if matrices is None else matrices:
        matrix = read_matrix(sigma=sigma)
        if matrix.size > _MAX_FEATURES:
            raise ValueError(f"check_cuts takes {_MAX_FEATURES} features, not {matrix.size}")
        for sign, k in itertools.product(signs, range(1, matrix.size + 1)):
            count += _check_side(family, Side(Eigenvalue.of(matrix, sign), k, Clock(math.inf)))
    if not count:
        raise ValueError(f"the cut family {family.name} gave no cut, so nothing was tested")
    return count


def _check_side(family: CutFamily, side: Side) -> int:
    supports = _subsets(side.size, side.k)
    values = np.array([side.value(support) for support in supports])
    values -= _ROUNDING * side.k * np.abs(side.matrix).max()
    holds = np.array([np.isin(range(side.size), support) for support in supports])
    # Which features can still be the anchor of each support.
    anchors, count = holds.copy(), 0
    for at in [None, *(_subsets(side.size, side.size) if family.takes_supersets else supports)]:
        for cut in cuts_of(family, side, at):
            limits = cut.constant + np.where(holds, cut.slopes, 0.0).sum(axis=1)
            is_broken, count = limits < values, count + 1
            if cut.anchor is not None:
                anchors[is_broken, cut.anchor] = False
                is_broken = ~anchors.any(axis=1)
            for index in np.flatnonzero(is_broken):
                origin = "an initial cut" if at is None else f"a cut at {at.tolist()}"
                raise InvalidBoundError(
                    f"{origin} of the family {family.name} allows {limits[index]:.8g} on "
                    f"{supports[index].tolist()}, which reaches {side.value(supports[index]):.8g}, "
                    f"for k = {side.k} and the matrix {side.matrix.tolist()}"
                )
    return count


def _subsets(size: int, most: int) -> list[Ints]:
    sizes = range(1, most + 1)
    return [np.array(s) for length in sizes for s in itertools.combinations(range(size), length)]


def _awkward_matrices(seed: int) -> Iterator[Floats]:
    rng = np.random.default_rng(seed)
    for size in (2, 4, 5):
        data = rng.normal(size=(2 * size, size)) + rng.normal(size=(2 * size, 1))
        noise, twins = rng.normal(size=(size, size)), data[:, [0, *range(size - 1)]]
        yield np.asarray(np.corrcoef(data, rowvar=False))
        yield from (
            unit * np.cov(data * rng.lognormal(size=size), rowvar=False) for unit in (1e-3, 1e3)
        )
        yield np.outer(data[0], data[0])
        yield np.cov(twins * (np.arange(size) < max(size - 1, 2)), rowvar=False)
        yield noise + noise.T
        yield (noise + noise.T).round()
        yield np.ones((size, size)) - np.eye(size)
