"""The CRC-32 of each block of a .npy file, so that any run of its items can be verified without the rest.

The header is a block of its own, since it is written last.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from mrmul.io.damage import Digest
from mrmul.io.formats.arrays import HEADER_BYTES, SUMMED_BYTES, OpenFile

_STEP_BYTES = 2**18  # small enough to be summed while it is in the cache


class BlockSums:
    """Computes the checksums of the blocks of a file as it is written."""

    def __init__(self) -> None:
        self.blocks = [Digest()]

    def append(self, items: np.ndarray) -> None:
        """Add the next items to the checksums."""
        rest = items.view(np.uint8)
        while rest.size:
            if len(self.blocks) == 1 or self.blocks[-1].size == SUMMED_BYTES:
                self.blocks.append(Digest())
            room = SUMMED_BYTES - self.blocks[-1].size
            self.blocks[-1], rest = self.blocks[-1].extended(rest[:room]), rest[room:]

    def finish(self, header: bytes) -> list[int]:
        """Return every block's CRC-32, starting with that of `header`."""
        self.blocks[0] = Digest().extended(header)
        return [block.crc for block in self.blocks]


class VerifiedFile(OpenFile):
    """A file that verifies each block the first time that any of it is read."""

    def __init__(self, path: Path, checksums: Sequence[int]) -> None:
        super().__init__(path)
        self._edges = [0, *range(HEADER_BYTES, self.size, SUMMED_BYTES), self.size]
        self._unverified = dict(enumerate(checksums))
        if len(checksums) != len(self._edges) - 1:
            raise ValueError(f"{path}: the file is damaged or cut short: it has {self.size:,} bytes")

    def fill(self, buffer: np.ndarray, offset: int) -> None:
        while buffer.size:
            block = (offset - HEADER_BYTES) // SUMMED_BYTES + 1
            start, stop = self._edges[block : block + 2]
            part, buffer = buffer[: stop - offset], buffer[stop - offset :]
            if (expected := self._unverified.get(block)) is None:
                super().fill(part, offset)
            else:
                whole = part if part.size == stop - start else np.empty(stop - start, np.uint8)
                if self._read_and_sum(whole, start) != expected:
                    raise ValueError(
                        f"{self.path}: the file is damaged: bytes {start:,} to {stop:,} fail their CRC"
                    )
                self._unverified.pop(block, None)
                if whole is not part:
                    part[:] = whole[offset - start :][: part.size]
            offset += part.size

    def _read_and_sum(self, buffer: np.ndarray, offset: int) -> int:
        checksum = 0
        for at in range(0, buffer.size, _STEP_BYTES):
            super().fill(step := buffer[at : at + _STEP_BYTES], offset + at)
            checksum = crc32(step.data, checksum)
        return checksum
