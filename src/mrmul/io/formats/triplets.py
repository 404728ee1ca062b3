"""What edge lists and Parquet tables share: the base of their ids, their shape, and whether edges are directed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mrmul.io.options import ReadOptions
from mrmul.io.sources import EntrySource, Refuse
from mrmul.io.text.statements import Statement
from mrmul.matrix.coo import MOST_COLUMNS, MOST_ROWS, Entries, checked_shape, first_outside, index_type
from mrmul.runtime.options import spelt

GRAPH_KINDS = ("directed", "undirected")


def advice_on_base() -> str:
    """What to do about a list whose ids may count from 1."""
    return f"give {spelt('base', 1)} if its ids start at 1, or {spelt('base', 0)}"


def advice_on_names() -> str:
    """What to do about a table whose ids are not numbers."""
    return f"If ids are names, give {spelt('labels', True)}"


class TripletSource(EntrySource):
    """A table with a row id, a column id and perhaps a weight for each entry."""

    is_ours = False
    """Whether mrmul wrote the file."""

    def adopt(self, stated: Statement, options: ReadOptions) -> None:
        """Set the shape, the base and the symmetry from what the file states, or from options that override it."""
        self._stated, self.duplicates = stated, options.duplicates
        self.is_ours = stated.kind == "matrix"
        # No option shifts the ids of mrmul's own files.
        self._told_base, self._told_undirected = None if self.is_ours else options.base, options.undirected
        self._base = (stated.base or 0) if self._told_base is None else self._told_base
        self.states_base = self._base == stated.base
        undirected = stated.kind == "undirected" if self._told_undirected is None else self._told_undirected
        if undirected and stated.kind == "bipartite":
            raise ValueError(
                f"{self.path}: its rows and columns are different vertices: drop {spelt('undirected', True)}"
            )
        self.symmetry = "symmetric" if undirected else "general"
        if stated.kind in GRAPH_KINDS or (stated.nodes and not stated.kind) or undirected:
            self.least_side = stated.nodes or 0
        shape = options.shape or (stated.shape if self.states_base else None)
        self.shape = None if shape is None else checked_shape(self.path, shape)
        if undirected and shape and shape[0] != shape[1]:
            raise ValueError(
                f"{self.path}: an undirected graph needs a square shape, not {shape[0]} x {shape[1]}"
            )

    def entries_of(self, ids: Sequence[np.ndarray], values: np.ndarray, refuse: Refuse) -> Entries:
        """Check the row ids and column ids as written, and make entries that count from 0."""
        faults, base = [], self._base
        sizes = self.shape or (MOST_ROWS, MOST_COLUMNS)
        for axis, written, size in zip(("row", "column"), ids, sizes, strict=True):
            if (k := first_outside(written, base, base + size)) is not None:
                rule = f"ids start at {base}" + f" ({spelt('base', base)})" * (not self.is_ours)
                if written[k] >= base:
                    rule = f"the {'shape has' if self.shape else 'limit is'} {size:,} {axis}s, and {rule}"
                    rule += "" if self.shape else f". If ids are not positions, give {spelt('labels', True)}"
                faults.append((k, f"the {axis} id {written[k]} is out of range: {rule}"))
        if faults:
            raise refuse(*min(faults))
        kind = index_type(max(base, *(int(written.max(initial=0)) for written in ids)))
        rows, columns = (np.subtract(written, base, dtype=kind, casting="unsafe") for written in ids)
        return Entries(rows, columns, values)

    def check_kinds(self, are_undirected: Sequence[bool], refuse: Refuse) -> None:
        """Refuse a mixture of directed and undirected edges in a column like Gephi's Type."""
        odd = self._stated.kind != "undirected"
        if self._told_undirected is None and odd in are_undirected:
            cause = "some edges are called undirected, and others are not"
            advice = (
                f"give {spelt('undirected', True)} if all are undirected; or else list each undirected edge "
                f"both ways, and give {spelt('undirected', False)}"
            )
            raise refuse(are_undirected.index(odd), f"{cause}: {advice}")

    def tally(self, entries: Entries) -> Counter[str]:
        rows, columns, values = entries
        tally = Counter(edges=rows.size, chunks_with_id_0=int(not (rows.all() and columns.all())))
        if self._stated.kind == "undirected" or self._stated.hint_of_symmetry:
            # Chunks may differ in their type of value.
            values = values.astype(np.result_type(values, float))
            tally["loops"] = int(np.count_nonzero(rows == columns))
            tally["asymmetry"] = (
                Entries(rows, columns, values).checksum() - Entries(columns, rows, values).checksum()
            )
        return tally

    def settle(self, tally: Counter[str]) -> None:
        stated, found = self._stated, tally["edges"]
        lists_both_ways = "asymmetry" in tally and tally["asymmetry"] % 2**64 == 0
        pairs = (found + tally["loops"]) // 2 if lists_both_ways else found
        if stated.edges not in (None, found, pairs):
            raise ValueError(
                f"{self.path}: a comment declares {stated.edges:,} edges, but the file lists {found:,}: "
                "it is cut short or was edited. If that was meant, correct the comment or delete it"
            )
        if self._told_undirected is None and lists_both_ways:
            self.symmetry = "general"
        elif self._told_undirected is None and stated.hint_of_symmetry and found:
            advice = f"give {spelt('undirected', True)} to add each edge's reverse, or {spelt('undirected', False)}"
            raise ValueError(f"{self.path}: it says {stated.hint_of_symmetry[:80]!r}: {advice}")
        is_assumed = self._told_base is None and stated.base is None
        self.base_is_in_doubt = is_assumed and found > 0 and not tally["chunks_with_id_0"]
        if self.base_is_in_doubt and stated.hint_of_base_1:
            raise ValueError(f"{self.path}: it says {stated.hint_of_base_1[:80]!r}: {advice_on_base()}")

    def repeat_cause(self, edge: Sequence[object], earlier: str) -> str:
        """Word the error for an `edge` that repeats the one at the place `earlier`."""
        mirrored = self.symmetry != "general"
        as_listed = f"; or if every edge is listed both ways, give {spelt('undirected', False)}"
        return (
            f"the edge ({edge[0]}, {edge[1]}) repeats the one on {earlier}"
            f"{', in one direction or the other' * mirrored}: "
            f"say what repeated edges mean with {spelt('duplicates', 'sum')}, or min, max or one"
            f"{as_listed * mirrored}"
        )
