"""Pictures of results. They need the extra ``pyomo_spca[plots]``.

Each function draws on the axes given, or on a new figure, and returns the axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.result import SparseComponentsResult, SparsePCAResult, selected_positions

#: Without these, matplotlib reads the text between two dollar signs as mathematics.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_INCHES_PER_BAR = 0.22
_MAX_INCHES = 40.0
_VALUE_STYLE: dict[str, Any] = {"color": "C0", "marker": "o", "markersize": 4}
_BOUND_STYLE: dict[str, Any] = {"color": "C1", "linestyle": "--"}


def plot_loadings(result: Any, ax: Axes | None = None) -> Axes:
    """Draw the loadings of the selected features as bars, in one colour for each component.

    `result` comes from :func:`~pyomo_spca.sparse_pca` or :func:`~pyomo_spca.sparse_components`,
    or is a fitted :class:`~pyomo_spca.estimator.OptimalSparsePCA`.
    """
    result = getattr(result, "result_", result)
    if isinstance(result, SparsePCAResult):
        components, ratios = [result], [result.variance_ratio]
    elif isinstance(result, SparseComponentsResult):
        components, ratios = list(result), list(result.adjusted_ratios)
    else:
        raise TypeError(
            "plot_loadings takes a result of sparse_pca or sparse_components, or a fitted "
            f"estimator, not this {type(result).__name__}"
        )
    order = selected_positions(components)
    loadings = np.array([component.loadings[order] for component in components])
    # Components that share a feature divide its row between them.
    drawn = loadings != 0
    thickness = 0.8 / np.maximum(drawn.sum(axis=0), 1)
    centres = np.arange(len(order)) - 0.4 + thickness * (drawn.cumsum(axis=0) - 0.5)
    ax = ax or _new_axes(min(1.4 + _INCHES_PER_BAR * max(len(order), 4), _MAX_INCHES))
    for j, (bars, ratio) in enumerate(zip(drawn, ratios, strict=True)):
        name = f"PC{j + 1}" + ("" if np.isnan(ratio) else f" ({ratio:.1%})")
        ax.barh(centres[j, bars], loadings[j, bars], thickness[bars], label=name)
    labels = [str(components[0].features[i]) for i in order]
    ax.set_yticks(range(len(order)), labels, **_PLAIN_TEXT)
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.grid(axis="y", alpha=0.25)
    ax.set(xlabel="loading", axisbelow=True)
    ax.legend(title="variance explained", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_path(path: Sequence[SparsePCAResult], ax: Axes | None = None) -> Axes:
    """Draw variance against k, with its bound, from :func:`~pyomo_spca.sparse_pca_path`.

    A hollow marker stands for a k that is not proven optimal.
    """
    if not (isinstance(path, Sequence) and path and isinstance(path[0], SparsePCAResult)):
        raise TypeError(f"plot_path takes what sparse_pca_path returns, not {path!r:.60}")
    k, variance, bound = np.array([(r.k, r.variance, r.bound) for r in path]).T
    is_open = np.array([result.status != "optimal" for result in path])
    ax = ax or _new_axes()
    ax.plot(k, variance, label="variance", **_VALUE_STYLE)
    ax.plot(k, bound, label="bound", **_BOUND_STYLE)
    ax.fill_between(k, variance, bound, color="C1", alpha=0.15, linewidth=0)
    if is_open.any():
        hollow = {**_VALUE_STYLE, "linestyle": "none", "markerfacecolor": "white"}
        ax.plot(k[is_open], variance[is_open], label="not proven optimal", **hollow)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set(xlabel="k, the number of features", ylabel="variance")
    ax.legend(frameon=False)
    return ax


def plot_convergence(result: Any, ax: Axes | None = None) -> Axes:
    """Draw the best value found and the bound against time.

    `result` is a :class:`~pyomo_spca.SparsePCAResult`, or what the solver ``spca.oa`` returns.
    """
    seconds, value, bound = _read_history(result).T
    ax = ax or _new_axes()
    # Markers show the moments of change, and a solve that has only one.
    ax.step(seconds, value, where="post", label="best found", **_VALUE_STYLE)
    ax.step(seconds, bound, where="post", label="bound", marker=".", **_BOUND_STYLE)
    ax.fill_between(seconds, value, bound, step="post", color="C1", alpha=0.15, linewidth=0)
    if seconds[-1] > 30 * seconds[0] > 0:
        ax.set_xscale("log")
    ax.ticklabel_format(axis="y", useOffset=False)
    quantity = "variance" if isinstance(result, SparsePCAResult) else "objective"
    ax.set(xlabel="seconds", ylabel=quantity)
    ax.legend(frameon=False)
    return ax


def _read_history(result: Any) -> Floats:
    """Return rows of seconds, value and bound, with NaN for those not yet known."""
    history = getattr(getattr(result, "extra_info", result), "history", None)
    if history is None:
        raise TypeError(
            "plot_convergence takes a result of sparse_pca, one component of sparse_components "
            f"or the results of spca.oa, but this {type(result).__name__} has no history"
        )
    rows = np.array(history, float).reshape(-1, 3)
    if not np.isfinite(rows[:, 1:]).any():
        raise ValueError("the solve found neither a value nor a bound, so there is nothing to draw")
    return np.where(np.isfinite(rows), rows, np.nan)


def _new_axes(height: float = 3.6) -> Axes:
    ax = plt.subplots(figsize=(6.8, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
