"""The cone relaxation of a whole model, as a private Pyomo model that any solver can take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pyomo_spca.block import SparsePCABlock
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.clock import Clock
from pyomo_spca.core.conic.clarabel import solve_conic
from pyomo_spca.core.host.model import LinearModel
from pyomo_spca.core.host.scaling import TYPICAL_SIZE
from pyomo_spca.reader.cones import read_cones
from pyomo_spca.reader.linear import read_model
from pyomo_spca.solvers.backends.continuous import RelaxationSolver
from pyomo_spca.solvers.backends.pyomo_copy import PyomoCopy
from pyomo_spca.transformations.base import formulation_of
from pyomo_spca.transformations.lifting import symmetric_sum


class LiftedCopy(PyomoCopy):
    """A linear model with its integers relaxed, and spca.socp in place of each block.

    Each matrix is divided by its largest entry, so that no solver sees the user's units.
    """

    def __init__(self, source: LinearModel, strength: str) -> None:
        continuous = np.zeros_like(source.is_integer)
        super().__init__(
            replace(source, is_integer=continuous, objective=source.objective / TYPICAL_SIZE)
        )
        self._source, model = source, self.model
        blocks = dict(enumerate(source.blocks))
        sizes = {i: block.matrix.magnitude or 1.0 for i, block in blocks.items()}
        model.pc = SparsePCABlock(
            list(blocks),
            sigma={i: block.matrix.rows(slice(None)) / sizes[i] for i, block in blocks.items()},
            k={i: block.k for i, block in blocks.items()},
            nonnegative={i: block.function.is_nonnegative for i, block in blocks.items()},
        )
        pyo.TransformationFactory("spca.socp").apply_to(model, strength=strength)
        for i, block in blocks.items():
            variance = self.variables[block.variance] * (block.unit / sizes[i])
            model.rows.add(variance == model.pc[i].variance)
            for column, choice in zip(block.selected, model.pc[i].selected.values(), strict=True):
                model.rows.add(self.variables[column] == choice)
        self._columns = list(self.variables)
        self._starts = [(x, x.value) for x in model.component_data_objects(pyo.Var)]

    def bound(self, options: Mapping[str, Any], clock: Clock) -> tuple[float, Floats | None]:
        """Solve on Clarabel. Return a valid bound on the source, and a fractional point."""
        reading = read_model(self.model, self._columns)
        solution = solve_conic(reading.model, read_cones(reading), clock, options)
        bound = self._source.offset - TYPICAL_SIZE * reading.user_objective(solution.bound)
        self.variables = reading.variables
        found = None if solution.point is None else solution.point * reading.units.columns
        return bound, self._load(found)

    def point_from(self, solver: RelaxationSolver, clock: Clock) -> Floats | None:
        """After `bound`, return the fractional point of another solver."""
        # Started on the cones' surfaces, an interior-point method would crawl.
        for variable, start in self._starts:
            variable.set_value(start, skip_validation=True)
        return self._load(solver.solve(self, clock))

    def _load(self, values: Floats | None) -> Floats | None:
        if values is None:
            return None
        for variable, value in zip(self.variables, values.tolist(), strict=True):
            variable.set_value(value, skip_validation=True)
        return np.array([variable.value for variable in self._columns])

    def add_eigenvector_cuts(self) -> int:
        """Add v'Xv >= 0 for the most negative eigenvector of each X, and return how many."""
        count = len(self.model.rows)
        for block in self.model.pc.values():
            entry, features = formulation_of(block).entry, block.features
            entries = [[entry[min(i, j), max(i, j)] for j in features] for i in features]
            values, vectors = np.linalg.eigh([[x.value for x in row] for row in entries])
            if values[0] < -1e-7:
                square = np.outer(vectors[:, 0], vectors[:, 0])
                self.model.rows.add(symmetric_sum(square, entries) >= 0)
        return len(self.model.rows) - count
