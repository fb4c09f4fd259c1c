"""What the joint search sees of a model: its blocks, their rows on selections, and their prices."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from pyomo_spca.core.common.arrays import Bools, Floats, Ints
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import FEASIBILITY
from pyomo_spca.core.host.certified import CertifiedProgram
from pyomo_spca.core.host.completion import Host
from pyomo_spca.core.host.feasibility import broken_rows
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.scaling import normalised_rows
from pyomo_spca.core.host.structure import equal_selections, find_orbits, row_owners
from pyomo_spca.core.loadings.program import frames_of, whole_pairs
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.core.pricing.subproblem import Subproblem, own_model
from pyomo_spca.core.support.eigenvalue import Eigenvalue

SOURCE = "joint search"
_SECONDS_TO_COMPLETE = 1.0


class Orbit(NamedTuple):
    """Blocks that can be swapped, and what each may select."""

    members: Ints
    weight: float
    k: int
    box: tuple[Floats, Floats]
    rows: tuple[sp.csr_array, Floats, Floats]


class JointBlocks:
    """The objective is at most `rest` + Σ_t (w_t x_t'Σx_t - c_t(S_t)), for orthonormal x_t.

    Supports of all blocks form an array of shape (..., blocks, k), padded in front with -1.
    """

    def __init__(self, host: Host, settings: Settings) -> None:
        self.host, self.settings, model = host, settings, host.model
        blocks = model.blocks
        self.matrix, self.count, self.k = blocks[0].matrix, len(blocks), max(b.k for b in blocks)
        self.weights = np.array([model.objective[b.variance] / b.unit for b in blocks])
        self._selected = np.array([block.selected for block in blocks])
        self.costs = -model.objective[self._selected]
        self.lower, self.upper = model.lower[self._selected], model.upper[self._selected]
        self.sizes = np.minimum([b.k for b in blocks], self.upper.sum(axis=1)).astype(int)
        #: The size of the objective's terms.
        self.scale = float(self.weights.max()) * blocks[0].magnitude or 1.0
        self.is_shared = (
            equal_selections(model) and len(set(self.weights)) == len(set(self.sizes)) == 1
        )
        owners, is_alone = row_owners(model), model.magnitudes @ ~model.is_selection == 0
        self._links = model.with_only(is_alone & (owners < 0))
        self._on_selections = model.with_only(is_alone)
        #: Whether nothing but the blocks' own definition restricts or prices them.
        self.is_pure = self._is_pure(model, owners)
        first = [0] * self.count if self.is_shared else find_orbits(model)
        self.orbits = [
            self._orbit(np.flatnonzero(np.equal(first, t)), model.with_only(owners == t))
            for t in dict.fromkeys(first)
        ]

    @staticmethod
    def applies(model: LinearModel) -> bool:
        """Say whether all blocks are orthogonal, on one matrix, and paid for their variance."""
        blocks = list(model.blocks)
        return bool(
            model.orthogonal
            and all(len(b.loading) and b.matrix is blocks[0].matrix for b in blocks)
            and all(model.objective[block.variance] > 0 for block in blocks)
            and len(whole_pairs(model, blocks)) == len(model.orthogonal)
            and frames_of(model, blocks) == (tuple(range(len(blocks))),)
        )

    @cached_property
    def rest(self) -> float:
        """A bound on the rest of the objective."""
        model = self.host.model
        objective = np.where(model.is_selection, 0.0, model.objective)
        objective[[block.variance for block in model.blocks]] = 0
        if not objective.any():
            return model.offset
        progress = self.host.progress
        program = CertifiedProgram(
            replace(model, objective=objective), progress.tolerance, progress.clock
        )
        return program.solve(model.lower, model.upper, exact=False).bound

    @cached_property
    def links(self) -> tuple[sp.csr_array, Floats]:
        """The rows Az <= b that hold several blocks, on the selections of one after the other."""
        row, column, weight, limit = self._links.one_sided
        rows = sp.csr_array((weight, (row, column)), (len(limit), len(self._links.lower)))
        rows, sizes = normalised_rows(rows[:, self._selected.ravel()])
        kept = slice(0 if self.is_shared else None)
        return rows[kept], (limit / sizes)[kept]

    def subproblem(self, orbit: Orbit, matrix: Matrix) -> Subproblem:
        """Return the problem of one of an orbit's blocks, on another matrix."""
        function = Eigenvalue(matrix)
        return Subproblem(function, own_model(function, orbit.k, *orbit.rows), self.settings)

    def beside(self, t: int, supports: Ints, parts: float) -> Orbit:
        """Return one block, with one of so many parts of what other supports leave of the links."""
        orbit, (rows, limits) = next(o for o in self.orbits if t in o.members), self.links
        z, size = np.zeros((self.count, self.matrix.size + 1)), self.matrix.size
        np.put_along_axis(z, supports, 1, axis=1)
        own, left = rows[:, t * size : (t + 1) * size], limits - rows @ z[:, :-1].ravel()
        largest = own.max(axis=1).toarray().ravel() if len(limits) else left
        # A row that needs the blocks still to come cannot be asked of this one.
        kept = np.flatnonzero((largest > 0) & ((left >= 0) | (parts == 1)))
        most = np.maximum(left / parts, np.minimum(left, largest))[kept]
        first, least, limit = orbit.rows
        both = sp.vstack([first, own[kept]], format="csr")
        return orbit._replace(
            rows=(both, np.append(least, np.full(len(kept), -np.inf)), np.append(limit, most))
        )

    def costs_of(self, supports: Ints) -> Floats:
        """Return Σ_t c_t(S_t)."""
        costs = self.costs[np.arange(self.count)[:, None], supports] * (supports >= 0)
        return np.asarray(costs.sum(axis=(1, 2)))

    def is_allowed(self, supports: Ints) -> Bools:
        """Say which supports obey all rows and bounds on the selections."""
        model, (at, block, _) = self._on_selections, np.nonzero(supports >= 0)
        columns = self._selected[block, supports[supports >= 0]]
        z = sp.csr_array((np.ones(len(at)), (at, columns)), (len(supports), len(model.lower)))
        is_allowed = (z @ (model.upper < 1) == 0) & (
            z @ np.where(model.is_selection, model.lower, 0) == self.lower.sum()
        )
        if self.is_pure and not self.is_shared:
            return np.asarray(is_allowed)
        totals, least = (z @ model.rows.T).tocoo(), model.row_lower - FEASIBILITY
        most = model.row_upper + FEASIBILITY
        # Most rows hold none of the selected features, so count the changes from that state.
        is_broken_at_zero = (least > 0) | (most < 0)
        slack = FEASIBILITY * np.abs(totals.data)
        is_broken = (totals.data + slack < least[totals.col]) | (
            totals.data - slack > most[totals.col]
        )
        changes = np.bincount(
            totals.row, 1.0 * is_broken - is_broken_at_zero[totals.col], len(supports)
        )
        return np.asarray(is_allowed & (changes + is_broken_at_zero.sum() == 0))

    def frame_at(self, point: Floats) -> tuple[Ints, Floats]:
        """Return a point's supports, and its loadings' entries on them."""
        supports, entries = np.full((self.count, self.k), -1), np.zeros((self.count, self.k))
        for t, block in enumerate(self.host.model.blocks):
            support = block.support(point)
            supports[t, -len(support) :], entries[t, -len(support) :] = (
                support,
                point[block.loading[support]],
            )
        return supports, entries

    def offer(self, supports: Ints, loadings: Floats) -> None:
        """Offer orthonormal loadings, given by their entries on the supports."""
        host, model = self.host, self.host.model
        lower, upper, point = model.lower.copy(), model.upper.copy(), np.zeros(len(model.lower))
        for block, support, x in zip(model.blocks, supports, loadings, strict=True):
            features, x = support[support >= 0], x[support >= 0]
            point[block.selected[features]], point[block.loading[features]] = 1, x
            point[block.variance] = x @ self.matrix.submatrix(features) @ x / block.unit
        own = model.is_in_block
        if ((point < lower) | (point > upper))[own].any():
            return
        if not own.all():
            lower[own] = upper[own] = point[own]
            found = host.solve_linear(lower, upper, host.progress.level, _SECONDS_TO_COMPLETE)
            host.progress.offer(found.point, SOURCE)
        elif not len(broken_rows(model, point)):
            host.progress.offer(point, SOURCE)

    def _is_pure(self, model: LinearModel, owners: Ints) -> bool:
        loadings = np.array([block.loading for block in model.blocks])
        is_free = (model.lower[loadings] <= -1) & (model.upper[loadings] >= 1) | (self.upper == 0)
        if not (model.is_in_block.all() and is_free.all()) or self.costs.any():
            return False
        if model.is_integer[~model.is_selection].any() or any(
            _is_variance_bounded(model, block) for block in model.blocks
        ):
            return False
        # Each other row must be one of |x| <= z, or of z <= z' on one feature of a shared support.
        others = model.with_only(owners < 0)
        row, column, weight, limit = others.one_sided
        place = np.full(len(model.lower), -1)
        place[loadings] = place[self._selected] = np.arange(self._selected.size).reshape(
            loadings.shape
        )
        if (np.diff(others.rows.indptr) != 2).any() or limit.any() or (place[column] < 0).any():
            return False
        place = place % self.matrix.size if self.is_shared else place
        signed = np.where(model.is_selection[column], weight, np.abs(weight))
        return bool(
            (np.diff(place[others.rows.indices])[::2] == 0).all()
            and not (np.bincount(row, signed).any() or model.objective[loadings].any())
            and (owners >= 0).sum() == self.count
        )

    def _orbit(self, members: Ints, own: LinearModel) -> Orbit:
        t, least = members[0], own.row_lower.copy()
        rows, most = own.rows[:, self._selected[t]], own.row_upper
        if self.is_shared and not self.is_pure:
            # Every row on the selections is one on the shared support.
            others = self._on_selections
            folded = sum(
                (others.rows[:, at] for at in self._selected[1:]), others.rows[:, self._selected[0]]
            )
            kept = np.flatnonzero(abs(folded).sum(axis=1))
            rows = sp.vstack([rows[:1], folded[kept]], format="csr")
            least, most = (
                np.append(least[0], others.row_lower[kept]),
                np.append(most[0], others.row_upper[kept]),
            )
        box = self.lower[members].max(axis=0), self.upper[members].min(axis=0)
        size = min(int(self.sizes[t]), int(box[1].sum()))
        if self.is_pure:
            least[0] = size * rows.data[0]  # A larger support is never worse.
        return Orbit(members, float(self.weights[t]), size, box, (rows, least, most))


def _is_variance_bounded(model: LinearModel, block: BlockColumns) -> bool:
    """Say whether the bounds of a block's variance may exclude a loading."""
    lower, upper = model.lower[block.variance], model.upper[block.variance]
    if lower <= -block.extent and upper >= block.extent:
        return False
    spectrum = np.divide(block.matrix.spectrum_bounds, block.unit)
    least, most = spectrum.clip(-block.extent, block.extent)
    return bool(lower > least or upper < most)
