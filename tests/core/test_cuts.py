"""Every cut holds at every support, on both sides of the variance."""

import numpy as np
import pytest

from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.common.tolerances import MASTER_MARGIN
from pyomo_spca.core.host.progress import ModelProgress
from pyomo_spca.core.host.sides import VarianceSide
from pyomo_spca.core.outer.anchors import AnchorSeparator
from pyomo_spca.core.outer.cuts import exclusion_cut
from pyomo_spca.core.outer.duality import Duality, Support
from pyomo_spca.core.outer.gershgorin import Gershgorin
from pyomo_spca.core.outer.separators import FamilySeparator
from pyomo_spca.reader.linear import read_model
from tests.models import plain_model
from tests.random_hosts import random_matrix, supports, variance_range


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(25))
def test_no_cut_removes_a_feasible_point(seed, sign):
    rng = np.random.default_rng(seed)
    p, k, nonnegative = 7, int(rng.integers(1, 6)), seed % 5 == 0
    sigma = random_matrix(rng, p)
    reading = read_model(plain_model(sigma, k, -sign, nonnegative=nonnegative))
    model, (block,) = reading.model, reading.model.blocks
    settings = Settings.read()
    progress = ModelProgress(model, reading.tolerance(settings), settings.clock)
    side = VarianceSide(model, block, sign, settings.clock)

    # The columns are the selections, the variance and the choice of a Gershgorin disc.
    every = supports(p, k)
    points = np.zeros((len(every), 2 * p + 1))
    for point, support in zip(points, every, strict=True):
        part = sigma[np.ix_(support, support)]
        discs = np.abs(part).sum(axis=1) - np.abs(part.diagonal()) + sign * part.diagonal()
        point[[*support, p + 1 + support[discs.argmax()]]] = 1
        point[p] = variance_range(sigma, support, nonnegative)[sign > 0] / block.unit
    progress.offer(points[np.argsort(sign * points[:, p])[len(points) // 2], : p + 1], "test")

    separators = [FamilySeparator(family, side, progress) for family in (Duality(), Support())]
    separators.append(AnchorSeparator(Gershgorin(), side, progress, p + 1))
    cuts = [cut for separator in separators for cut in separator.initial_cuts()]
    for point in points:
        beyond = point + sign * np.eye(len(point))[p]
        for separator in separators[:2]:
            found = separator.separate(beyond)
            assert found[0].excess(point) == pytest.approx(0, abs=2 * MASTER_MARGIN)
            cuts += found
    assert max((points[:, cut.columns] @ cut.coefficients).max() - cut.upper for cut in cuts) <= 0

    # What the incumbent's value implies holds for every point that is as good.
    points = points[sign * points[:, p] >= sign * progress.point[p]]
    assert not any(cut.excess(x) > 0 for cut in separators[2].renew() for x in points)
    assert (points[:, :p] <= progress.upper[:p]).all()


def test_an_exclusion_cut_removes_one_support():
    blocks = read_model(plain_model(np.eye(5), 3)).model.blocks
    for excluded in supports(5, 3):
        cut = exclusion_cut(blocks, [np.array(excluded)])
        assert [s for s in supports(5, 3) if cut.excess(np.isin(range(5), s)) > 0] == [excluded]
