"""What the `aware` mapping must learn first: the inner indices at which each band of the grid has entries.

Each set goes to the ranks that answer for its indices. Those hold B if it is stored by rows. Otherwise they relay
what they have learnt to the ranks that do hold entries there. Everything here is collective.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from mrmul.matrix.csr import column_positions, pointers, stack, stored_columns, transpose
from mrmul.matrix.directory import Directory
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import Band
from mrmul.matrix.row_block import RowBlock, bands_meeting
from mrmul.model.grid import Layout
from mrmul.runtime.budget import Share
from mrmul.runtime.shuffle import Mail, Message
from mrmul.runtime.spill import Loader
from mrmul.spgemm.analysis.index_sets import IndexSets
from mrmul.spgemm.analysis.statistics import OperandCounts
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import unread

A, B, MASK = range(3)
Partners = Callable[[int], list[tuple[int, Numbering]]]
"""For one of this rank's bands, by its place: the bands of the grid that it has partners in, and at which indices."""
_Tagged = Callable[[RowBlock], Iterable[tuple[int, Numbering]]]


def rows_needed_of_b(stats: OperandCounts, layout: Layout, reads_own_b: bool) -> Partners:
    """The rows that each row band of partitions needs. A reducer that `reads_own_b` in place need not ask for that."""
    cuts, directory = layout.partitions.rows, stats.directory()

    def by_row_band(block: RowBlock) -> Iterator[tuple[int, Numbering]]:
        for _, first, stop in bands_meeting(cuts, *block.extent()):
            yield first, Numbering.of(stored_columns(block.between(first, stop).csr))

    if stats.problem.b.transposed:
        sets = _collected(stats, directory, stats.bands[A], by_row_band)
        return _relayed(stats, directory, sets, cuts, stats.bands[B], RowBlock.row_set)
    if stats.requests is not None and layout.keeps_rows and reads_own_b:  # planning has asked already
        sets = stats.requests
    else:
        sets = _collected(stats, directory, stats.bands[A], by_row_band)
    return lambda band: sets.by_tag(band, cuts)


def columns_needed_of_a(stats: OperandCounts, layout: Layout) -> Partners:
    """The inner indices at which each column band of B has entries."""
    cuts, directory = layout.partitions.columns, stats.directory()

    def by_column_band(block: RowBlock) -> Iterator[tuple[int, Numbering]]:
        rows, positions = block.row_numbers(), (column_positions(block.csr, cut) for cut in cuts.tolist())
        for first, (starts, stops) in zip(cuts.tolist(), pairwise(positions), strict=False):
            yield first, Numbering.listing(rows[starts < stops])

    sets = _collected(stats, directory, stats.bands[B], by_column_band)
    return _relayed(
        stats, directory, sets, cuts, stats.bands[A], lambda block: Numbering.of(stored_columns(block.csr))
    )


def _collected(
    stats: OperandCounts, directory: Directory, bands: list[Band[RowBlock]], sets_of: _Tagged
) -> IndexSets:
    sets = stats.index_sets(directory)
    for band in directory.in_turns(bands):
        tagged = sets_of(band.load()) if band else ()
        sets.add(directory.post(note for tag, indices in tagged for note in directory.notes(tag, indices)))
    return sets


def _relayed(
    stats: OperandCounts,
    directory: Directory,
    sets: IndexSets,
    cuts: np.ndarray,
    holders: list[Band[RowBlock]],
    held_by: Callable[[RowBlock], Numbering],
) -> Partners:
    """The sets as a pattern, with a row for each index and a column for each band, whose rows the holders fetch."""
    places, store = iter(range(len(holders))), stats.workspace.store(Share.MESSAGES)
    held = _collected(stats, directory, holders, lambda block: [(next(places), held_by(block))])
    fetched: defaultdict[int, list[Loader]] = defaultdict(list)
    for band in directory.in_turns(range(sets.cuts.size - 1)):
        outbox: Mail = defaultdict(list)
        if band is not None and (by_band := sets.by_tag(band, cuts)):
            pattern = _as_pattern(by_band, Numbering(*sets.cuts[band : band + 2].tolist()), cuts.size - 1)
            for note in held.notes(band):
                if (rows := pattern.only(note.indices)).csr.nnz:
                    outbox[note.rank].append(Message((note.tag,), rows.compacted().pack(shortens=True)))
        for (place,), buffers in (
            message for theirs in directory.send(outbox).values() for message in theirs
        ):
            fetched[place] += store.put([buffers])

    def partners(place: int) -> list[tuple[int, Numbering]]:
        blocks = sorted(
            (RowBlock.unpack(load(), cuts.size - 1) for load in fetched[place]), key=RowBlock.extent
        )
        if not blocks:
            return []
        by_band = transpose(stack([block.csr for block in blocks]))
        indices = np.concatenate([block.row_numbers() for block in blocks])[by_band.indices]
        runs = enumerate(pairwise(by_band.indptr.tolist()))
        return [
            (band, Numbering.listing(indices[start:stop])) for band, (start, stop) in runs if start < stop
        ]

    return partners


def _as_pattern(by_band: list[tuple[int, Numbering]], indices: Numbering, bands: int) -> RowBlock:
    sizes = np.zeros(bands, np.int64)
    sizes[[band for band, _ in by_band]] = [own.size for _, own in by_band]
    members = indices.local(np.concatenate([own.indices() for _, own in by_band]))
    pattern = Csr(pointers(sizes), members, unread(members.size, np.uint8), indices.size)
    return RowBlock(indices.first, None, transpose(pattern))
