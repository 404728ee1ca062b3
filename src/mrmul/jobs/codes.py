"""Order-preserving encoding of keys: a key's code is bytes that compare as the key does.

Text is its own code. Other kinds open with a byte that UTF-8 never uses, so text sorts first, and then
bytes, numbers and tuples. Equal numbers have one code, whatever their types.
"""

import numbers
import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.text.arrow_strings import BYTES, TEXT, pack
from mrmul.jobs.columns import holds_tuples, to_objects

_BYTES, _NUMBER, _TUPLE = b"\xfc", b"\xfd", b"\xfe"
_LESS, _EXACTLY, _MORE = b"\1", b"\2", b"\3"
_ZERO, _ESCAPED_ZERO, _END_OF_FIELD = b"\0", b"\0\1", b"\0\0"
_SIGN, _ALL_BITS = 2**63, 2**64 - 1
_EXACT_IN_FLOAT = 2**53


def encode(keys: pa.Array) -> pa.Array:
    """The code of each key."""
    if not keys.null_count:
        if keys.type == TEXT:
            return keys.view(BYTES)
        if holds_tuples(keys):
            return encode_tuples([encode(field) for field in keys.flatten()])
        if pa.types.is_floating(keys.type) or pa.types.is_integer(keys.type):
            floats = keys.to_numpy().astype(np.float64)
            if pa.types.is_floating(keys.type) or np.abs(floats).max(initial=0) < _EXACT_IN_FLOAT:
                return _encode_floats(floats)
    return pa.array(list(map(_encode_one, to_objects(keys))), BYTES)


def encode_tuples(fields: list[pa.Array]) -> pa.Array:
    """The codes of tuples, from the codes of their fields."""
    first, *others = (pc.replace_substring(field, _ZERO, _ESCAPED_ZERO) for field in fields)
    tag, end, nothing = (pa.scalar(part, BYTES) for part in (_TUPLE, _END_OF_FIELD, b""))
    return pc.binary_join_element_wise(
        pc.binary_join_element_wise(tag, first, nothing), *others, nothing, end
    )


def _encode_floats(floats: np.ndarray) -> pa.Array:
    """`_encode_one` of each float, in NumPy."""
    bits = np.where(np.isnan(floats), np.nan, floats + 0.0).view(np.uint64)  # one NaN, and one zero
    codes = np.empty(floats.size, [("tag", "S1"), ("bits", ">u8"), ("rest", "S1")])
    codes["tag"], codes["rest"] = _NUMBER, _EXACTLY
    codes["bits"] = np.where(bits < _SIGN, bits | _SIGN, ~bits)
    return pack(np.arange(floats.size + 1) * codes.itemsize, codes.view(np.uint8), BYTES)


def _encode_one(key: object) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    if isinstance(key, bytes):
        return _BYTES + key
    if isinstance(key, tuple):
        fields = (_encode_one(field).replace(_ZERO, _ESCAPED_ZERO) + _END_OF_FIELD for field in key)
        return _TUPLE + b"".join(fields)
    if isinstance(key, numbers.Integral | np.bool_):
        return _NUMBER + _encode_number(int(key))
    if isinstance(key, float | np.floating):
        return _NUMBER + _encode_number(float(key) + 0.0 if key == key else np.nan)
    raise TypeError(f"keys, and values to be sorted, are text, bytes, numbers or tuples of them, not {key!r}")


def _encode_number(number: int | float) -> bytes:
    """The nearest float's bits, flipped to sort, and then the code of a large integer's remainder."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", float(number)))
    nearest = (bits ^ (_SIGN if bits < _SIGN else _ALL_BITS)).to_bytes(8)
    rest = number - int(float(number)) if isinstance(number, int) else 0
    return nearest + ((_MORE if rest > 0 else _LESS) + _encode_number(rest) if rest else _EXACTLY)
