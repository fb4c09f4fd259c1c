"""The big-M mixed-integer semidefinite form of a block.

With X = xx' and z = `selected`:

    X ⪰ 0,  tr X = 1,  X_ii <= z_i,  |X_ij| <= z_i / 2,  1 <= Σ z_i <= k,  variance = <Σ, X>.

X is then a mixture of unit vectors on the selected features, so the form is exact in z and
the variance. Rows of the user's on X can force a rank above one, and make it a relaxation.
It is due to Bertsimas, Cory-Wright and Pauphilet (JMLR, 2022).
"""

from __future__ import annotations

from typing import Any

from pyomo.common.config import Bool, ConfigValue
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.block import SparsePCABlockData
from pyomo_spca.guard import is_substituted
from pyomo_spca.transformations.base import Formulation, formulation_of, is_untouched
from pyomo_spca.transformations.lifting import Lifting
from pyomo_spca.transformations.psd_cone import PSDCone


class MisdoTransformation(Formulation):
    """Write sparse PCA blocks in big-M mixed-integer semidefinite form.

    Adds `block.lifted`, and the rows `block.misdo`.
    """

    NAME = "spca.misdo"
    BYTES_PER_PAIR = 6000
    LIFTS = True
    CONFIG = Formulation.CONFIG()
    CONFIG.declare(
        "integer",
        ConfigValue(True, Bool, "Keep `selected` binary. False gives the semidefinite relaxation."),
    )

    @classmethod
    def is_exact(cls, block: SparsePCABlockData) -> bool:
        return bool(formulation_of(block).record.options["integer"])

    @classmethod
    def equals_block(cls, block: SparsePCABlockData) -> bool:
        return (
            is_untouched(block)
            and cls.is_exact(block)
            and not is_substituted(block)
            and all(
                z.value in (0, 1) if z.fixed else z.is_integer() for z in block.selected.values()
            )
            and all(entry.is_continuous() for entry in formulation_of(block).entry.values())
        )

    def check(self, block: SparsePCABlockData, options: dict[str, Any]) -> None:
        if block.nonnegative and options["integer"]:
            raise IncompatibleModelError(
                f"{block.name} has nonnegative loadings, for which spca.misdo is not exact. Solve "
                "the untransformed block with spca.oa, apply spca.miqcp, or ask for the "
                "relaxation with integer=False."
            )

    def build(self, block: SparsePCABlockData, rows: Any, options: dict[str, Any]) -> None:
        lifting = Lifting(block, rows)
        lifting.add_big_m()
        rows.semidefinite = PSDCone(lifting.entries)
        if not options["integer"]:
            lifting.relax_selection()
