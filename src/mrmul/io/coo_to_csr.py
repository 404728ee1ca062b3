"""From scanned entries to bands of rows: one MapReduce pass, keyed by band."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.scan import ParsedChunk, Scan
from mrmul.matrix.band_store import BandStore
from mrmul.matrix.coo import Entries, Shape
from mrmul.matrix.row_bands import Band
from mrmul.matrix.scipy_csr import bucket_sort, canonical, from_entries, mirror_image, repeats
from mrmul.runtime.budget import Share
from mrmul.runtime.cuts import weighted_cut
from mrmul.runtime.executor import Pass, as_they_are, execute
from mrmul.runtime.meter import Meter
from mrmul.runtime.system import return_freed_memory
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed, Mapper, Phase, StoredMessage
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.memory import empty

_QUANTILES_A_BAND, _LEAST_QUANTILES = 32, 256
_WORTH_TRIMMING = 2**23


def coo_to_csr(scan: Scan, shape: Shape, workspace: Workspace) -> list[Band[csr_array]]:
    """This rank's bands of a scan's matrix. The scan is used up, and `shape` may be larger than its own. Collective."""
    sorting = _SortByRow(scan, shape, workspace)
    bands: list[Band[csr_array]] = []
    repeated = []

    def keep(first_row: int, rows: csr_array) -> None:
        rows = canonical(scan.source.path, rows, scan.duplicates)
        repeated.append(scan.duplicates is None and not rows.has_canonical_format)
        bands.append(sorting.store.keep(first_row, rows, sorting.in_memory))

    sorting.run(keep, numbered=False)
    if scan.entries > _WORTH_TRIMMING:
        # glibc keeps much of what the parsed chunks took, which would come out of the product's budget. Without
        # this, a product of 20 million entries from text, under a budget of 300 MB, peaks 1.25 times as high.
        return_freed_memory()
    if any(workspace.group.allgather(any(repeated))):
        bands.clear()
        _refuse_first_repeat(Scan(scan.source, workspace), shape, workspace)
    return bands


def _refuse_first_repeat(scan: Scan, shape: Shape, workspace: Workspace) -> None:
    """Sort the entries again, with their places in the file for values, to name the earliest repeat."""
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

    _SortByRow(scan, shape, workspace).run(search, numbered=True)
    second, first = min(pair for pairs in workspace.group.allgather(found) for pair in pairs)
    if workspace.group.rank == 0:
        raise scan.source.repeat_error(first, second)
    workspace.group.barrier()  # where the others learn of it


class _SortByRow:
    """Cuts the rows into bands of about equal size, and brings each band's entries to its rank."""

    def __init__(self, scan: Scan, shape: Shape, workspace: Workspace) -> None:
        self._scan, self._shape, self._workspace = scan, shape, workspace
        self.store, group = BandStore(workspace, shape, scan.dtype), workspace.group
        self._entries = scan.entries * (1 if scan.source.symmetry == "general" else 2)
        share = self.store.size(shape[0], self._entries) // group.size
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
        rows, before = rows[order], np.append(0, np.cumsum(weights[order]))

        def size_before(row: int) -> int:
            return self.store.size(row, int(before[rows.searchsorted(row)]))

        return np.array([weighted_cut(size_before, range(height), band, bands) for band in range(bands + 1)])

    def _quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """A few rows of this rank's chunks, and how many entries each stands for."""
        all_stats = [parsed.stats for parsed in self._scan.chunks if parsed.stats.sample.size]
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

        def mapper(task: Task) -> Iterator[Addressed]:
            return self._by_band(
                [part for parsed in tasks.pop(task.number) for part in self._parts(parsed, numbered)], dtype
            )

        def reducer(messages: list[StoredMessage], task: Task) -> Iterator[csr_array]:
            if height := cuts[task.number + 1] - cuts[task.number]:
                parts, shape = [Entries(*message.load()) for message in messages], (height, self._shape[1])
                messages.clear()
                rows = from_entries(parts, cuts[task.number], shape, dtype, self._workspace.threads)
                parts.clear()
                yield rows

        def sink(task: Task, output: Iterable[csr_array]) -> None:
            for rows in output:
                take(cuts[task.number], rows)

        owners = [band // self._bands_a_rank for band in range(len(cuts) - 1)]
        # Entries take more room than rows. Where one band is all, they are the partition that is being reduced.
        mailbox = [Share.MESSAGES, *[Share.REDUCER, Share.BATCH] * self.in_memory]
        activity = f"sorting {self._scan.source.path.name}"
        plan = Pass(activity, Mapper(list(tasks), mapper), owners, as_they_are, reducer, mailbox=mailbox)
        execute(plan, sink, Phase(self._workspace, len(owners)), Meter())

    def _map_tasks(self) -> dict[int, list[ParsedChunk]]:
        """Consecutive chunks are mapped together when bands are many, or messages would be tiny."""
        tasks: dict[int, list[ParsedChunk]] = {}
        room, follower = 0, None
        for parsed in self._scan.chunks:
            if parsed.number != follower or parsed.size > room:
                run = tasks[parsed.number] = []
                room = 0 if self.in_memory else self.store.band_bytes // 2
            run.append(parsed)
            room, follower = room - parsed.size, self._scan.follower.get(parsed.number)
        self._scan.chunks.clear()
        return tasks

    def _parts(self, parsed: ParsedChunk, numbered: bool) -> list[Entries]:
        source, before = self._scan.source, self._scan.entries_before[parsed.number]
        entries = source.positioned(Entries(*parsed.load()), before)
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

    def _by_band(self, parts: list[Entries], dtype: np.dtype) -> Iterator[Addressed]:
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
