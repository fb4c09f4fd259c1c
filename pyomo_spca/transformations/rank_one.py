"""The way back from a lifted matrix X to loadings x with X = xx'."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.support.base import Component
from pyomo_spca.core.support.eigenvalue import Eigenvalue, leading_eigenpair


def rank_one_candidates(block: SparsePCABlockData, solved: Any) -> Iterator[tuple[Floats, Any]]:
    """Yield loadings on the solved support, each with its values of `lifted` and `variance`."""
    matrix, function = block.matrix, Eigenvalue.of(block.matrix)
    lifted = list(block.lifted.values())
    support = np.flatnonzero([solved[choice] > 0.5 for choice in block.selected.values()])
    if not len(support):
        return
    # X may mix several vectors although one would do. The extremes come first, as they are exact.
    variances = math.inf, -math.inf, solved[block.variance]
    components = [function.with_variance(support, v, Clock(math.inf)) for v in variances]
    entries = np.reshape([solved[entry] for entry in lifted], (matrix.size, matrix.size))
    weights = leading_eigenpair(entries[support[:, None], support])[1]
    components.append(
        Component(support, weights, float(weights @ matrix.submatrix(support) @ weights))
    )
    for component in components:
        loadings = component.loadings(matrix.labels)
        values = ComponentMap(
            zip(lifted, np.outer(loadings, loadings).ravel().tolist(), strict=True)
        )
        values[block.variance] = float(component.variance)
        yield loadings, values
