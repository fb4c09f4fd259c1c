"""Write a model for solvers that Pyomo cannot reach."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca.block import find_blocks


def write_cbf(model: Any, path: str | os.PathLike[str]) -> list[Any]:
    """Write a transformed model in the Conic Benchmark Format.

    It may have integers, linear rows, and the cones that ``spca.conic`` takes.

    Returns
    -------
    list
        The Pyomo variable of each of the file's variables, or None for an auxiliary one. The
        file's opening comments give their names.
    """
    # Imported here, so that importing the package does not load SciPy.
    from pyomo_spca.reader.cbf import cbf_lines
    from pyomo_spca.reader.linear import read_model

    reading = read_model(model)
    for block in (block for block in find_blocks(model) if block.formulation is None):
        raise IncompatibleModelError(
            f"{block.name} is not transformed, so it has no rows to write. Apply spca.misdo or "
            "spca.socp first."
        )
    if not reading.variables:
        raise IncompatibleModelError("the model has no variable in an active row or objective")
    # The whole text comes first, so that a refusal leaves no broken file.
    text = "\n".join(cbf_lines(reading)) + "\n"
    Path(path).write_text(text, encoding="ascii", newline="\n")
    return reading.variables
