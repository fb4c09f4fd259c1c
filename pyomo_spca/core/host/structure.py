"""What the rows show of a model's structure: its parts, each block's own rows, and symmetry."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.host.model import BlockColumns, LinearModel


def row_owners(model: LinearModel) -> Ints:
    """Return, for each row, the block whose selections are all that it holds, or else -1."""
    owner = np.full(len(model.lower), -1)
    for index, block in enumerate(model.blocks):
        owner[block.selected] = index
    least, most = np.full(model.rows.shape[0], len(model.blocks)), np.full(model.rows.shape[0], -1)
    np.minimum.at(least, model.row_of_entry, owner[model.rows.indices])
    np.maximum.at(most, model.row_of_entry, owner[model.rows.indices])
    return np.where(least == most, most, -1)


def independent_parts(model: LinearModel) -> list[Ints]:
    """Return the columns of each part that no row links to the rest.

    All parts without a block count as one, and join another if they have no row.
    """
    width, filled = len(model.lower), np.diff(model.rows.indptr) > 0
    first = np.zeros(len(filled), np.int64)
    first[filled] = model.rows.indices[model.rows.indptr[:-1][filled]]
    variances = np.array([block.variance for block in model.blocks], np.int64)
    one = np.append(first[model.row_of_entry], variances)
    other = np.append(model.rows.indices, [block.selected[0] for block in model.blocks]).astype(
        np.int64
    )
    # A loading that is fixed at zero is in no row.
    pairs = [np.array([b.loading, b.selected]) for b in model.blocks if len(b.loading)]
    ends = np.hstack([[one, other], *pairs, *model.orthogonal])
    graph = sp.coo_array((np.ones(ends.shape[1]), tuple(ends)), (width, width))
    label = connected_components(graph, directed=False)[1]
    is_host = ~np.isin(label, label[variances])
    label[is_host] = (
        -1 if is_host[model.rows.indices].any() or not len(variances) else label[variances[0]]
    )
    order = np.argsort(label, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(label[order])) + 1)


def part_of(model: LinearModel, columns: Ints) -> LinearModel:
    """Return the model on the columns of one independent part, without the offset."""
    place = np.full(len(model.lower), -1)
    place[columns] = np.arange(len(columns))
    rows = np.unique(model.row_of_entry[place[model.rows.indices] >= 0])
    return on_columns(model.with_only(rows), columns, 0.0)


def on_columns(model: LinearModel, columns: Ints, offset: float) -> LinearModel:
    """Return the model with only some columns, and the blocks that lie among them."""
    place = np.full(len(model.lower), -1)
    place[columns] = np.arange(len(columns))
    hidden = place[model.hidden_uses]
    return LinearModel(
        model.rows[:, columns],
        model.row_lower,
        model.row_upper,
        model.lower[columns],
        model.upper[columns],
        model.is_integer[columns],
        model.objective[columns],
        offset,
        tuple(block.moved(place) for block in model.blocks if place[block.variance] >= 0),
        hidden[hidden >= 0],
        tuple(place[pair] for pair in model.orthogonal if place[pair].min() >= 0),
    )


def find_orbits(model: LinearModel) -> list[int]:
    """Return, for each block, the first that it can be swapped with, leaving all else as it is."""
    orbits: list[int] = []
    for index, block in enumerate(model.blocks):
        alike = (i for i in dict.fromkeys(orbits) if _can_swap(model, model.blocks[i], block))
        orbits.append(next(alike, index))
    return orbits


def equal_selections(model: LinearModel) -> bool:
    """Say whether rows make all blocks select the same features, position by position."""
    if len({len(block.selected) for block in model.blocks}) != 1:
        return False
    row, column, weight, limit = model.one_sided
    # The rows x <= y, as edges. Columns on a cycle of them are equal.
    pairs = (np.bincount(row, minlength=len(limit)) == 2) & (limit == 0)
    pairs &= np.bincount(row, weight, len(limit)) == 0
    ends = column[pairs[row] & (weight > 0)], column[pairs[row] & (weight < 0)]
    graph = sp.coo_array((np.ones(len(ends[0])), ends), (len(model.lower),) * 2)
    label = connected_components(graph, connection="strong")[1]
    return all((label[b.selected] == label[model.blocks[0].selected]).all() for b in model.blocks)


def _can_swap(model: LinearModel, one: BlockColumns, other: BlockColumns) -> bool:
    if (
        len({(block.function, block.k, block.unit, len(block.loading)) for block in (one, other)})
        > 1
    ):
        return False
    swap, ends = np.arange(len(model.lower)), (one.columns, other.columns)
    swap[ends[0]], swap[ends[1]] = ends[::-1]
    arrays = model.objective, model.lower, model.upper, model.is_integer
    if (
        any((array != array[swap]).any() for array in arrays)
        or np.isin(model.hidden_uses, ends).any()
    ):
        return False
    pairs = [
        {frozenset(map(frozenset, at[pair].T.tolist())) for pair in model.orthogonal}
        for at in (swap, swap[swap])
    ]
    if pairs[0] != pairs[1]:
        return False
    touched = np.unique(model.row_of_entry[swap[model.rows.indices] != model.rows.indices])
    return _row_set(model, touched, np.arange(len(swap))) == _row_set(model, touched, swap)


def _row_set(model: LinearModel, rows: Ints, swap: Ints) -> set[Hashable]:
    """Return the rows as a'x <= b, under a renaming of the columns."""
    found: set[Hashable] = set()
    for i in rows.tolist():
        at = slice(model.rows.indptr[i], model.rows.indptr[i + 1])
        order = np.argsort(columns := swap[model.rows.indices[at]])
        for sign, limit in ((1, model.row_upper[i]), (-1, -model.row_lower[i])):
            if limit < math.inf:
                found.add(
                    (columns[order].tobytes(), (sign * model.rows.data[at][order]).tobytes(), limit)
                )
    return found
