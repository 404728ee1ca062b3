"""Counting a checkpointed product, in which only the attempts that win count, on whichever rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

from mrmul.matrix.row_block import RowBlock
from mrmul.runtime.comm import Group
from mrmul.runtime.meter import Meter
from mrmul.spgemm.mapreduce.count_keys import Done, Tally
from mrmul.spgemm.mapreduce.reducer import Blocks


class SliceTally(Tally):
    """A partition's owner counts its keys. Under a mask, it must first hear what its helpers did."""

    def __init__(self, mapping: str, meter: Meter, won: Callable[[int], bool]) -> None:
        super().__init__(mapping, meter)
        self._won = won
        self._tried: dict[int, tuple[int, Done]] = {}
        self._borrowed: defaultdict[int, Done] = defaultdict(list)
        self._lent: dict[int, tuple[dict[int, int], int, Done]] = {}

    def watching(self, task: int, pieces: Iterator[RowBlock]) -> Iterator[RowBlock]:
        """Pass on an attempt's pieces, and keep its entries and work."""
        made = 0
        self.take_work()  # of an attempt that was abandoned
        for piece in pieces:
            made += piece.csr.nnz
            yield piece
            del piece
        self._tried[task] = made, self.take_work()

    def _take_won(self) -> tuple[int, Done]:
        won = [counts for task, counts in self._tried.items() if self._won(task)]
        self._tried = {}
        self.take_work()
        return sum(made for made, _ in won), [lot for _, done in won for lot in done]

    def count_own(self, partition: int, blocks: Blocks, is_lent: bool) -> None:
        """After this rank's last try at a partition of its own."""
        made, done = self._take_won()
        if is_lent and blocks.mask is not None:
            self._lent[partition] = blocks.sources, made, done
        else:
            self.add_work(done)
            self.count_partition(blocks, made)

    def count_borrowed(self, partition: int) -> None:
        """After its last try at another rank's."""
        made, done = self._take_won()
        self._meter.count_reduce_task(0, made)
        self._borrowed[partition] += done

    def count_lent(self, group: Group, load: Callable[[int], Blocks]) -> None:
        """Count the partitions that waited for their helpers. `load` gives their blocks again. Collective."""
        helped = group.allgather(self._borrowed)
        with group.together():
            for partition, (sources, made, done) in self._lent.items():
                self.add_work(done + [lot for theirs in helped for lot in theirs[partition]])
                self.count_partition(load(partition)._replace(sources=sources), made)
