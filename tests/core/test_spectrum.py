"""The bound from the whole matrix's eigenvalues."""

import numpy as np
import pytest
import scipy.sparse

from pyomo_spca.analysis.solving import new_search
from pyomo_spca.core.bounds.spectrum import eigenvalue_limits
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.inputs import matrices
from pyomo_spca.core.methods.scheduler import FIRST_ROUND
from pyomo_spca.core.plain.problem import Problem
from pyomo_spca.core.support.eigenvalue import Eigenvalue


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_the_limits_are_valid_and_close_in_every_form(layout, monkeypatch):
    monkeypatch.setattr(matrices, "MAX_EXPANDED_FEATURES", 0)
    rng = np.random.default_rng(0)
    for case in range(60):
        data = rng.normal(3, size=(rng.integers(3, 25), 16)) * 10 ** rng.uniform(-3, 3, 16)
        matrix = matrices.read_matrix(data=layout(data * (rng.random(data.shape) < 0.4)))
        if case % 2:
            matrix = matrix.penalised(rng.normal(size=(16, 2)) * np.sqrt(matrix.magnitude))
        features = np.flatnonzero(rng.random(16) < 0.8)
        exact = np.linalg.eigvalsh(matrix.submatrix(features))
        least, values = eigenvalue_limits(matrix, features)
        rounding, slack = 1e-14 * matrix.magnitude, 1e-4 * matrix.magnitude
        assert exact[0] - slack <= least <= exact[0] + rounding
        assert exact[-1] - rounding <= values[-1] <= exact[-1] + slack
        assert (values[-2:] >= exact[-2:] - rounding).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_brief_solve_s_bound_is_no_weaker(sign):
    data = np.random.default_rng(0).normal(size=(300, 150))
    matrix, excluded = matrices.read_matrix(data=data), np.arange(10)
    search = new_search(Problem(Eigenvalue(matrix, sign), 60, excluded=excluded), Settings.read())
    search.run(3 * FIRST_ROUND)
    extreme = np.linalg.eigvalsh(sign * np.cov(data[:, 10:].T))[-1]
    assert search.progress.value < search.progress.bound <= extreme + 1e-9
