"""Find disjoint groups of features of which the host allows only so many.

The bound picks greedily within such groups, which is exact and needs no multiplier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from pyomo_spca.core.common.arrays import Ints
from pyomo_spca.core.embedded.kernel_rows import KernelRows
from pyomo_spca.core.host.model import BlockColumns


class Groups:
    """Groups from rows that count selections, and from cliques of pairwise conflicts."""

    def __init__(self, rows: KernelRows, blocks: Iterable[BlockColumns]) -> None:
        self._rows = rows
        #: By column: its group, or -1.
        self.group = np.full(len(rows.lower), -1)
        self._limits: list[int] = []
        #: The rows that tell the bound nothing more than the groups and `most_selected` do.
        self.covered = np.zeros(len(rows.limit), bool)
        #: By the column of a block's variance: how many features the rows let it select.
        self.most_selected = {block.variance: self._read_block(block) for block in blocks}
        self.limit = np.array(self._limits, np.int64)

    def _read_block(self, block: BlockColumns) -> int:
        in_block = np.zeros(len(self.group), bool)
        in_block[block.selected] = True
        slack, part = self._rows.slack(in_block), self._rows.matrix[:, block.selected]
        counts, lengths = np.diff(part.indptr), np.diff(self._rows.matrix.indptr)
        most, quotas, conflicts = block.k, [], []
        for row in np.flatnonzero((counts > 1) & np.isfinite(slack)):
            at = slice(part.indptr[row], part.indptr[row + 1])
            costs, members = np.sort(part.data[at]), block.selected[part.indices[at]]
            is_count = costs[0] == costs[-1] and counts[row] == lengths[row]
            is_whole = len(members) == len(block.selected)
            # The bound picks as many features as it may, so a least count adds nothing.
            self.covered[row] |= is_count and is_whole
            if costs[0] <= 0:
                continue
            limit = int(np.count_nonzero(costs.cumsum() <= slack[row] + 1e-12 * abs(slack[row])))
            if is_whole:
                most = min(most, limit)
            elif len(members) == 2 and limit == 1:
                conflicts.append(members)
            elif is_count and limit < min(len(members), block.k):
                quotas.append((limit / len(members), row, members, limit))
        for _, row, members, limit in sorted(quotas):
            self.covered[row] = (self.group[members] < 0).all()
            self._add(members[self.group[members] < 0], limit)
        for clique in _cliques(pair for pair in conflicts if (self.group[pair] < 0).all()):
            self._add(clique, 1)
        return max(most, 1)

    def _add(self, members: Ints, limit: int) -> None:
        if len(members) > limit:
            self.group[members] = len(self._limits)
            self._limits.append(limit)


def _cliques(pairs: Iterable[Ints]) -> Iterator[Ints]:
    """Partition a graph into cliques greedily, starting where it is densest."""
    neighbours: defaultdict[int, set[int]] = defaultdict(set)
    for one, other in pairs:
        neighbours[int(one)].add(int(other))
        neighbours[int(other)].add(int(one))
    left = set(neighbours)
    for seed in sorted(neighbours, key=lambda node: (-len(neighbours[node]), node)):
        if seed not in left:
            continue
        clique, common = [seed], neighbours[seed] & left
        for node in sorted(common, key=lambda node: (-len(neighbours[node] & common), node)):
            if node in common:
                clique.append(node)
                common &= neighbours[node]
        left.difference_update(clique)
        yield np.array(clique)
