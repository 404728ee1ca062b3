"""Quoting the fields of a job's text output, so that a later job can read them back.

A field with a tab or a line break is written as a JSON string. So is one that would be taken for such a
string, or for a byte-order mark. All others, backslashes and quotes included, are written as they are.
"""

import json
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.text.arrow_strings import TEXT, content

_QUOTED = r'^"[^"\\\x00-\x1f]*(\\(["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\\x00-\x1f]*)+"$'
_NEEDS_QUOTING = rf"[\t\n\r]|^\x{{feff}}|{_QUOTED}"


def quote(fields: pa.Array) -> pa.Array:
    """The fields as they are written to a file."""
    return _rewrite(fields, b"\t\n\r\\\xef", _NEEDS_QUOTING, _to_json)


def unquote(fields: pa.Array) -> pa.Array:
    """The inverse of `quote`."""
    return _rewrite(fields, b"\\", _QUOTED, _from_json)


def _to_json(field: str) -> str:
    return json.dumps(field, ensure_ascii=False).replace("\ufeff", "\\ufeff")


def _from_json(field: str) -> str:
    return json.loads(field).encode(errors="backslashreplace").decode()


def _rewrite(fields: pa.Array, signs: bytes, pattern: str, change: Callable[[str], str]) -> pa.Array:
    """Apply `change` to the fields that match `pattern`. Every match holds one of the bytes in `signs`."""
    everything = content(fields).tobytes()
    if not any(sign in everything for sign in signs):  # much quicker than the pattern
        return fields
    matches = pc.match_substring_regex(fields, pattern)
    changed = pa.array(map(change, fields.filter(matches).to_pylist()), TEXT)
    return pc.replace_with_mask(fields, matches, changed)
