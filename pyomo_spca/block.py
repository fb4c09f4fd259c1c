"""The Pyomo block that holds one sparse principal component."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.block import BlockData
from pyomo.core.base.indexed_component import IndexedComponent, UnindexedComponent_set
from pyomo.core.base.initializer import Initializer
from pyomo.core.base.var import ScalarVar
from pyomo.core.expr.numeric_expr import NumericValue
from pyomo.core.expr.visitor import identify_variables
from pyomo.gdp import Disjunct

from pyomo_spca.core.common.options import read_cardinality, read_flag, refuse_unknown
from pyomo_spca.core.common.tolerances import INPUT_INTEGRALITY
from pyomo_spca.core.inputs.matrices import is_indexed_by_pairs, read_matrix
from pyomo_spca.core.matrix import Matrix
from pyomo_spca.guard import GUARD_ROW, guard_row, is_substituted

_MATRIX_OPTIONS = ("sigma", "data", "standardize", "features", "weights")
_KEYWORDS = (*_MATRIX_OPTIONS, "k", "nonnegative", "rule", "name", "doc", "concrete", "dense")
#: What to do in place of assigning to each option of a built block.
_REMEDIES = {
    **dict.fromkeys(("sigma", "data", "standardize", "weights", "matrix"), "call set_matrix"),
    **dict.fromkeys(("nonnegative", "features"), "declare a new block"),
}
#: Our bounds on the variance are this much too wide, so that no solver finds them binding.
_BOUND_MARGIN = 1e-6


class SparsePCABlockData(BlockData):
    """One sparse principal component. See :class:`SparsePCABlock`."""

    #: Σ, validated.
    matrix: Matrix
    nonnegative: bool
    #: The name of the transformation that has written the block out as rows, if any.
    formulation: str | None

    @property
    def max_selected(self) -> int:
        """The most that k allows now, checked, and no more than the number of features."""
        return min(most_of(self.k, f"{self.name}.k"), self.matrix.size)

    @property
    def guard(self) -> Any:
        """The row that stock solvers refuse, or None if it was renamed. It once had this name."""
        row = self.component(GUARD_ROW)
        return self.component("guard") if row is None else row

    def set_matrix(
        self, *, sigma: Any = None, data: Any = None, standardize: bool = False, weights: Any = None
    ) -> None:
        """Replace Σ by one on the same features. The options are those of the constructor.

        The bounds that the block gave `variance` are renewed, and any that you set are kept.
        """
        labels = self.matrix.labels
        matrix = _read_matrix(sigma, data, standardize, None, weights, self.features)
        if matrix.size != len(labels):
            raise ValueError(f"{self.name} has {len(labels)} features, not {matrix.size}")
        matrix = matrix.on_labels(labels)
        if user := _user_of_old_matrix(self):
            raise IncompatibleModelError(
                f"the matrix of {self.name} cannot be replaced, because {user} may have copied "
                "numbers from the old one. Call set_matrix first, as on a clone kept from before."
            )
        old_bounds = variance_bounds(self.matrix)
        self.__dict__["matrix"] = matrix
        ends = zip(self.variance.bounds, old_bounds, variance_bounds(matrix), strict=True)
        for set_end, (end, old, new) in zip(
            (self.variance.setlb, self.variance.setub), ends, strict=True
        ):
            if end is None or math.isclose(end, old, rel_tol=1e-12):
                set_end(new)
        self.guard.set_value(self._guard_row())

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse_option(self, name, value, "matrix" in self.__dict__ and name in _REMEDIES)
        super().__setattr__(name, value)

    def _guard_row(self) -> Any:
        variables = [self.variance, *self.selected.values(), *self.loading.values()]
        is_variable = isinstance(self.k, NumericValue) and self.k.is_variable_type()
        return guard_row(self.guard_argument, variables + [self.k] * is_variable, _zero)

    def _build(self, matrix: Matrix, k: Any, nonnegative: bool) -> None:
        is_flat = not any(isinstance(label, tuple) for label in matrix.labels)
        self.features = pyo.Set(initialize=list(matrix.labels), dimen=1 if is_flat else None)
        if len(self.features) < matrix.size:
            raise ValueError("two labels become one when Pyomo flattens their nested tuples")
        self.__dict__.update(matrix=matrix, nonnegative=nonnegative, formulation=None)
        if isinstance(k, NumericValue) and not (k.is_fixed() or k.is_variable_type()):
            raise TypeError(f"k must be a number, a parameter or one integer variable, not {k}")
        if isinstance(k, NumericValue) and not k.is_constant():
            # An alias, so that the block follows the user's component without adopting it.
            self.__dict__["k"] = k
        else:
            k = read_cardinality(pyo.value(k) if isinstance(k, NumericValue) else k)
            self.k = pyo.Param(initialize=k, mutable=True, within=pyo.Any, validate=_validate_k)
        self.selected = pyo.Var(self.features, domain=pyo.Binary)
        self.loading = pyo.Var(self.features, bounds=(0 if nonnegative else -1, 1))
        self.variance = pyo.Var(bounds=variance_bounds(matrix))
        self.guard_argument = _NeverFixedVar(initialize=0, bounds=(0, 1))
        self.add_component(GUARD_ROW, pyo.Constraint(expr=self._guard_row()))


class SparsePCABlock(pyo.Block):
    """A sparse principal component inside a Pyomo model.

    ``loading`` is a unit vector, ``loading[i]`` is 0 unless ``selected[i]`` is 1, between 1
    and ``k`` features are selected, and ``variance`` equals ``loading' Σ loading``.

    On an indexed block, each option may be a dict keyed by index. Each may also be a rule,
    which is called with the parent block and the index.

    Parameters
    ----------
    *indexes
        Index sets, as for ``pyomo.environ.Block``.
    sigma : array or DataFrame of shape (p, p), or a Param or dict indexed by pairs
        Σ, any finite symmetric matrix. A Param is read once, when the block is built.
    data : array, sparse array or DataFrame of shape (n, p)
        Observations, in place of `sigma`. Σ is their covariance.
    k : int, Param or Var
        The most features that may be selected. It can be changed between solves. A variable
        must be integer, and have an upper bound.
    standardize : bool
        Use correlations in place of covariances.
    nonnegative : bool
        Allow no negative loading.
    features : sequence
        Labels for the columns of an array.
    weights : array of shape (n,)
        How many times each observation counts.
    rule : callable
        Adds components of your own to the finished block.

    Attributes
    ----------
    features : Set
        A DataFrame's column labels, or else 0 to p - 1.
    selected, loading : Var
        Indexed by `features`.
    variance : Var
        In the units of Σ, with bounds that hold for every k.
    k : Param, or what you passed
    """

    _ComponentDataClass = SparsePCABlockData

    def __new__(cls, *indexes: Any, **options: Any) -> Any:
        if cls is SparsePCABlock:
            is_scalar = not indexes or (len(indexes) == 1 and indexes[0] is UnindexedComponent_set)
            return object.__new__(ScalarSparsePCABlock if is_scalar else IndexedSparsePCABlock)
        return object.__new__(cls)

    def __init__(
        self,
        *indexes: Any,
        sigma: Any = None,
        data: Any = None,
        k: Any,
        standardize: Any = False,
        nonnegative: Any = False,
        features: Any = None,
        weights: Any = None,
        rule: Any = None,
        **block_options: Any,
    ) -> None:
        refuse_unknown(block_options, _KEYWORDS, "SparsePCABlock")
        pyo.Block.__init__(self, *indexes, rule=_build_block, **block_options)
        options = dict(
            zip(_MATRIX_OPTIONS, (sigma, data, standardize, features, weights), strict=True)
        )
        # Read at once where possible: indices then share one copy, and later changes to the
        # user's array do not reach the block.
        if not any(map(self._is_deferred, options, options.values())):
            options = {"matrix": _read_matrix(**options)}
        if not self._is_deferred("k", k):
            read_cardinality(k)
        self._options = {**options, "k": k, "nonnegative": nonnegative}
        self._user_rule = Initializer(rule)

    def __setattr__(self, name: str, value: Any) -> None:
        is_option = self.__dict__.get("_options") and name in (*_REMEDIES, "k")
        _refuse_option(self, name, value, bool(is_option and self.is_indexed()))
        super().__setattr__(name, value)

    def construct(self, data: Any = None) -> None:
        """Build the block, and take it off its model again if its input is refused."""
        try:
            super().construct(data)
        except Exception:
            if self.parent_block() is not None:
                self.parent_block().del_component(self)
            raise

    def _is_deferred(self, name: str, option: Any) -> bool:
        return (
            callable(option)
            or isinstance(option, IndexedComponent)
            or self._is_per_index(name, option)
        )

    def _is_per_index(self, name: str, option: Any) -> bool:
        if not self.is_indexed() or (name == "sigma" and is_indexed_by_pairs(option)):
            return False
        if isinstance(option, IndexedComponent):
            return bool(option.is_indexed())
        is_series = hasattr(option, "iloc") and option.ndim == 1 and name not in _MATRIX_OPTIONS[3:]
        return is_series or (isinstance(option, Mapping) and not hasattr(option, "toarray"))

    def _option(self, name: str, index: Any) -> Any:
        option: Any = self._options.get(name)
        if self._is_per_index(name, option):
            try:
                return option[index]
            except KeyError:
                raise ValueError(f"{name} has no entry for the index {index!r}") from None
        if callable(option) and not isinstance(option, NumericValue | IndexedComponent):
            return Initializer(option)(self.parent_block(), index)
        return option

    def _matrix(self, index: Any) -> Matrix:
        if "matrix" in self._options:
            matrix: Matrix = self._options["matrix"]
            return matrix
        return _read_matrix(**{name: self._option(name, index) for name in _MATRIX_OPTIONS})


class ScalarSparsePCABlock(SparsePCABlockData, SparsePCABlock):
    """A SparsePCABlock without an index."""

    def __init__(self, *indexes: Any, **options: Any) -> None:
        BlockData.__init__(self, component=self)
        SparsePCABlock.__init__(self, *indexes, **options)
        self._data[None] = self
        self._index = None

    display = pyo.Block.display


class IndexedSparsePCABlock(SparsePCABlock):
    """One SparsePCABlock for each index."""


def find_blocks(model: BlockData) -> list[SparsePCABlockData]:
    """Return the active sparse PCA blocks in `model`, itself included, transformed or not.

    An untransformed block inside a GDP disjunct is refused, before and after a GDP
    transformation: relaxing the disjunct's rows does not relax the block.
    """
    for disjunct in _disjuncts(model):
        for block in _blocks_in(disjunct):
            if block.formulation is None:
                raise IncompatibleModelError(
                    f"the block {block.name} is inside the disjunct {disjunct.name}, where it "
                    "cannot be switched off. Declare the block outside the disjunction, and put "
                    "only the rows that use its variables in the disjunct."
                )
    blocks = model.block_data_objects(active=True)
    return [block for block in blocks if isinstance(block, SparsePCABlockData)]


def _blocks_in(root: BlockData) -> Iterator[SparsePCABlockData]:
    # By hand, because Pyomo does not enter a disjunct that a transformation has deactivated.
    for child in root.component_data_objects(pyo.Block, descend_into=False):
        if child.active:
            if isinstance(child, SparsePCABlockData):
                yield child
            yield from _blocks_in(child)


def _disjuncts(root: BlockData) -> Iterator[BlockData]:
    """Yield the disjuncts that take part in a model, as they are or as transformed rows."""
    for child in root.component_data_objects((pyo.Block, Disjunct), descend_into=False):
        is_disjunct = child.ctype is Disjunct
        if child.active or (is_disjunct and child.transformation_block is not None):
            if is_disjunct:
                yield child
            yield from _disjuncts(child)


class SparsePCABlock_needs_the_solver_spca_oa_or_an_spca_transformation(ScalarVar):
    """A variable that `fix_all_vars` cannot fix. Writers would evaluate a fixed guard away.

    SCIP's interfaces quote the name of its class when they refuse a block.
    """

    @property
    def fixed(self) -> bool:
        return False

    @fixed.setter
    def fixed(self, _: bool) -> None:
        pass


#: Stored models name it so.
_NeverFixedVar = SparsePCABlock_needs_the_solver_spca_oa_or_an_spca_transformation


def _build_block(block: SparsePCABlockData, *_: Any) -> None:
    component, index = block.parent_component(), block.index()
    with _naming(block):
        nonnegative = _read_flag(component._option("nonnegative", index), "nonnegative")
        block._build(component._matrix(index), component._option("k", index), nonnegative)
    if component._user_rule is not None:
        component._user_rule(block, index)


@contextmanager
def _naming(block: BlockData) -> Iterator[None]:
    """Put the block's name in front of a complaint about its input."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{block.name}: {error}",)
        raise


def _read_matrix(
    sigma: Any, data: Any, standardize: Any, features: Any, weights: Any, order: Any = None
) -> Matrix:
    features = list(features) if isinstance(features, IndexedComponent) else features
    if isinstance(sigma, IndexedComponent):
        features = features or order or _features_of(sigma)
        sigma = {pair: pyo.value(entry) for pair, entry in sigma.items()}
    if isinstance(data, IndexedComponent):
        raise TypeError("data must be an array or a DataFrame. Give a rule that returns one.")
    standardize = _read_flag(standardize, "standardize")
    return read_matrix(
        sigma=sigma, data=data, standardize=standardize, features=features, weights=weights
    )


def _features_of(parameter: Any) -> list[Any] | None:
    """Return the set that a Param is indexed by twice, which fixes the features' order."""
    sets = list(parameter.index_set().subsets())
    return list(sets[0]) if len(sets) == 2 and sets[0].isfinite() else None


def most_of(k: Any, name: str) -> int:
    """Return the value of k, or its upper bound if it is a variable."""
    if not isinstance(k, NumericValue) or k.is_fixed():
        return read_cardinality(pyo.value(k), name)
    if not (k.is_variable_type() and k.is_integer() and k.has_ub()):
        raise IncompatibleModelError(
            f"{name} is {k}, which must be an integer variable with an upper bound"
        )
    return max(math.floor(k.ub + INPUT_INTEGRALITY), 1)


def variance_bounds(matrix: Matrix) -> tuple[float, float]:
    """Return the bounds that a block gives its variance."""
    least, most = matrix.variance_range
    margin = _BOUND_MARGIN * (max(abs(least), abs(most)) or 1.0)
    return least - margin, most + margin


def _refuse_option(block: Any, name: str, value: Any, is_option: bool) -> None:
    # A variable or a row of the user's may have any free name.
    if is_option and not (isinstance(value, IndexedComponent) and value.ctype is not pyo.Param):
        remedy = _REMEDIES.get(name, "assign to k") + (
            " for each index" if block.is_indexed() else ""
        )
        raise AttributeError(f"{name} cannot be assigned on the built block {block.name}: {remedy}")


def _user_of_old_matrix(block: SparsePCABlockData) -> str | None:
    """Name a transformation or component that may hold Σ, or the variance's bounds, as numbers."""
    if block.formulation is not None:
        return block.formulation
    if is_substituted(block):
        return "a transformation that rewrote its variables"
    containers, model = (pyo.Block, Disjunct), block.model()
    for row in model.component_data_objects(pyo.Constraint, descend_into=containers):
        parents = list(lineage(row.parent_block()))
        copier = next((p for p in parents if _copies_bounds(p)), None)
        if copier is not None and any(v is block.variance for v in identify_variables(row.expr)):
            return str(copier.name)
    ours = set(variance_bounds(block.matrix))
    variances = {
        id(b.component("variance"))
        for b in model.block_data_objects()
        if isinstance(b, SparsePCABlockData)
    }
    for variable in model.component_data_objects(pyo.Var, descend_into=containers):
        if id(variable) not in variances and not ours.isdisjoint(variable.bounds):
            return f"the bounds of {variable.name}"
    return None


def _copies_bounds(block: BlockData) -> bool:
    """Pyomo's transformations start their blocks' names with an underscore."""
    is_transformed = block.ctype is Disjunct and block.transformation_block is not None
    is_piecewise = isinstance(block.parent_component(), pyo.Piecewise)
    return is_transformed or is_piecewise or block.local_name.startswith("_")


def lineage(block: Any) -> Iterator[Any]:
    """Yield a block and the blocks around it."""
    while block is not None:
        yield block
        block = block.parent_block()


def _read_flag(flag: Any, name: str) -> bool:
    flag = pyo.value(flag) if isinstance(flag, NumericValue) else flag
    return read_flag(flag, name)


def _validate_k(block: BlockData, k: Any, *_: Any) -> bool:
    read_cardinality(k, f"{block.name}.k")
    return True


def _zero(_: float) -> float:
    return 0.0
