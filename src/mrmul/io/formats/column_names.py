"""Choosing the columns of a table that hold the row id, the column id and the weight, by their names."""

import re
from collections.abc import Sequence

import numpy as np

from mrmul.io.text.dialect import columns_named, name_key
from mrmul.runtime.options import spelt

_ID = r"(node|vertex)?(id|idx|index|ind)?s?"
_ROW_NAME = re.compile(rf"(row|source|src|from|start|origin){_ID}|i")
_COLUMN_NAME = re.compile(rf"(col|column|target|tgt|dst|dest|destination|to|end){_ID}|j")
_WEIGHT_NAME = re.compile(r"(edge)?(weight|value|val)s?|data")
_COUNTER_NAME = re.compile(r"|unnamed0|index(level0)?|(edge)?id")
_KIND_NAME = re.compile(r"(edge)?type|direction")
# These choose no column. They only refuse a role that their name contradicts.
_TIME_NAME = re.compile(r"(unix)?(time|ts|date|datetime)|.*timestamp.*|epoch|(created|updated)(at)?")
_AMOUNT_NAME = re.compile(
    r"(edge)?(weight|value|val|rating|score|star|count|cost|price|amount|distance|length|sign)s?"
    r"|wt|dist|freq|frequency|quantity|qty|capacity|similarity|prob|probability"
)
_ID_NAME = re.compile(
    r"(.{3,}(?<!pa)|[ui])?id|idx|index|(node|vertex|user|item|movie|product|customer|doc|document|term|word)\d?"
)


def column_names(dtype: np.dtype, has_labels: bool = False) -> list[str]:
    """Name the columns of a table that mrmul writes."""
    return ["row", "column" if has_labels else "col", *(["real", "imag"] if dtype.kind == "c" else ["value"])]


def value_columns(values: np.ndarray) -> list[np.ndarray]:
    """Split values into the columns that `column_names` names."""
    return [values.real, values.imag] if values.dtype.kind == "c" else [values]


def names_ids(names: Sequence[str]) -> bool:
    """Say whether a header has well-known names for both ids, such as `source` and `target`."""
    return bool(columns_named(_ROW_NAME, names) and columns_named(_COLUMN_NAME, names))


def known_names(names: Sequence[str]) -> int:
    """Count the names that are usual for the columns of an edge list."""
    patterns = _ROW_NAME, _COLUMN_NAME, _TIME_NAME, _AMOUNT_NAME, _ID_NAME
    return len({position for pattern in patterns for position in columns_named(pattern, names)})


def rated_columns(names: Sequence[str]) -> list[str] | None:
    """Choose the columns of a table like `user,item,rating,timestamp`, whose time is no weight."""
    is_rated = columns_named(_AMOUNT_NAME, names) == [2] and columns_named(_TIME_NAME, names) == [3]
    return list(names[:3]) if is_rated and len(names) == 4 else None


def kind_column(names: Sequence[str]) -> int | None:
    """Find a column like Gephi's Type, which calls each edge directed or undirected."""
    return next(iter(columns_named(_KIND_NAME, names)), None)


def choose_columns(
    where: object,
    names: Sequence[str] | None,
    count: int,
    wanted: Sequence[str | int] | None,
    has_kinds: bool,
) -> list[int]:
    """Find the positions of the row id, the column id and the parts of the weight, among `count` columns.

    `wanted` is the user's choice, if any. With `has_kinds`, the `kind_column` holds words, and so is no weight.
    """
    keys = [name_key(name) for name in names or ()]
    chosen = (
        _as_told(where, keys, count, wanted)
        if wanted
        else _by_name(keys, count, kind_column(keys) if has_kinds else None)
    )
    if chosen is None:
        raise unclear_columns(where, names, count)
    return chosen


def unclear_columns(where: object, names: Sequence[str] | None, count: int) -> ValueError:
    """Make the error for a table whose columns only the user can choose."""
    listed = f" ({', '.join(names)})" if names else ""
    return ValueError(
        f"{where}: cannot tell which of the {count} columns{listed} are the row id, the column id and "
        f"the weight: give their names, or numbers from 1, as {spelt('columns', 'ROW,COL,WEIGHT')}, "
        f"or {spelt('columns', 'ROW,COL')} for no weights"
    )


def _as_told(where: object, keys: list[str], count: int, wanted: Sequence[str | int]) -> list[int]:
    chosen = []
    for name in map(str, wanted):
        if name_key(name) in keys:
            chosen.append(keys.index(name_key(name)))
        elif name.strip().isdecimal() and 1 <= int(name) <= count:
            chosen.append(int(name) - 1)
        else:
            raise ValueError(
                f"{where}: there is no column {name!r}: give a name, or a number from 1 to {count}"
            )
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"{where}: {spelt('columns')} names one column twice")
    return chosen


def _by_name(keys: list[str], count: int, kinds: int | None) -> list[int] | None:
    if not keys:
        return list(range(count)) if count in (2, 3) else None
    rows, columns = columns_named(_ROW_NAME, keys), columns_named(_COLUMN_NAME, keys)
    named = len(rows) == len(columns) == 1
    weights = columns_named(_WEIGHT_NAME, keys)
    # A data frame's index is saved as a first column with no name.
    others = [
        k for k in range(count) if k or not (_COUNTER_NAME.fullmatch(keys[k]) and (named or not keys[k]))
    ]
    ids = rows + columns if named else [k for k in others if k not in weights][:2]
    others = [k for k in others if k not in (*ids, kinds)]
    if len(ids) < 2:
        return None
    if [keys[k] for k in others] == ["real", "imag"]:
        return ids + others
    if named and len(weights) == 1:
        return ids + weights
    if len(others) > 1 or _contradict_their_roles(*(keys[k] for k in ids + others)):
        return None
    return ids + others


def _contradict_their_roles(row: str, column: str, weight: str | None = None) -> bool:
    def is_any(key: str, *patterns: re.Pattern[str]) -> bool:
        # A lone i or j says little: the second operand of a product has j, k.
        return len(key) > 1 and any(pattern.fullmatch(key) for pattern in patterns)

    if is_any(row, _AMOUNT_NAME, _TIME_NAME, _COLUMN_NAME) or is_any(
        column, _AMOUNT_NAME, _TIME_NAME, _ROW_NAME
    ):
        return True
    if weight is None or is_any(weight, _AMOUNT_NAME, _WEIGHT_NAME):
        return False
    # In `id,a,b` the first column may only number the lines.
    return is_any(row, _COUNTER_NAME) or is_any(weight, _ID_NAME, _TIME_NAME, _ROW_NAME, _COLUMN_NAME)
