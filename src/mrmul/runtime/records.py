"""Small JSON files that appear whole, and checksums that show damage."""

import json
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from isal.isal_zlib import crc32, crc32_combine

Record = dict[str, Any]
_BLOCK = 2**20


def record_checksum(record: Record) -> int:
    """The CRC-32 of a record's JSON, whatever its layout."""
    return crc32(json.dumps(record, sort_keys=True).encode())


def create_record(path: Path, record: Record) -> bool:
    """Write a record unless the name is taken, and say whether this call did. A hard link decides."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(8)}.draft")
    try:
        draft.write_text(json.dumps({**record, "checksum": record_checksum(record)}) + "\n")
        os.link(draft, path)
    except FileExistsError:
        return draft.stat().st_nlink == 2  # NFS may repeat a request that has succeeded
    finally:
        draft.unlink(missing_ok=True)
    return True


def read_record(path: Path) -> Record | None:
    """A record, or None if it is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    return (
        record
        if isinstance(record, dict) and record.pop("checksum", None) == record_checksum(record)
        else None
    )


def claim(path: Path) -> bool:
    """Make an empty file, and say whether this call was the first to."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def file_checksum(path: Path, start: int = 0, size: int = 2**63) -> int:
    """The CRC-32 of a file, or of `size` bytes of it."""
    checksum, block = 0, memoryview(bytearray(_BLOCK))
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while read := file.readinto(block[:size]):
            checksum, size = crc32(block[:read], checksum), size - read
    return checksum


def joined_checksum(runs: Iterable[tuple[int, int]]) -> int:
    """The CRC-32 of bytes that lie in runs, from each run's (checksum, size). The cuts do not show in it."""
    whole = 0
    for checksum, size in runs:
        whole = crc32_combine(whole, checksum, size)
    return whole
