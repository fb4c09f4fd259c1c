"""Pictures of results. They need the extra ``pyomo_spca[plots]``.

Each function draws on the axes given, or on a new figure, and returns the axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.result import SparseComponentsResult, SparsePCAResult, selected_positions
from pyomo_spca.selection import KChoice

#: Without these, matplotlib reads the text between two dollar signs as mathematics.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_INCHES_PER_BAR = 0.22
_MAX_INCHES = 40.0
_MAX_COLOURS, _MAX_BARS, _MAX_CELL_TEXT = 5, 40, 24
_VALUE_STYLE: dict[str, Any] = {"color": "C0", "marker": "o", "markersize": 4}
_BOUND_STYLE: dict[str, Any] = {"color": "C1", "linestyle": "--"}


def plot_loadings(result: Any, ax: Axes | None = None) -> Axes:
    """Draw the loadings of the selected features as bars, in one colour for each component.

    Where bars would be too many to read, it draws a heat map: a column for each component, which
    names its features from the largest loading down.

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
    # Shares of a matrix that is not semidefinite can pass 100%, and would need a reason.
    has_shares = bool(sum(ratios) <= 1 + 1e-9)
    names = [f"PC{j + 1}" + f" ({ratio:.1%})" * has_shares for j, ratio in enumerate(ratios)]
    order = selected_positions(components)
    if len(components) > _MAX_COLOURS or (len(components) > 1 and len(order) > _MAX_BARS):
        return _draw_heat_map(components, names, ax)
    loadings = np.array([component.loadings[order] for component in components])
    # Components that share a feature divide its row between them.
    drawn = loadings != 0
    thickness = 0.8 / np.maximum(drawn.sum(axis=0), 1)
    centres = np.arange(len(order)) - 0.4 + thickness * (drawn.cumsum(axis=0) - 0.5)
    ax = ax or _new_axes(min(1.4 + _INCHES_PER_BAR * max(len(order), 4), _MAX_INCHES))
    for j, (bars, name) in enumerate(zip(drawn, names, strict=True)):
        ax.barh(centres[j, bars], loadings[j, bars], thickness[bars], label=name)
    labels = [str(components[0].features[i]) for i in order]
    ax.set_yticks(range(len(order)), labels, **_PLAIN_TEXT)
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.grid(axis="y", alpha=0.25)
    ax.set(xlabel="loading", axisbelow=True)
    ax.legend(title="variance explained", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_scores(
    result: Any,
    data: Any,
    groups: Any = None,
    components: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draw the scores of the rows of `data` on two components, or a histogram if there is one.

    `result` is as for :func:`plot_loadings`. `groups` gives each row a label, for its colour.
    """
    result = getattr(result, "result_", result)
    values = np.asarray(result.transform(data))
    values = values.reshape(len(values), -1)
    labels = np.zeros(len(values)) if groups is None else np.asarray(groups)
    if labels.shape != (len(values),):
        raise ValueError(f"groups needs one label for each of the {len(values)} rows of data")
    ax, (across, up) = ax or _new_axes(4.8), components
    for label in (kinds := list(dict.fromkeys(labels.tolist()))):
        rows = values[labels == label]
        if values.shape[1] == 1:
            ax.hist(rows[:, 0], np.histogram_bin_edges(values, "auto").tolist(), alpha=0.6)
        else:
            size = float(np.clip(4000 / len(values), 2, 20))
            ax.scatter(rows[:, across], rows[:, up], size, alpha=0.7, linewidths=0)
    ax.set(xlabel=f"PC{across + 1}", ylabel="rows" if values.shape[1] == 1 else f"PC{up + 1}")
    if groups is not None:
        handles = [Patch(color=f"C{j}") for j in range(len(kinds))]
        legend = ax.legend(
            handles, map(str, kinds), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        plt.setp(legend.get_texts(), **_PLAIN_TEXT)
    return ax


def plot_k_choice(choice: KChoice, ax: Axes | None = None) -> Axes:
    """Draw the held-out variance against k, from :func:`~pyomo_spca.choose_k`.

    The choice is the first k whose band of two standard errors reaches the best.
    """
    variances, band = choice.held_out_variances, 2 * choice.standard_errors
    k, ax = np.arange(1, len(variances) + 1), ax or _new_axes()
    ax.plot(k, variances, label="held-out variance", **_VALUE_STYLE)
    ax.fill_between(
        k, variances - band, variances + band, alpha=0.2, linewidth=0, label="two standard errors"
    )
    ax.axhline(variances.max(), color="grey", linewidth=0.8, label="best")
    edge = ", the edge of the range" * choice.is_at_edge
    ax.axvline(choice.k, label=f"k = {choice.k}{edge}", **_BOUND_STYLE)
    _label_k_axis(ax)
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
    _label_k_axis(ax)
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


def _draw_heat_map(
    components: Sequence[SparsePCAResult], names: list[str], ax: Axes | None
) -> Axes:
    columns = [selected_positions([component]) for component in components]
    cells = np.full((max(map(len, columns)), len(columns)), np.nan)
    texts = {}
    for j, (component, order) in enumerate(zip(components, columns, strict=True)):
        cells[: len(order), j] = component.loadings[order]
        for i, label in enumerate(str(component.features[at]) for at in order):
            texts[i, j] = (
                label if len(label) <= _MAX_CELL_TEXT else f"{label[: _MAX_CELL_TEXT - 1]}…"
            )
    width = 1.2 + len(columns) * max(0.9, 0.2 + 0.07 * max(map(len, texts.values())))
    ax = ax or _new_axes(
        min(1 + _INCHES_PER_BAR * max(len(cells), 6), _MAX_INCHES), min(width, _MAX_INCHES)
    )
    most = np.nanmax(np.abs(cells))
    mesh = ax.pcolormesh(cells, cmap="RdBu", vmin=-most, vmax=most, edgecolors="white", linewidth=1)
    for (i, j), text in texts.items():
        colour = "white" if abs(cells[i, j]) > 0.6 * most else "black"
        ax.text(
            j + 0.5, i + 0.5, text, color=colour, size=8, ha="center", va="center", **_PLAIN_TEXT
        )
    ax.set_xticks(np.arange(len(names)) + 0.5, [name.replace(" ", "\n") for name in names])
    ax.set(yticks=[], ylim=(len(cells), 0))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    plt.colorbar(mesh, ax=ax, label="loading", pad=0.01)
    return ax


def _label_k_axis(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set(xlabel="k, the number of features", ylabel="variance")
    ax.legend(frameon=False)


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


def _new_axes(height: float = 3.6, width: float = 6.8) -> Axes:
    ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
