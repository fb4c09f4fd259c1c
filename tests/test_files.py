"""A CBF file, read back by the format's specification alone, has the model's optimum."""

import itertools

import clarabel
import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from pyomo.contrib.solver.common.util import IncompatibleModelError

from pyomo_spca import write_cbf
from tests.models import correlations, plain_model, snapshot, solve, transformed

SIGMA = 1000 * correlations(4)
#: The keywords that we use, in the order that the format requires of their groups.
ORDER = [
    "VER",
    "OBJSENSE",
    "VAR",
    "INT",
    "PSDCON",
    "CON",
    "OBJACOORD",
    "OBJBCOORD",
    "ACOORD",
    "BCOORD",
    "HCOORD",
    "DCOORD",
]


def parse(path):
    """Return the lines under each keyword, split into words, and without their count."""
    text, sections = path.read_text("ascii"), {}
    assert max(map(len, text.splitlines())) <= 509
    for paragraph in text.strip().split("\n\n"):
        if not paragraph.startswith("#"):
            keyword, *lines = paragraph.splitlines()
            lines = [line.split() for line in lines]
            if keyword not in ("VER", "OBJSENSE", "OBJBCOORD"):
                header, *lines = lines
                assert int(header[-1]) == len(lines)
                assert len(header) == 1 or int(header[0]) == sum(int(n) for _, n in lines)
            if keyword.endswith("COORD"):
                assert len({tuple(line[:-1]) for line in lines}) == len(lines)
            sections[keyword] = lines
    assert list(sections) == [keyword for keyword in ORDER if keyword in sections]
    return sections


def solve_file(path):
    """Return the optimum and a point, by trying every value of the binaries on Clarabel."""
    file = parse(path)
    ((_, width),), orders = file["VAR"], [int(n) for (n,) in file.get("PSDCON", ())]
    width, height = int(width), sum(int(n) for _, n in file["CON"])

    def array(keyword, *shape):
        filled = np.zeros(shape)
        for *index, number in file.get(keyword, ()):
            filled[tuple(map(int, index))] = float(number)
        return filled

    signs = np.concatenate([[-1 if kind == "L-" else 1] * int(n) for kind, n in file["CON"]])
    a, b = [signs[:, None] * array("ACOORD", height, width)], [signs * array("BCOORD", height)]
    kinds = {"L=": clarabel.ZeroConeT, "Q": clarabel.SecondOrderConeT}
    cones = [kinds.get(kind, clarabel.NonnegativeConeT)(int(n)) for kind, n in file["CON"]]
    for index, order in enumerate(orders):
        i, j = np.tril_indices(order)
        scale, size = np.where(i == j, 1, 2**0.5), max(orders)
        a.append((array("HCOORD", len(orders), width, size, size)[index][:, i, j] * scale).T)
        b.append(array("DCOORD", len(orders), size, size)[index][i, j] * scale)
        cones.append(clarabel.PSDTriangleConeT(order))
    sense, costs = -1 if file["OBJSENSE"] == [["MAX"]] else 1, array("OBJACOORD", width)
    binaries, settings, found = (
        [int(j) for (j,) in file.get("INT", ())],
        clarabel.DefaultSettings(),
        [],
    )
    settings.verbose = False
    for choice in itertools.product([0, 1], repeat=len(binaries)):
        rows, limits = (
            np.vstack([*a, np.eye(width)[binaries]]),
            np.append(np.hstack(b), -np.array(choice)),
        )
        solution = clarabel.DefaultSolver(
            sp.csc_matrix((width, width)), sense * costs, sp.csc_matrix(-rows), limits,
            [*cones, clarabel.ZeroConeT(len(binaries))], settings,
        ).solve()  # fmt: skip
        if str(solution.status).endswith("Solved"):
            found.append((solution.obj_val, solution.x))
    value, point = min(found)
    return sense * value + array("OBJBCOORD"), point


def priced_model(name, sense, **options):
    m = plain_model(SIGMA, 2, sense)
    m.spare = pyo.Var(["é"], bounds=(0.5, None))
    m.range = pyo.Constraint(expr=(1, m.spare["é"] + m.pc.selected[0], 3))
    m.goal.expr += sense * (200 * m.spare["é"] - 30 * m.pc.selected[1]) + 7
    transformed(m, name, **options).pc.lifted[2, 3].fix(0.05)
    return m


@pytest.mark.parametrize("sense", [pyo.maximize, pyo.minimize])
@pytest.mark.parametrize("integer", [True, False])
@pytest.mark.parametrize("name", ["spca.misdo", "spca.socp"])
def test_the_file_has_the_model_s_optimum(name, integer, sense, tmp_path):
    before = snapshot(m := priced_model(name, sense, integer=integer))
    variables = write_cbf(m, path := tmp_path / "model.cbf")
    assert snapshot(m) == before
    value, point = solve_file(path)
    for variable, entry in zip(variables, point, strict=True):
        variable.set_value(entry if not variable.fixed else variable.value, skip_validation=True)
    assert m.goal() == pytest.approx(value)
    pyo.assert_optimal_termination(solve(m, "spca.oa" if integer else "spca.conic"))
    assert m.goal() == pytest.approx(value, 2e-4)


def test_what_has_no_conic_form_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(IncompatibleModelError, match="pc is not transformed.*spca.misdo"):
        write_cbf(plain_model(SIGMA, 2), tmp_path / "model.cbf")
    with pytest.raises(IncompatibleModelError, match="neither linear nor a cone"):
        write_cbf(transformed(plain_model(SIGMA, 2), "spca.miqcp"), tmp_path / "model.cbf")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["lp", "mps", "nl"])
def test_pyomo_s_writers_name_the_remedy_for_an_untransformed_block(ending, tmp_path):
    with pytest.raises(Exception, match="needs_the_solver_spca_oa_or_an_spca_transformation"):
        plain_model(SIGMA, 2).write(str(tmp_path / f"model.{ending}"))


@pytest.mark.parametrize(
    "name",
    ["glpk", "cbc", "ipopt", *(f"{v}_direct" for v in ("scip", "gurobi", "cplex", "xpress"))],
)
def test_stock_solvers_name_it_too(name, require_solver):
    with pytest.raises(Exception, match="needs_the_solver_spca_oa_or_an_spca_transformation"):
        solve(plain_model(SIGMA, 2), require_solver(name))
