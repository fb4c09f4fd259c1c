"""Price the rows on a lifted matrix into Σ, which leaves a model with plain blocks.

Write those rows as <A_r, X> + g_r'w <= b_r, and the objective's terms on X as <C, X>. For any
multipliers y >= 0, and any α and β, the matrix M = αΣ + βC - Σ y_r A_r has

    α variance + β <C, X> + y'(Gw - b) <= <M, X> <= λmax(M on the support).

So <M, X> is the variance θ of one more block, on the same selection, with that row. No choice of
multipliers is wrong, but the result is only a relaxation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from pyomo_spca.core.common.arrays import Floats, Ints
from pyomo_spca.core.common.tolerances import CONIC_FEASIBILITY
from pyomo_spca.core.conic.lifted_host import LiftedHost
from pyomo_spca.core.host.duality import usable
from pyomo_spca.core.host.model import BlockColumns, LinearModel
from pyomo_spca.core.host.scaling import TYPICAL_SIZE, normalised_rows, power_of_two
from pyomo_spca.core.host.structure import on_columns
from pyomo_spca.core.matrix import DenseMatrix
from pyomo_spca.core.support.eigenvalue import Eigenvalue

#: Rows such as Xa = 0 add up to <aa', X> = 0. These multiples of aa' are taken from M, in units
#: of M's largest entry. The tree ignores signs, so it needs small ones, and a leaf a large one.
_PENALTIES = 0.5, 1.5, 100.0
#: Multipliers that change no entry of M by this fraction are not worth a block.
_NEGLIGIBLE = 1e-3


class _Form(NamedTuple):
    """The function <M, X> = weights'x of one block, and the column of θ that stands for it."""

    block: BlockColumns
    weights: Floats
    column: int
    unit: float


class PricedRows:
    """Its `model` has the host's columns but for the entries, and then each θ."""

    def __init__(self, host: LiftedHost) -> None:
        """The multipliers come from the rows themselves, and from the incumbent if there is one."""
        self._host, self._source = host, host.model
        source, point = host.model, host.progress.point
        self._kept = np.flatnonzero(~host.is_entry)
        self._is_priced = source.magnitudes @ host.is_entry > 0
        self._forms: list[_Form] = []
        self._blocks: list[BlockColumns] = []
        self._rows: list[tuple[dict[int, float], Floats, float]] = []
        # A block's terms in the objective, with its variance, become one θ.
        self._objective = source.objective * ~host.is_entry
        self._in_objective: dict[int, _Form] = {}
        for block in host.blocks:
            if source.objective[block.lifted].any():
                form = self._add_form(block, self._own_terms(block, source.objective))
                self._in_objective[block.variance] = form
                self._objective[block.variance] = 0
        for block in host.blocks:
            for y, alpha in self._structural_multipliers(block):
                self._add_row(y, {block.variance: alpha})
        if point is not None and (found := host.multipliers_at(point)) is not None:
            variances = (block.variance for block in host.blocks)
            self._add_row(found[0], dict(zip(variances, found[1], strict=True)))
        self.model = self._model()

    def image(self, point: Floats) -> Floats:
        """Return a point of the host as one of `model`, with the same value."""
        return np.append(point[self._kept], [f.weights @ point / f.unit for f in self._forms])

    def supports(self, supports: list[Ints]) -> list[Ints]:
        """Return the supports of all blocks of `model`, given those of the host's."""
        by_variance = dict(zip((b.variance for b in self._source.blocks), supports, strict=True))
        return [*supports, *(by_variance[form.block.variance] for form in self._forms)]

    def _own_terms(self, block: BlockColumns, weights: Floats) -> Floats:
        own = np.zeros(len(weights))
        own[block.lifted], own[block.variance] = weights[block.lifted], weights[block.variance]
        return own

    def _structural_multipliers(self, block: BlockColumns) -> Iterator[tuple[Floats, float]]:
        """Yield y and α that come from projecting matrices onto the span of the A_r."""
        source, entries = self._source, np.unique(block.lifted)
        is_other = np.ones(len(source.lower), bool)
        is_other[entries] = False
        is_own = self._is_priced & (source.magnitudes @ is_other == 0)
        alpha = source.objective[block.variance]
        if not (alpha or block.variance in self._in_objective):
            up, down = self._host.side_pairs[self._source.blocks.index(block)]
            alpha = -1.0 if down.is_pushed and not up.is_pushed else 1.0
        weights = self._own_terms(block, source.objective)
        weights[block.variance] = alpha
        matrix, size = _matrix_of(block, weights), len(block.lifted)
        # In these coordinates, lengths are Frobenius norms.
        counts = np.bincount(block.lifted.ravel(), minlength=len(weights))[entries]
        rows = source.rows[:, entries] * counts**-0.5

        def nearest(target: Floats, is_used: np.ndarray) -> Floats:
            packed = np.bincount(block.lifted.ravel(), target.ravel(), len(weights))[entries]
            y = np.zeros(len(is_used))
            y[is_used] = lsqr(sp.csr_array(rows)[is_used].T, packed * counts**-0.5, iter_lim=200)[0]
            return y

        is_homogeneous = is_own & ((source.row_lower == 0) | (source.row_upper == 0))
        is_equality = is_own & (source.row_lower == source.row_upper)
        if is_homogeneous.any():
            y = usable(source, nearest(np.eye(size), is_homogeneous))
            penalty = _matrix_of(block, y @ source.rows)
            if (largest := np.abs(penalty).max()) > _NEGLIGIBLE / size:
                yield from ((y * mu * np.abs(matrix).max() / largest, alpha) for mu in _PENALTIES)
        if is_equality.any():
            yield nearest(matrix, is_equality), alpha

    def _add_row(self, y: Floats, alphas: dict[int, float]) -> None:
        """Add the row for y, with β = 1 for the blocks that `alphas` names by their variances."""
        source = self._source
        y = usable(source, y * self._is_priced)
        priced, thetas = y @ source.rows, dict[int, float]()
        linear, weights = priced * ~self._host.is_entry, []
        for block in (block for block in self._host.blocks if block.variance in alphas):
            own = self._own_terms(block, source.objective - priced)
            own[block.variance] = alphas[block.variance]
            weights.append((block, own))
        change = max(np.abs(priced[block.lifted]).max() for block, _ in weights)
        if change <= _NEGLIGIBLE * max(np.abs(_matrix_of(*pair)).max() for pair in weights):
            return
        for block, own in weights:
            linear[block.variance] += own[block.variance]
            if (whole := self._in_objective.get(block.variance)) is not None:
                thetas[whole.column] = whole.unit
                linear[block.variance] -= source.objective[block.variance]
            form = self._add_form(block, own)
            thetas[form.column] = -form.unit
        limit = y[y > 0] @ source.row_upper[y > 0] + y[y < 0] @ source.row_lower[y < 0]
        self._rows.append((thetas, linear[self._kept], float(limit)))

    def _add_form(self, block: BlockColumns, weights: Floats) -> _Form:
        matrix = DenseMatrix(_matrix_of(block, weights), range(len(block.lifted)))
        unit = float(power_of_two(matrix.magnitude or 1.0)) / TYPICAL_SIZE
        form = _Form(block, weights, len(self._kept) + len(self._forms), unit)
        selected = np.searchsorted(self._kept, block.selected)
        function = Eigenvalue.of(matrix)
        self._blocks.append(
            BlockColumns(function, block.k, selected, form.column, unit, matrix.magnitude)
        )
        self._forms.append(form)
        return form

    def _model(self) -> LinearModel:
        source, count = self._source, len(self._forms)
        plain = tuple(replace(block, lifted=np.empty((0, 0), np.int64)) for block in source.blocks)
        host = replace(source.with_only(~self._is_priced), objective=self._objective, blocks=plain)
        model = on_columns(host, self._kept, source.offset)
        model.rows.resize((model.rows.shape[0], width := len(self._kept) + count))
        extents = np.array([block.extent for block in self._blocks])
        model = replace(
            model,
            lower=np.append(model.lower, -extents),
            upper=np.append(model.upper, extents),
            is_integer=np.append(model.is_integer, np.zeros(count, bool)),
            objective=np.append(model.objective, np.zeros(count)),
            blocks=(*model.blocks, *self._blocks),
        )
        for form in self._in_objective.values():
            model.objective[form.column] = form.unit
        rows, limits = self._projected_rows()
        rows.resize((len(limits), width))
        for thetas, linear, limit in self._rows:
            row = np.append(linear, np.zeros(count))
            row[list(thetas)] = list(thetas.values())
            # A point from the conic solver must not fall outside for its last digits.
            margin = 0.1 * CONIC_FEASIBILITY * TYPICAL_SIZE * max(map(abs, thetas.values()))
            rows, limits = (
                sp.vstack([rows, sp.csr_array(row[None])]),
                np.append(limits, limit + margin),
            )
        rows, divisors = normalised_rows(sp.csr_array(rows))
        return model.with_rows(rows, limits / divisors)

    def _projected_rows(self) -> tuple[sp.csr_array, Floats]:
        """Return each priced row with its entries at their least, given the selection.

        That follows from 0 <= X_ii <= z_i and |X_ij| <= (z_i + z_j) / 4.
        """
        source = self._source
        row, column, weight, limits = source.with_only(self._is_priced).one_sided
        ends = np.tile(np.arange(len(source.lower)), (2, 1))
        for block in self._host.blocks:
            i, j = np.triu_indices(len(block.lifted))
            ends[:, block.lifted[i, j]] = block.selected[i], block.selected[j]
        halves = np.where(
            ends[0, column] == ends[1, column], weight.clip(max=0) / 2, -abs(weight) / 4
        )
        halves = np.where(self._host.is_entry[column], halves, weight / 2)
        places = np.tile(row, 2), np.searchsorted(self._kept, ends[:, column].ravel())
        rows = sp.csr_array((np.tile(halves, 2), places), (len(limits), len(self._kept)))
        rows.eliminate_zeros()
        lower, upper = source.lower[self._kept], source.upper[self._kept]
        most = rows.copy()
        most.data *= np.where(rows.data > 0, upper[rows.indices], lower[rows.indices])
        can_bind = most.sum(axis=1) > limits
        return rows[can_bind], limits[can_bind]


def _matrix_of(block: BlockColumns, weights: Floats) -> Floats:
    """Return the M with <M, X> = weights'x on a block's entries and its variance."""
    matrix = weights[block.lifted] * (1 + np.eye(len(block.lifted))) / 2
    matrix += weights[block.variance] / block.unit * block.matrix.rows(slice(None))
    return np.asarray(matrix)
