"""The Pyomo block that holds one sparse principal component."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.block import BlockData
from pyomo.core.base.indexed_component import IndexedComponent, UnindexedComponent_set
from pyomo.core.base.initializer import Initializer
from pyomo.core.base.var import ScalarVar
from pyomo.core.expr.numeric_expr import NumericValue, UnaryFunctionExpression
from pyomo.gdp import Disjunct

from pyomo_spca.core.common.options import read_cardinality, read_flag
from pyomo_spca.core.inputs import read_matrix
from pyomo_spca.core.matrix import Matrix

#: Stock solvers quote this name when they refuse a block, so it carries the remedy.
GUARD_FUNCTION = "SparsePCABlock_needs_the_solver_spca_oa_or_an_spca_transformation"

_MATRIX_OPTIONS = ("sigma", "data", "standardize")


class SparsePCABlockData(BlockData):
    """One sparse principal component. See :class:`SparsePCABlock`."""

    #: Σ, validated.
    matrix: Matrix
    nonnegative: bool
    #: The name of the transformation that has written the block out as rows, if any.
    formulation: str | None

    @property
    def max_selected(self) -> int:
        """The current value of k, checked, and no more than the number of features."""
        return min(read_cardinality(pyo.value(self.k), f"{self.name}.k"), self.matrix.size)

    def require_free_loading(self) -> None:
        """Refuse fixed or bounded loadings, on behalf of a method that does not see them."""
        least = 0 if self.nonnegative else -1
        for entry in self.loading.values():
            lower, upper = entry.bounds
            if entry.fixed:
                raise loading_error(f"{entry.name} is fixed")
            if (lower is not None and lower > least) or (upper is not None and upper < 1):
                raise loading_error(f"the bounds of {entry.name} are tightened")
            if not entry.is_continuous():
                raise loading_error(f"{entry.name} is not continuous")

    def _build(self, matrix: Matrix, k: Any, nonnegative: bool) -> None:
        self.matrix = matrix
        self.nonnegative = nonnegative
        self.formulation = None
        is_flat = not any(isinstance(label, tuple) for label in matrix.labels)
        self.features = pyo.Set(initialize=list(matrix.labels), dimen=1 if is_flat else None)
        if len(self.features) < matrix.size:
            raise ValueError("two labels become one when Pyomo flattens their nested tuples")
        if isinstance(k, NumericValue) and k.is_potentially_variable() and not k.is_fixed():
            raise TypeError(f"k must be a number or a parameter, but {k} is variable")
        if isinstance(k, NumericValue) and not k.is_constant():
            # An alias, so that the block follows the user's parameter without adopting it.
            self.__dict__["k"] = k
        else:
            k = read_cardinality(pyo.value(k) if isinstance(k, NumericValue) else k)
            self.k = pyo.Param(initialize=k, mutable=True, within=pyo.Any, validate=_validate_k)
        self.selected = pyo.Var(self.features, domain=pyo.Binary)
        self.loading = pyo.Var(self.features, bounds=(0 if nonnegative else -1, 1))
        self.variance = pyo.Var()
        # Several solver interfaces skip components that they do not know, but none skips a
        # function that it does not know. The guard holds at every point.
        self.guard_argument = _NeverFixedVar(initialize=0)
        self.guard = pyo.Constraint(
            expr=UnaryFunctionExpression((self.guard_argument,), GUARD_FUNCTION, _zero) == 0
        )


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
    sigma : array or DataFrame of shape (p, p)
        Σ, any finite symmetric matrix.
    data : array, sparse array or DataFrame of shape (n, p)
        Observations, in place of `sigma`. Σ is their covariance.
    k : int or Param
        The most features that may be selected. It can be changed between solves.
    standardize : bool
        Use correlations in place of covariances.
    nonnegative : bool
        Allow no negative loading.
    rule : callable
        Adds components of your own to the finished block.

    Attributes
    ----------
    features : Set
        A DataFrame's column labels, or else 0 to p - 1.
    selected, loading : Var
        Indexed by `features`.
    variance : Var
        In the units of Σ.
    k : Param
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
        rule: Any = None,
        **block_options: Any,
    ) -> None:
        pyo.Block.__init__(self, *indexes, rule=_build_block, **block_options)
        options = {"sigma": sigma, "data": data, "standardize": standardize}
        # Read at once where possible: indices then share one copy, and later changes to the
        # user's array do not reach the block.
        if not any(self._is_deferred(option) for option in options.values()):
            options = {"matrix": _read_matrix(**options)}
        if not self._is_deferred(k):
            read_cardinality(k)
        self._options = {**options, "k": k, "nonnegative": nonnegative}
        self._user_rule = Initializer(rule)

    def construct(self, data: Any = None) -> None:
        """Build the block, and take it off its model again if its input is refused."""
        try:
            super().construct(data)
        except Exception:
            if self.parent_block() is not None:
                self.parent_block().del_component(self)
            raise

    def _is_deferred(self, option: Any) -> bool:
        return callable(option) or self._is_per_index(option)

    def _is_per_index(self, option: Any) -> bool:
        if isinstance(option, IndexedComponent):
            return bool(option.is_indexed() and self.is_indexed())
        is_series = hasattr(option, "iloc") and option.ndim == 1
        return self.is_indexed() and (isinstance(option, Mapping) or is_series)

    def _option(self, name: str, index: Any) -> Any:
        option = self._options[name]
        if self._is_per_index(option):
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


def loading_error(cause: str) -> Exception:
    """Return the error for a model that restricts loadings where they cannot be seen."""
    return IncompatibleModelError(
        f"{cause}, but this method does not see loadings. Apply the transformation spca.miqcp "
        "and use a global solver such as SCIP or Gurobi. For signs alone, nonnegative=True "
        "on the block may be enough."
    )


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


class _NeverFixedVar(ScalarVar):
    """A variable that `fix_all_vars` cannot fix. Writers would evaluate a fixed guard away."""

    @property
    def fixed(self) -> bool:
        return False

    @fixed.setter
    def fixed(self, _: bool) -> None:
        pass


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


def _read_matrix(sigma: Any, data: Any, standardize: Any) -> Matrix:
    sigma, data = _as_table(sigma), _as_table(data)
    return read_matrix(sigma=sigma, data=data, standardize=_read_flag(standardize, "standardize"))


def _as_table(table: Any) -> Any:
    if isinstance(table, Mapping | IndexedComponent) and not hasattr(table, "toarray"):
        raise TypeError(
            f"sigma and data must be arrays or DataFrames, not {type(table).__name__}. To read "
            "a Param or a dict of entries, give a rule that returns the table."
        )
    return table


def _read_flag(flag: Any, name: str) -> bool:
    flag = pyo.value(flag) if isinstance(flag, NumericValue) else flag
    return read_flag(flag, name)


def _validate_k(block: BlockData, k: Any, *_: Any) -> bool:
    read_cardinality(k, f"{block.name}.k")
    return True


def _zero(_: float) -> float:
    return 0.0
