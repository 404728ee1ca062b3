"""Sets of inner indices that have reached the rank that answers for them, kept by its bands."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from mrmul.matrix.directory import Note
from mrmul.matrix.numbering import Numbering, union
from mrmul.model.key_loads import band_of
from mrmul.runtime.budget import Share
from mrmul.runtime.spill import Loader
from mrmul.runtime.workspace import Workspace


class IndexSets:
    """They may be as large as an operand's pattern, so they wait on disk where that does."""

    def __init__(self, workspace: Workspace, cuts: np.ndarray) -> None:
        """`cuts` divide this rank's indices into bands."""
        self.cuts, self._store = cuts, workspace.store(Share.MESSAGES)
        self._by_band: defaultdict[int, list[tuple[Note, Loader | None]]] = defaultdict(list)

    def add(self, notes: Iterable[Note]) -> None:
        for note in notes:
            for band, part in note.indices.split(self.cuts) if self.cuts.size > 2 else [(0, note.indices)]:
                load = None if part.listed is None else self._store.put([(part.listed.copy(),)])[0]
                self._by_band[band].append((note._replace(indices=part.span), load))

    def notes(self, band: int) -> Iterator[Note]:
        """The parts that lie in a band."""
        for note, load in self._by_band[band]:
            yield note if load is None else note._replace(indices=note.indices._replace(listed=load()[0]))

    def by_tag(self, band: int, cuts: np.ndarray) -> list[tuple[int, Numbering]]:
        """For each band of a grid's axis, the union of the sets whose tags lie in it."""
        notes = list(self.notes(band))
        places = band_of(cuts, np.array([note.tag for note in notes], np.int64)).tolist()
        placed = sorted(zip(places, notes, strict=True), key=itemgetter(0))
        return [(at, union([note.indices for _, note in own])) for at, own in groupby(placed, itemgetter(0))]
