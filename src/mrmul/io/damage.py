"""Noticing that a file is damaged, and saying so."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
from isal.isal_zlib import crc32

from mrmul.runtime.records import joined_checksum


@contextmanager
def refusing(problem: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn the `errors` that a library raises for a bad file into a ValueError that starts with `problem`."""
    try:
        yield
    except errors as error:
        raise ValueError(f"{problem}: {repr(error) if isinstance(error, KeyError) else error}") from None


class Digest(NamedTuple):
    """The CRC-32 and the size of some bytes."""

    crc: int = 0
    size: int = 0

    def extended(self, data: bytes | np.ndarray) -> Digest:
        """Return the digest with the bytes of a contiguous buffer appended."""
        view = np.frombuffer(data, np.uint8).data
        return Digest(crc32(view, self.crc), self.size + view.nbytes)

    @staticmethod
    def joined(parts: Sequence[Digest]) -> Digest:
        """Combine the digests of consecutive parts into that of the whole."""
        return Digest(joined_checksum(parts), sum(part.size for part in parts))


class Checksummed(Protocol):
    """A part of a file with one CRC-32, which the ranks compute between them."""

    def digest(self, rank: int, ranks: int) -> Digest:
        """Read one rank's share of the bytes, and return its digest."""

    def verify(self, digests: Sequence[Digest]) -> None:
        """Refuse the file unless the ranks' digests, in order, give the stored CRC-32."""
