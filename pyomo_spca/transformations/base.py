"""What the transformations share: finding blocks, refusing what they cannot do, and reversal."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyomo.environ as pyo
from pyomo.common.config import ConfigDict, ConfigValue
from pyomo.common.gc_manager import PauseGC
from pyomo.contrib.solver.common.util import IncompatibleModelError
from pyomo.core.base.transformation import ReverseTransformationToken, Transformation
from pyomo.core.expr.visitor import identify_variables
from pyomo.core.util import target_list
from pyomo.gdp import Disjunct

from pyomo_spca.block import SparsePCABlockData, find_blocks, lineage
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.memory import require_memory
from pyomo_spca.guard import is_substituted, loading_error, loading_restriction
from pyomo_spca.transformations.psd_cone import PSDCone
from pyomo_spca.transformations.rank_one import rank_one_candidates

_CONTAINERS = (pyo.Block, Disjunct)


@dataclass
class Record:
    """How a block was transformed. It is kept on the sub-block that holds the new rows."""

    options: dict[str, Any]
    #: The rows that the transformation wrote, by local name.
    rows: list[str] = field(default_factory=list)
    #: The `selected` variables that it relaxed, each with its former domain.
    domains: list[tuple[Any, Any]] = field(default_factory=list)
    #: The expression of each of its rows, which any edit replaces. Version 0.1 kept none.
    expressions: list[Any] | None = None


def formulation_of(block: SparsePCABlockData) -> Any:
    """Return the sub-block that holds a transformed block's rows."""
    return block.component(_local_name(str(block.formulation)))


def formulation_type(block: SparsePCABlockData) -> type[Formulation] | None:
    """Return the class that transformed a block, which declares what the formulation can do."""
    if block.formulation is None:
        return None
    if block.formulation not in pyo.TransformationFactory:
        raise IncompatibleModelError(
            f"{block.name} was transformed by {block.formulation}: import the module of that class"
        )
    formulation: type[Formulation] = pyo.TransformationFactory.get_class(block.formulation)
    return formulation


def is_untouched(block: SparsePCABlockData) -> bool:
    """Say whether all the rows that a formulation wrote are active, and as it wrote them."""
    rows = formulation_of(block)
    if rows is None or not rows.active or (written := rows.record.expressions) is None:
        return False
    now = _active_expressions(rows)
    return len(now) == len(written) and all(map(operator.is_, now, written))


def _active_expressions(rows: Any) -> list[Any]:
    components = filter(is_written, rows.component_objects(pyo.Constraint, descend_into=False))
    return [row.expr for component in components for row in component.values() if row.active]


def is_cone_of_formulation(row: Any) -> bool:
    """Say whether a row is a PSDCone, or one of a lifted formulation, whose rows are convex."""
    owner = row.parent_block().parent_block()
    formulation = is_written(row.parent_component()) and formulation_type(owner)
    return isinstance(row, PSDCone) or bool(formulation and formulation.LIFTS)


def _is_guard(component: Any) -> bool:
    owner = component.parent_block()
    return isinstance(owner, SparsePCABlockData) and component is owner.guard


def is_written(component: Any) -> bool:
    """Say whether a formulation wrote a component of rows."""
    record = getattr(component.parent_block(), "record", None)
    return isinstance(record, Record) and component.local_name in record.rows


class Formulation(Transformation):
    """A transformation that writes each targeted block out in a sub-block named after it.

    A subclass sets `NAME`, which registers it with Pyomo, and writes `build`. The rows
    1 <= Σ selected <= k, the options `targets` and `reverse`, and the checks are inherited.
    """

    CONFIG = ConfigDict()
    CONFIG.declare(
        "targets",
        ConfigValue(
            domain=target_list,
            description="Sparse PCA blocks, or blocks that contain them. The default is all.",
        ),
    )
    CONFIG.declare(
        "reverse",
        ConfigValue(description="The token that `apply_to` returned, to undo that call."),
    )

    #: The registered name.
    NAME: ClassVar[str]
    #: Memory for each pair of features, with room for a solver's writer to copy the rows.
    BYTES_PER_PAIR: ClassVar[int] = 0
    #: Whether `build` makes a `Lifting`. Its rows may then be cones.
    LIFTS: ClassVar[bool] = False
    #: Whether its rows define `loading`. If not, a model that restricts a loading is refused.
    DEFINES_LOADINGS: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "NAME" not in vars(cls):
            return
        # A class that is declared again, as in a notebook, may replace its former self.
        former = (
            pyo.TransformationFactory.get_class(cls.NAME)
            if cls.NAME in pyo.TransformationFactory
            else cls
        )
        if former.__module__ != cls.__module__:
            raise ValueError(f"the name {cls.NAME} is taken by a class in {former.__module__}")
        summary = (cls.__doc__ or "A formulation of sparse PCA blocks.").strip().splitlines()[0]
        pyo.TransformationFactory.register(cls.NAME, doc=summary)(cls)

    @classmethod
    def is_exact(cls, block: SparsePCABlockData) -> bool:
        """Say whether the formulation, as it was applied to a block, is no relaxation."""
        return False

    @classmethod
    def equals_block(cls, block: SparsePCABlockData) -> bool:
        """Say whether the rows now mean just the block, with `lifted` a mixture of its xx'.

        spca.oa then leaves them unread, and uses all that it has for untransformed blocks.
        """
        return False

    @classmethod
    def recovered_from(cls, block: SparsePCABlockData) -> Iterable[Any]:
        """Return the variables that need values, even if no row holds them."""
        return formulation_of(block).entry.values() if cls.LIFTS else ()

    @classmethod
    def recover(cls, block: SparsePCABlockData, solved: Any) -> Iterator[tuple[Floats, Any]]:
        """Yield loadings that may stand for a lifted solution, each with the values it implies."""
        return rank_one_candidates(block, solved)

    def build(self, block: SparsePCABlockData, rows: Any, options: dict[str, Any]) -> None:
        """Add the formulation of `block` to its new sub-block `rows`."""
        raise NotImplementedError

    def check(self, block: SparsePCABlockData, options: dict[str, Any]) -> None:
        """Refuse a block that this formulation cannot honour."""

    def _apply_to(self, model: Any, **keywords: Any) -> ReverseTransformationToken | None:
        if "NAME" not in vars(type(self)):
            raise TypeError(f"the formulation {type(self).__name__} needs a NAME of its own")
        config = self.CONFIG(keywords.pop("options", {}))
        config.set_value(keywords)
        if config.reverse is not None:
            self._reverse(model, config.reverse, config.targets)
            return None
        options = {name: config[name] for name in config if name not in Formulation.CONFIG}
        blocks = self._pending(_targeted_blocks(model, config.targets), options, config.targets)
        self._check_all(blocks, options)
        try:
            with PauseGC():
                for block in blocks:
                    self._transform(block, options)
        except BaseException:
            for block in blocks:
                self._restore(block)
            raise
        return ReverseTransformationToken(type(self), model, None, {"blocks": blocks})

    def _pending(
        self, blocks: list[SparsePCABlockData], options: dict[str, Any], targets: Any
    ) -> list[SparsePCABlockData]:
        """Leave out transformed blocks, unless that would quietly ignore the request."""
        pending = [block for block in blocks if block.formulation is None]
        for block in blocks if targets is not None or not pending else ():
            if block.formulation is not None and (
                block.formulation != self.NAME or formulation_of(block).record.options != options
            ):
                raise IncompatibleModelError(
                    f"{block.name} is already transformed in another way, by {block.formulation}. "
                    "Undo that with reverse=, or start from a copy with create_using."
                )
        return pending

    def _check_all(self, blocks: list[SparsePCABlockData], options: dict[str, Any]) -> None:
        for block in blocks:
            _refuse_disjunct(block)
            _refuse_substituted(block, self.NAME)
            self.check(block, options)
            block.max_selected  # noqa: B018 (it raises if k is not a positive integer)
            for name in self._new_names():
                if hasattr(block, name):
                    raise IncompatibleModelError(
                        f"{self.NAME} needs the name {block.name}.{name}, which is taken"
                    )
        if not blocks:
            return
        pairs = sum(block.matrix.size * (block.matrix.size + 1) // 2 for block in blocks)
        require_memory(
            pairs * self.BYTES_PER_PAIR,
            f"{self.NAME} on {pairs:,} pairs of features",
            "The solvers spca.relax_round (with its defaults) and spca.oa work on arrays, and "
            "take the block untransformed.",
        )
        if not self.DEFINES_LOADINGS:
            for block in blocks:
                if cause := loading_restriction(block, block.loading.values()):
                    raise loading_error(cause)
            loadings = (entry for block in blocks for entry in block.loading.values())
            for row, variable in _uses(blocks[0].model(), loadings, active=True):
                raise loading_error(f"{row.name} uses {variable.name}")

    def _new_names(self) -> list[str]:
        return [_local_name(self.NAME), *(["lifted"] if self.LIFTS else [])]

    def _transform(self, block: SparsePCABlockData, options: dict[str, Any]) -> None:
        rows = pyo.Block()
        rows.record = Record(options)
        block.add_component(_local_name(self.NAME), rows)
        count = sum(block.selected.values())
        # Two rows, because not every writer takes a range whose limit is a parameter.
        rows.at_least_one = pyo.Constraint(expr=count >= 1)
        rows.at_most_k = pyo.Constraint(expr=count <= block.k)
        self.build(block, rows, options)
        if hasattr(rows, "lifted") != self.LIFTS:
            raise TypeError(
                f"{self.NAME} must set LIFTS = True if, and only if, it makes a Lifting"
            )
        if not self.DEFINES_LOADINGS:
            # Stale loadings would pass for part of the next solution.
            block.loading.set_values(dict.fromkeys(block.loading))
        rows.record.rows = list(rows.component_map(pyo.Constraint))
        rows.record.expressions = _active_expressions(rows)
        block.formulation = self.NAME
        block.guard.deactivate()

    def _reverse(self, model: Any, token: Any, targets: Any) -> None:
        if not isinstance(token, ReverseTransformationToken):
            raise TypeError(f"reverse must be the token that apply_to returned, not {token!r}")
        token.check_token_valid(type(self), model, targets)
        blocks = [b for b in token.reverse_dict["blocks"] if b.formulation == self.NAME]
        # A row left on deleted variables would restrict nothing.
        inside = {id(formulation_of(block)) for block in blocks}
        added = (
            v for block in blocks for v in formulation_of(block).component_data_objects(pyo.Var)
        )
        for row, variable in _uses(model.model(), added, active=None):
            if id(row.parent_block()) not in inside:
                raise IncompatibleModelError(
                    f"{row.name} uses {variable.name}, which reversing {self.NAME} would remove. "
                    "Delete it first."
                )
        for block in blocks:
            self._restore(block)

    def _restore(self, block: SparsePCABlockData) -> None:
        block.formulation = None
        block.guard.activate()
        rows = block.component(_local_name(self.NAME))
        for choice, domain in rows.record.domains if rows is not None else ():
            choice.domain = domain
            if choice.value not in (0, 1) and not choice.fixed:
                choice.value = None
        block.del_component(_local_name(self.NAME))
        if self.LIFTS or hasattr(rows, "lifted"):
            # Version 0.1 stored `lifted` as a component of the block itself.
            block.del_component("lifted")
            block.__dict__.pop("lifted", None)


def _local_name(name: str) -> str:
    return name.rpartition(".")[2]


def _targeted_blocks(model: Any, targets: Any) -> list[SparsePCABlockData]:
    if not model.parent_component().is_constructed():
        raise IncompatibleModelError("the model is abstract: transform model.create_instance()")
    roots = list(_members(model))
    found = {}
    for target in [model] if targets is None else targets:
        if getattr(target, "ctype", None) not in _CONTAINERS:
            raise TypeError(f"the target {target} is not a block")
        for member in _members(target):
            if not any(ancestor is root for ancestor in lineage(member) for root in roots):
                raise ValueError(f"the target {member.name} is not part of {model.name}")
            if member.active:
                found.update({id(block): block for block in find_blocks(member)})
    return list(found.values())


def _members(component: Any) -> Iterable[Any]:
    return component.values() if component.is_indexed() else [component]


def _refuse_substituted(block: SparsePCABlockData, name: str) -> None:
    if not is_substituted(block):
        return
    raise IncompatibleModelError(
        f"a transformation such as core.scale_model or contrib.aggregate_vars has replaced "
        f"variables of {block.name}. Apply {name} before it."
    )


def _refuse_disjunct(block: SparsePCABlockData) -> None:
    # Searching from the root finds a disjunct above the target, and raises.
    for ancestor in lineage(block):
        if ancestor.ctype is Disjunct:
            find_blocks(ancestor.parent_block() or ancestor)
            raise IncompatibleModelError(f"{block.name} is inside the disjunct {ancestor.name}")


def _uses(model: Any, variables: Iterable[Any], active: bool | None) -> Iterator[tuple[Any, Any]]:
    """Yield each of the user's rows and objectives that has one of `variables`, with it."""
    wanted = set(map(id, variables))
    kinds = (pyo.Constraint, pyo.Objective, pyo.SOSConstraint, pyo.LogicalConstraint)
    for component in model.component_objects(kinds, active=active, descend_into=_CONTAINERS):
        if is_written(component) or _is_guard(component):
            continue
        for row in component.values():
            if row.active or not active:
                is_set = component.ctype is pyo.SOSConstraint
                used = row.get_variables() if is_set else identify_variables(row.expr)
                yield from ((row, variable) for variable in used if id(variable) in wanted)
