"""Choosing the columns of a list of pages that hold the URL and the size."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from mrmul.io.text.dialect import Dialect, Merit, columns_named

SIZE = r'\d+(?:\.0{1,2})?|"\d+(?:\.0{1,2})?"'
# Such a line is no header, even if its size is faulty.
SURELY_A_URL = r'://|^[\s"<]*[\w-]+(?:\.[\w-]+)+(?::\d+)?/'
_DATE = r"(19|20)\d\d([01]\d[0-3]\d(\d{6})?)?|1\d{9}(\d{3})?"
# Each from the most telling name to the least.
_URL_NAMES = ("ur[li]",)
_SIZE_NAMES = ("size", r"(content ?)?length|bytes", r".*(size|bytes?|length|\blen)\b.*")
_OTHER_NAMES = (r".*(status|\bcode|\bid|\bport|time|timestamp|date|year|hits|visits|views|rank)\b.*",)


def page_header_merit(names: list[str], table: Dialect) -> Merit | None:
    """Score a line as the header of a list of pages. It needs a known name, and best of all one for the size."""
    # A title in prose has more words than there are columns, and no name for the URL.
    is_long = len(names) > max(map(len, table.rows))
    known = _URL_NAMES if is_long else (*_URL_NAMES, *_SIZE_NAMES, *_OTHER_NAMES)
    return (bool(_named(names, _SIZE_NAMES)),) if len(names) > 1 and _named(names, known) else None


def page_columns(where: object, table: Dialect) -> tuple[int, int]:
    """Find the positions of the URL and the size, by the header or else by the first pages."""
    names, rows = table.names, table.rows
    urls = _named(names, _URL_NAMES) or [
        k for k, field in enumerate(rows[0]) if re.search(SURELY_A_URL, field)
    ]
    url = urls[0] if names and urls else 0
    if not (sizes := [k for k in _named(names, _SIZE_NAMES) if k != url]):
        sizes = _numeric_columns(rows) or [1]
        if len(sizes) == 1 and not names:
            return 0, 1
    not_sizes = {url} | (set(_named(names, _OTHER_NAMES)) - set(_named(names, _SIZE_NAMES)))
    if len(sizes) > 1 or sizes[0] in not_sizes:
        listed = " or ".join(repr(names[k]) if k < len(names) else str(k + 1) for k in sizes)
        raise ValueError(
            f"{where}: cannot tell whether column {listed} holds the sizes: "
            "call the right one `size` in a header, as in url,status,size"
        )
    return url, sizes[0]


def _numeric_columns(rows: Sequence[list[str]]) -> list[int]:
    """Find the columns of whole numbers, apart from the years or times that may follow a URL and its size."""
    return [
        k
        for k, fields in enumerate(zip_longest(*rows, fillvalue=""))
        if 2 * sum(bool(re.fullmatch(SIZE, field)) for field in fields) > len(rows)
        and not (k > 1 and all(re.fullmatch(_DATE, field) for field in fields if field))
    ]


def _named(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Find the columns whose names fit the first pattern that any fits."""
    return next(filter(None, (columns_named(pattern, names, " ") for pattern in patterns)), [])
