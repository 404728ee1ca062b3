"""The first step of reading entries in any order: each rank parses its part of the file, and keeps it."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from mrmul.io.sources import Chunk, EntrySource
from mrmul.matrix.coo import Entries, Shape, checked_shape
from mrmul.runtime.budget import Share
from mrmul.runtime.shuffle import buffer_bytes
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.threads import in_order

_SAMPLES_A_CHUNK = 256
_BYTES_A_THREAD = 2**27


class ChunkStatistics(NamedTuple):
    """What must be known of a chunk before any entry moves."""

    extent: Shape
    triangles: tuple[bool, bool]
    """Whether a symmetric file has entries below the diagonal, and above it."""
    sample: np.ndarray
    """Rows, each of which stands for `stride` entries."""
    stride: int
    tally: Counter[str]


class ParsedChunk(NamedTuple):
    """A parsed chunk, in memory or on disk."""

    number: int
    entries: int
    size: int
    stats: ChunkStatistics
    load: Callable[[], tuple[np.ndarray, ...]]


class Scan:
    """A file's entries, parsed and counted. Making one is collective."""

    def __init__(self, source: EntrySource, workspace: Workspace) -> None:
        self.source, self._workspace = source, workspace
        self.chunks: list[ParsedChunk] = []
        self._parse_together()
        group = workspace.group
        facts = [(parsed.number, parsed.entries) for parsed in self.chunks]
        numbers, counts = (
            np.array(sorted(f for told in group.allgather(facts) for f in told), np.int64).reshape(-1, 2).T
        )
        source.check_counts(counts)
        self.entries = int(counts.sum())
        self.entries_before = dict(zip(numbers.tolist(), (np.cumsum(counts) - counts).tolist(), strict=True))
        self.follower = dict(zip(numbers[:-1].tolist(), numbers[1:].tolist(), strict=True))
        source.settle(_added(group.allgather(_added(parsed.stats.tally for parsed in self.chunks))))
        self._agree()

    def _agree(self) -> None:
        """Find the shape, the type and the rule for repeats from what all the ranks saw."""
        all_stats = [(*parsed.stats.extent, *parsed.stats.triangles) for parsed in self.chunks]
        mine = np.max([(0, 0, 0, 0), *all_stats], axis=0), self.source.findings()
        peaks, findings = zip(*self._workspace.group.allgather(mine), strict=True)
        rows, columns, below, above = np.max(peaks, axis=0).tolist()
        self.dtype = self.source.settled_type(findings)
        self.duplicates = self.source.repeats_rule(bool(below and above))
        if self.source.least_side is not None:
            rows = columns = max(rows, columns, self.source.least_side)
        self.shape = self.source.shape or checked_shape(self.source.path, (rows, columns))

    def _parse_together(self) -> None:
        """Ranks may take turns through the file, so the first fault need not be the lowest rank's."""
        failure = None
        started: list[int] = []
        try:
            self._parse(started)
        except Exception as error:
            failure = error
        group = self._workspace.group
        failed_at = [*started, np.inf][len(self.chunks)]
        first = min(group.allgather((failure is None, failed_at)))
        if failure is not None and (False, failed_at) == first:
            raise failure
        group.barrier()  # where the others learn of it

    def _parse(self, started: list[int]) -> None:
        source, workspace = self.source, self._workspace

        def task(chunk: Chunk) -> Callable[[], tuple[Chunk, Entries, ChunkStatistics]]:
            started.append(chunk.number)
            return partial(_read, chunk, source)

        threads = (
            min(workspace.threads, 2 + workspace.budget.limit // _BYTES_A_THREAD) if source.thread_safe else 1
        )
        results = in_order(map(task, source.chunks(workspace.group.rank, workspace.group.size)), threads)
        store = workspace.store(Share.MESSAGES)
        with closing(results), workspace.progress(f"reading {source.path.name}", 1) as progress:
            for chunk, entries, stats in results:
                size, (load,) = buffer_bytes(entries), store.put([entries])
                self.chunks.append(ParsedChunk(chunk.number, entries.values.size, size, stats, load))
                progress.advance(chunk.share)


def _added(tallies: Iterable[Counter[str]]) -> Counter[str]:
    total = Counter[str]()
    for tally in tallies:
        total.update(tally)  # + would drop what is zero or negative
    return total


def _read(chunk: Chunk, source: EntrySource) -> tuple[Chunk, Entries, ChunkStatistics]:
    mirrored = source.symmetry != "general"
    rows, columns, _ = entries = chunk.read()
    extent = int(rows.max(initial=-1)) + 1, int(columns.max(initial=-1)) + 1
    triangles = mirrored and bool((rows > columns).any()), mirrored and bool((rows < columns).any())
    # One from each stride, at random, so that no period in the file can fool it.
    stride = max(1, rows.size // _SAMPLES_A_CHUNK)
    starts = np.arange(0, rows.size - stride + 1, stride)
    chosen = starts + np.random.default_rng(chunk.number).integers(stride, size=starts.size)
    sample = np.concatenate([rows[chosen], columns[chosen]]) if mirrored else rows[chosen]
    return chunk, entries, ChunkStatistics(extent, triangles, sample, stride, source.tally(entries))
