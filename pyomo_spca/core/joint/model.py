"""The models of several components that the one-call functions solve."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.core.plain.problem import Problem


def components_model(problems: Sequence[Problem], mode: str) -> LinearModel:
    """Return the model of the greatest total. `mode` is "orthogonal", "disjoint" or "shared"."""
    count, size, has_loadings = len(problems), problems[0].matrix.size, mode != "disjoint"
    width = (1 + has_loadings) * size + 1
    magnitude = max(problem.scale for problem in problems)
    unit = 2.0 ** np.frexp(magnitude or 1.0)[1] / TYPICAL_SIZE
    columns = np.arange(count * width).reshape(count, width)
    blocks = tuple(
        BlockColumns(
            p.function, p.support_size, at[:size], int(at[-1]), unit, magnitude, at[size:-1]
        )
        for p, at in zip(problems, columns, strict=True)
    )
    lower, upper, objective = np.zeros((3, columns.size))
    for block, problem in zip(blocks, problems, strict=True):
        lower[block.selected[problem.forced]], upper[block.selected] = 1, problem.allowed
        lower[block.loading], upper[block.loading] = -1, 1
        lower[block.variance], upper[block.variance] = -block.extent, block.extent
        objective[block.variance] = unit

    pick = sp.eye_array(columns.size, format="csr")
    z, x = ([pick[getattr(block, name)] for block in blocks] for name in ("selected", "loading"))
    parts = [(sp.csr_array(z[t].sum(axis=0)[None]), 1.0, b.k) for t, b in enumerate(blocks)]
    if has_loadings:
        parts += [(sign * x[t] - z[t], -np.inf, 0) for t in range(count) for sign in (1, -1)]
    if mode == "shared":
        parts += [(other - z[0], 0.0, 0) for other in z[1:]]
    if mode == "disjoint":
        parts += [(sum(z[1:], z[0]), -np.inf, 1)]
    limits = np.repeat([part[1:] for part in parts], [part[0].shape[0] for part in parts], axis=0)
    pairs = itertools.combinations([block.loading for block in blocks if has_loadings], 2)
    rows = sp.vstack([part[0] for part in parts], format="csr")
    return LinearModel(
        rows, limits[:, 0].copy(), limits[:, 1].copy(),
        lower, upper, columns.ravel() % width < size, objective, 0.0, blocks,
        orthogonal=tuple(map(np.array, pairs)),
    )  # fmt: skip
