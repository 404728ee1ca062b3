"""From scanned entries to bands of rows: one MapReduce pass, keyed by band."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from mrmul.api.distmatrix import Band, DistMatrix
from mrmul.io.scan import ParsedChunk, Scan
from mrmul.io.sources import Entries, Shape
from mrmul.matrix.band_store import ROW_BYTES, BandStore
from mrmul.matrix.scipy_csr import bucket_sort, canonical, from_entries, mirror_image, repeats
from mrmul.runtime.executor import Pass, StoredMessage, run_pass
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.memory import empty

_QUANTILES_A_BAND, _LEAST_QUANTILES = 32, 256
_WORTH_TRIMMING = 2**23


def coo_to_csr(scan: Scan, shape: Shape, workspace: Workspace) -> DistMatrix:
    """The matrix of a scan, which is used up. `shape` may be larger than the scan's. Collective."""
    dealer = _Dealer(scan, shape, workspace)
    bands: list[Band] = []
    repeated = []

    def keep(first_row: int, rows: csr_array) -> None:
        rows = canonical(scan.source.path, rows, scan.duplicates)
        repeated.append(scan.duplicates is None and not rows.has_canonical_format)
        bands.append(
            Band.holding(first_row, rows) if dealer.in_memory else dealer.store.spilled(first_row, rows)
        )

    dealer.run(keep, numbered=False)
    if scan.entries > _WORTH_TRIMMING:
        _return_freed_memory()
    if any(workspace.group.allgather(any(repeated))):
        bands.clear()
        _refuse_first_repeat(Scan(scan.source, workspace), shape, workspace)
    return DistMatrix(workspace.group, shape[1], scan.dtype, bands)


def _return_freed_memory() -> None:
    """glibc keeps much of what the parsed chunks took, which would come out of the product's budget."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _refuse_first_repeat(scan: Scan, shape: Shape, workspace: Workspace) -> None:
    """Deal the entries again, with their places in the file for values, to name the earliest repeat."""
    found: list[tuple[int, int]] = []

    def search(_: int, rows: csr_array) -> None:
        rows.sort_indices()
        repeated = repeats(rows)
        if repeated.any():
            starts, positions = np.flatnonzero(~repeated), np.cumsum(~repeated) - 1
            originals = np.minimum.reduceat(rows.data, starts)[positions]
            copies = np.flatnonzero(rows.data != originals)
            earliest = copies[rows.data[copies].argmin()]
            found.append((int(rows.data[earliest]), int(originals[earliest])))

    _Dealer(scan, shape, workspace).run(search, numbered=True)
    second, first = min(pair for pairs in workspace.group.allgather(found) for pair in pairs)
    with workspace.group.together():
        if workspace.group.rank == 0:
            raise scan.source.repeat_error(first, second)


class _Dealer:
    """Cuts the rows into bands of about equal size, and brings each band's entries to its rank."""

    def __init__(self, scan: Scan, shape: Shape, workspace: Workspace) -> None:
        self._scan, self._shape, self._workspace = scan, shape, workspace
        self.store, group = BandStore(workspace, shape, scan.dtype), workspace.group
        self._entries = scan.entries * (1 if scan.source.symmetry == "general" else 2)
        share = self.store.size(shape[0], self._entries) // group.size
        with group.together():
            self.store.check_rows(scan.source.path, self._entries)
        # Budgets may differ, and the ranks must cut alike.
        self._bands_a_rank = max(
            group.allgather(1 if self.store.fits(share) else share // self.store.band_bytes + 1)
        )
        self.in_memory = self._bands_a_rank == 1
        self._cuts = self._cut(self._bands_a_rank * group.size)

    def _cut(self, bands: int) -> np.ndarray:
        height = self._shape[0]
        if bands == 1:
            return np.array([0, height])
        rows, weights = map(
            np.concatenate, zip(*self._workspace.group.allgather(self._quantiles()), strict=True)
        )
        order = np.argsort(rows, kind="stable")
        # The size above a row rises steadily with the rows, and by a step at each sampled one.
        knots = np.concatenate([[0], np.repeat(rows[order], 2) + np.tile([0, 1], rows.size), [height]])
        knots = np.maximum.accumulate(knots)
        steps = np.repeat(np.concatenate([[0], np.cumsum(weights[order])]), 2)
        sizes = knots * float(ROW_BYTES) + steps * self.store.entry_bytes
        inner = np.interp(np.arange(1, bands) * sizes[-1] / bands, sizes, knots)
        return np.concatenate([[0], np.rint(inner).astype(np.int64), [height]])

    def _quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """A few rows of this rank's pieces, and how many entries each stands for."""
        all_stats = [piece.stats for piece in self._scan.pieces if piece.stats.sample.size]
        if not all_stats:
            return np.zeros(0, np.int64), np.zeros(0)
        rows = np.concatenate([stats.sample for stats in all_stats])
        weights = np.concatenate([np.full(stats.sample.size, stats.stride) for stats in all_stats])
        count = max(_LEAST_QUANTILES, _QUANTILES_A_BAND * self._bands_a_rank)
        chosen = np.quantile(rows, (np.arange(count) + 0.5) / count, weights=weights, method="inverted_cdf")
        return chosen.astype(np.int64), np.full(count, weights.sum() / count)

    def run(self, take: Callable[[int, csr_array], None], numbered: bool) -> None:
        """Give `take` each of this rank's bands, with every row in file order. Collective."""
        tasks, cuts = self._map_tasks(), self._cuts.tolist()
        dtype = np.dtype(np.int64) if numbered else self._scan.dtype
        progress = Progress(f"sorting {self._scan.source.path.name}", len(tasks) + self._bands_a_rank)

        def mapper(task: int) -> Iterator[tuple[int, Buffers]]:
            yield from self._by_band(
                [part for piece in tasks.pop(task) for part in self._parts(piece, numbered)], dtype
            )
            progress.advance(1)

        def reducer(band: int, deliveries: list[StoredMessage]) -> None:
            if height := cuts[band + 1] - cuts[band]:
                pieces = [Entries(*delivery.load()) for delivery in deliveries]
                deliveries.clear()
                rows = from_entries(
                    pieces, cuts[band], (height, self._shape[1]), dtype, self._workspace.threads
                )
                pieces.clear()
                take(cuts[band], rows)
            progress.advance(1)

        owners = [band // self._bands_a_rank for band in range(len(cuts) - 1)]
        with progress:
            run_pass(self._workspace, Pass(list(tasks), mapper, owners, reducer), Meter())

    def _map_tasks(self) -> dict[int, list[ParsedChunk]]:
        """Consecutive pieces are mapped together when bands are many, or messages would be tiny."""
        tasks: dict[int, list[ParsedChunk]] = {}
        room, follower = 0, None
        for piece in self._scan.pieces:
            if piece.number != follower or piece.size > room:
                run = tasks[piece.number] = []
                room = 0 if self.in_memory else self.store.band_bytes // 2
            run.append(piece)
            room, follower = room - piece.size, self._scan.follower.get(piece.number)
        self._scan.pieces.clear()
        return tasks

    def _parts(self, piece: ParsedChunk, numbered: bool) -> list[Entries]:
        source, before = self._scan.source, self._scan.entries_before[piece.number]
        entries = source.positioned(Entries(*piece.load()), before)
        if numbered:
            entries = entries._replace(values=np.arange(before, before + entries.rows.size))
        if source.symmetry == "general":
            return [entries]
        image, origins = mirror_image(entries, "symmetric" if numbered else source.symmetry)
        if self._scan.duplicates != "one":
            return [entries, image]
        # "The first" must be the same on both sides of the diagonal.
        order = np.argsort(np.concatenate([np.arange(entries.rows.size), origins]), kind="stable")
        return [Entries.joined([entries, image]).take(order)]

    def _by_band(self, parts: list[Entries], dtype: np.dtype) -> Iterator[tuple[int, Buffers]]:
        parts = [part for part in parts if part.rows.size]
        if not parts:
            return
        ends = min(part.rows.min() for part in parts), max(part.rows.max() for part in parts)
        first, last = (np.searchsorted(self._cuts, ends, "right") - 1).tolist()
        if first == last:
            yield from ((first, part) for part in parts)
            return
        keys = [np.searchsorted(self._cuts[first + 1 : last + 1], part.rows, "right") for part in parts]
        count, ids = sum(key.size for key in keys), np.result_type(*(part.rows for part in parts))
        out = Entries(empty(count, ids), empty(count, ids), empty(count, dtype))
        for band, (start, stop) in enumerate(
            pairwise(bucket_sort(keys, 0, last - first + 1, parts, out, self._workspace.threads)), first
        ):
            if start < stop:
                yield band, out.take(slice(start, stop))
