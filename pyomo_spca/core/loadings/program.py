"""What is left of a model once every support is fixed: a small nonconvex quadratic program."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import EIGENVALUE_ERROR, SUM_ERROR
from pyomo_spca.core.host.model import BlockColumns, LinearModel


class Sphere(NamedTuple):
    """The columns x of one support: ‖x‖ = 1, and x[variance] = x' `matrix` x."""

    columns: Ints
    features: Ints
    variance: int
    matrix: Floats


@dataclass(frozen=True)
class LeafProgram:
    """Maximise over a linear model, its spheres, and its orthogonal pairs."""

    linear: LinearModel
    spheres: tuple[Sphere, ...]
    #: Sets of spheres that are orthogonal to each other, feature by feature.
    frames: tuple[tuple[int, ...], ...]
    #: Where its columns are in the whole model.
    columns: Ints

    @classmethod
    def within(cls, model: LinearModel, lower: Floats, upper: Floats) -> LeafProgram:
        """Return the program on the columns that a box leaves free. Its selections are fixed."""
        blocks = [block for block in model.blocks if len(block.loading)]
        is_kept = upper - lower > EIGENVALUE_ERROR * np.minimum(np.abs(lower), np.abs(upper))
        is_equality = model.row_lower == model.row_upper
        is_kept |= (upper > lower) & (is_equality @ model.magnitudes > 0)
        for block in blocks:
            is_kept[block.loading] = lower[block.selected] > 0
            is_kept[block.variance] = True
        fixed, place = np.where(is_kept, 0.0, lower), np.where(is_kept, is_kept.cumsum() - 1, -1)
        taken, columns = model.rows @ fixed, np.flatnonzero(is_kept)
        # A narrow box is a point that was widened for rounding, so the rows allow for all of it.
        rounding = SUM_ERROR * np.abs(fixed) * ~model.is_integer
        widths = np.where(is_kept, 0.0, upper - lower + rounding)
        slack = np.where(is_equality, 0.0, model.magnitudes @ widths)
        pairs = (place[pair] for pair in model.orthogonal)
        linear = LinearModel(
            model.rows[:, columns],
            model.row_lower - taken - slack, model.row_upper - taken + slack,
            lower[columns], upper[columns], model.is_integer[columns],
            model.objective[columns], model.value(fixed),
            orthogonal=tuple(own for pair in pairs if (own := pair[:, pair.min(axis=0) >= 0]).size),
        )  # fmt: skip
        spheres = []
        for block in blocks:
            support = block.support(lower)
            matrix = block.matrix.submatrix(support) / block.unit
            spheres.append(
                Sphere(place[block.loading[support]], support, place[block.variance], matrix)
            )
        return cls(_without_idle_sides(linear), tuple(spheres), frames_of(model, blocks), columns)

    @property
    def loadings(self) -> Ints:
        """The columns of all spheres."""
        return np.concatenate([sphere.columns for sphere in self.spheres])

    @property
    def order(self) -> float:
        """The order of one semidefinite cone that costs as much as those of the relaxation."""
        sizes = [len(sphere.columns) for sphere in self.spheres]
        sizes += [pair.size for pair in self.linear.orthogonal]
        return float(np.linalg.norm(sizes, 6))

    def residuals(self, point: Floats) -> tuple[Floats, Floats]:
        """Return by how much a point misses each quadratic equation, and the gradients."""
        count = 2 * len(self.spheres) + len(self.linear.orthogonal)
        misses, gradients = list[float](), np.zeros((count, len(point)))
        for columns, _, variance, matrix in self.spheres:
            x, row, size = point[columns], len(misses), np.abs(matrix).max() or 1.0
            misses += [float(x @ x) - 1, float(x @ matrix @ x - point[variance]) / size]
            gradients[row : row + 2, columns] = 2 * x, 2 * matrix @ x / size
            gradients[row + 1, variance] = -1 / size
        for pair in self.linear.orthogonal:
            gradients[len(misses), pair] = point[pair[::-1]]
            misses.append(float(point[pair[0]] @ point[pair[1]]))
        return np.array(misses), gradients


def whole_pairs(model: LinearModel, blocks: list[BlockColumns]) -> list[frozenset[int]]:
    """Return the two blocks of each orthogonality row that covers their whole loadings."""
    owner, position = np.full((2, len(model.lower)), -1)
    for index, block in enumerate(blocks):
        owner[block.loading], position[block.loading] = index, np.arange(len(block.loading))
    is_zero, edges = (model.lower == 0) & (model.upper == 0), list[frozenset[int]]()
    for pair in model.orthogonal:
        one, other = (blocks[index].loading for index in owner[pair[:, 0]])
        if len(one) == len(other) and (position[pair[0]] == position[pair[1]]).all():
            is_covered = is_zero[one] | is_zero[other] | np.isin(one, pair[0])
            edges += [frozenset(owner[pair[:, 0]].tolist())] if is_covered.all() else []
    return edges


def frames_of(model: LinearModel, blocks: list[BlockColumns]) -> tuple[tuple[int, ...], ...]:
    """Return sets of blocks whose whole loadings are orthogonal. They cover every such pair."""
    edges = set(whole_pairs(model, blocks))
    frames: list[set[int]] = []
    for edge in sorted(edges, key=sorted):
        if not any(edge <= frame for frame in frames):
            frames.append(frame := set(edge))
            for index in range(len(blocks)):
                frame |= {index} if all(frozenset((index, i)) in edges for i in frame) else set()
    return tuple(tuple(sorted(frame)) for frame in frames)


def _without_idle_sides(model: LinearModel) -> LinearModel:
    """Return the model without the sides of rows that hold all over its box."""
    weights, at, count = model.rows.data, model.rows.indices, len(model.row_lower)
    ends = np.sort([weights * model.lower[at], weights * model.upper[at]], axis=0)
    least, most = (np.bincount(model.row_of_entry, end, count) for end in ends)
    lower = np.where(least >= model.row_lower, -np.inf, model.row_lower)
    upper = np.where(most <= model.row_upper, np.inf, model.row_upper)
    is_needed = (np.diff(model.rows.indptr) > 0) & (np.isfinite(lower) | np.isfinite(upper))
    return replace(model, row_lower=lower, row_upper=upper).with_only(is_needed)
