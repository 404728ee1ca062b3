"""Writing an uncompressed CSR .npz that `scipy.sparse.load_npz` reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.formats.archive import Digest, directory, member_header
from mrmul.io.formats.arrays import HEADER_BYTES, npy_header
from mrmul.io.sinks import Sink, Spool, Target
from mrmul.io.sources import index_type

_NAMES = ("data.npy", "indices.npy", "indptr.npy")


def _lead(name: str) -> int:
    """The bytes of headers before a member's items."""
    return len(member_header(name, Digest())) + HEADER_BYTES


class NpzSink(Sink):
    """The values come first, so that rank 0 writes its own in place. Each rank takes its part's CRC."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._index_type = np.dtype(index_type(max(target.shape)))
        self._spools = (Spool(self, _lead(_NAMES[0])), Spool(self))
        self._digests = [Digest(), Digest()]
        self._ends = Spool(self)
        self._rows = self._nnz = 0
        if target.rank == 0:
            self._add_ends(np.zeros(1))

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        # One array at a time exists twice, as it moves into place.
        return dtype.itemsize + 4 + max(dtype.itemsize, 4)

    def add(self, first_row: int, rows: csr_array) -> None:
        for k, (array, dtype) in enumerate(
            [(rows.data, self.target.dtype), (rows.indices, self._index_type)]
        ):
            items = np.ascontiguousarray(array, dtype)
            self._digests[k] = self._digests[k].extended(items)
            self._spools[k].append(items, lasting=items is not array and items.flags.owndata)
        self._add_ends(rows.indptr[1:])
        self._nnz += rows.nnz

    def _add_ends(self, ends: np.ndarray) -> None:
        self._ends.append(np.add(ends, self._nnz, dtype=np.int64, casting="unsafe"), lasting=True)
        self._rows += ends.size

    def summary(self) -> Any:
        return self._nnz, self._rows

    def _members(self, nnz: int) -> list[tuple[np.dtype, int, int]]:
        """The type, the length and the offset of the items of each large member."""
        types = (self.target.dtype, self._index_type, np.dtype(index_type(max(*self.target.shape, nnz))))
        members, offset = [], 0
        for name, dtype, count in zip(_NAMES, types, (nnz, nnz, self.target.shape[0] + 1), strict=True):
            members.append((dtype, count, offset + _lead(name)))
            offset += _lead(name) + count * dtype.itemsize
        return members

    def place(self, summaries: Sequence[Any]) -> Any:
        entries, rows = (sum(summary[k] for summary in summaries[: self.target.rank]) for k in (0, 1))
        *members, (dtype, _, start) = self._members(sum(nnz for nnz, _ in summaries))
        for spool, (item, _, offset) in zip(self._spools, members, strict=True):
            spool.place(offset + entries * item.itemsize)
        digest = Digest()
        for block in self._ends.waiting():
            indptr = (block.view(np.int64) + entries).astype(dtype, copy=False)
            self.file.write_at(indptr, start + rows * dtype.itemsize + digest.size)
            digest = digest.extended(indptr)
        return *self._digests, digest

    def seal(self, summaries: Sequence[Any], receipts: Sequence[Any]) -> None:
        members = self._members(sum(nnz for nnz, _ in summaries))
        contents = [
            (name, npy_header(dtype, (count,)), parts)
            for name, (dtype, count, _), parts in zip(
                _NAMES, members, zip(*receipts, strict=True), strict=True
            )
        ]
        labels = {
            "format": np.array(b"csr"),
            "shape": np.array(self.target.shape),
            "_is_array": np.array(True),
        }
        contents += [
            (f"{name}.npy", npy_header(a.dtype, a.shape) + a.tobytes(), ()) for name, a in labels.items()
        ]
        listed, offset = [], 0
        for name, opening, parts in contents:
            digest = Digest.joined([Digest().extended(opening), *parts])
            header = member_header(name, digest)
            self.file.write_at(header + opening, offset)
            listed.append((name, digest, offset))
            offset += len(header) + digest.size
        self.file.write_at(directory(listed, offset), offset)

    def close(self) -> None:
        for spool in (*self._spools, self._ends):
            spool.close()
        super().close()
