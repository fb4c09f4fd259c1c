"""Read the options that the functions, the block and the solver plugins have in common."""

from __future__ import annotations

import difflib
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from pyomo_spca.core.common.certificate import Tolerance
from pyomo_spca.core.common.clock import Clock

Function = TypeVar("Function", bound=Callable[..., Any])

DEFAULT_REL_GAP = 1e-4
#: What other tools call our options.
_OTHER_NAMES = {
    **dict.fromkeys(("alpha", "n_nonzero", "support_size", "sparsity", "cardinality"), "k"),
    **{"X": "data", "cov": "sigma", "scale": "standardize", "verbose": "tee", "tol": "rel_gap"},
    **{"sample_weight": "weights", "random_state": "seed", "mip_gap": "rel_gap"},
}


@dataclass(frozen=True)
class Settings:
    """How to solve, as `sparse_pca` documents it."""

    clock: Clock
    rel_gap: float = DEFAULT_REL_GAP
    abs_gap: float = 0.0
    threads: int = 1
    n_jobs: int | None = None
    #: Writes one line of the log. None keeps no log.
    write: Callable[[str], None] | None = None
    #: The notices that this call has given, which it gives only once.
    notices: set[str] = field(default_factory=set)

    @classmethod
    def read(
        cls,
        time_limit: Any = None,
        rel_gap: Any = None,
        abs_gap: Any = None,
        threads: Any = None,
        n_jobs: Any = None,
        tee: Any = False,
    ) -> Settings:
        """Check what a user gave, and start the clock. As in Pyomo, 0 threads is the default."""
        if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
            raise TypeError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}")
        return cls(
            Clock(_read_limit(time_limit, "time_limit", math.inf)),
            _read_limit(rel_gap, "rel_gap", DEFAULT_REL_GAP),
            _read_limit(abs_gap, "abs_gap", 0.0),
            read_cardinality(threads or 1, "threads"),
            None if n_jobs is None else int(n_jobs),
            partial(print, flush=True) if read_flag(tee, "tee") else None,
        )

    def tolerance(self, least_gap: float) -> Tolerance:
        """Return the gaps, for an objective in which less than `least_gap` is rounding."""
        return Tolerance(self.rel_gap, max(self.abs_gap, least_gap))


def read_cardinality(k: Any, name: str = "k") -> int:
    """Return k as an int, if it is a whole number of at least 1."""
    if isinstance(k, np.ndarray) and k.size == 1:
        k = k.item()
    if isinstance(k, bool) or not isinstance(k, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {k!r}")
    if not float(k).is_integer():
        raise ValueError(f"{name} must be a whole number, not {k!r}")
    if k < 1:
        raise ValueError(f"{name} must be at least 1, not {k!r}")
    return int(float(k))


def read_flag(flag: Any, name: str) -> bool:
    """Return a flag as a bool. Text such as "no" would otherwise count as true."""
    if not isinstance(flag, int | np.integer | np.bool_) or flag not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {flag!r}")
    return bool(flag)


def _read_limit(limit: object, name: str, default: float) -> float:
    if limit is None:
        return default
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
        raise TypeError(f"{name} must be a number, not {limit!r}")
    if not float(limit) >= 0:
        raise ValueError(f"{name} must be zero or more, not {limit!r}")
    return float(limit)


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    """Refuse an option that is not known, and name the one that was probably meant."""
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(_OTHER_NAMES.get(name, name), known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"It takes {', '.join(sorted(known))}."
            raise TypeError(f"{owner} has no option {name}. {hint}")


def with_named_options(function: Function) -> Function:
    """Have a function of keywords say which option a misspelt one should be."""
    known = set(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*positional: Any, **options: Any) -> Any:
        if positional:
            raise TypeError(f"{function.__name__} takes keywords only: write data= or sigma=")
        refuse_unknown(options, known, function.__name__)
        return function(**options)

    return cast(Function, checked)
