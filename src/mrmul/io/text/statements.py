"""What an edge list says of itself above its edges: mrmul's line of the shape, and KONECT's and SNAP's comments."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mrmul.matrix.coo import Shape

SHAPE_LINE = "# shape: {} x {}, ids from 0\n"
# A spreadsheet takes the comma for a separator, and may save another.
_SHAPE = r"^shape: (\d+) x (\d+)\W+ids from 0"
_KONECT = r"^(sym|asym|bip)(?:$|\s+(\w*weighted|\w*signed|\w*positive|\w*ratings?|dynamic)\b)"
_KONECT_SIZES = r"^(\d+)\s+(\d+)\s+(\d+)$"
_ADJECTIVES = r"(?:[\s,]+\w*(?:weighted|signed|simple))*"
_KIND = rf"^(directed|undirected|bipartite){_ADJECTIVES}(?:$|\s+(?:multi)?(?:graph|network)\b)"
_SNAP_NODES = r"^(?:edges:\s*[\d,]+\s+)?nodes:\s*(\d+(?:,\d{3})*)(?:$|\W+edges:)"
_SNAP_EDGES = r"^(?:nodes:\s*[\d,]+\W+)?edges:\s*(\d+(?:,\d{3})*)(?:$|\W+nodes:)"
_HINT_OF_SYMMETRY = r"(?<!not )(?<!non-)\b(?:undirected|symmetric)\b|\bdirected\W+(?:false|no)\b"
_HINT_OF_BASE_1 = r"\b(?:1|one)[- ](?:based|indexed)\b|\b(?:ids|indices) (?:\w+ )?(?:from|at) 1\b"
_KONECT_KINDS = {"sym": "undirected", "asym": "directed", "bip": "bipartite"}


class Statement(NamedTuple):
    """What a table of triplets says of itself. Anything may be left unsaid."""

    kind: str | None = None
    """A `directed`, `undirected` or `bipartite` graph, or a whole `matrix` as mrmul writes it."""
    base: int | None = None
    shape: Shape | None = None
    nodes: int | None = None
    """Only a lower bound on the size, since ids may have gaps."""
    edges: int | None = None
    konect_weights: str | None = None
    """KONECT's word for the third column. A fourth holds times."""
    hint_of_symmetry: str | None = None
    """A line of prose that may mean that the graph is undirected."""
    hint_of_base_1: str | None = None

    @staticmethod
    def of_matrix(rows: int, columns: int) -> Statement:
        """Make the statement of a file that mrmul wrote."""
        return Statement("matrix", 0, (rows, columns))


def statement_in(lines: Sequence[str]) -> Statement:
    """Read what the comments and titles above the edges state."""
    texts = [line.lstrip('#% \t"').rstrip(' \t,;|".') for line in lines]

    def matches(pattern: str) -> list[re.Match[str]]:
        return [match for text in texts if (match := re.search(pattern, text, re.IGNORECASE))]

    for shape in matches(_SHAPE):
        return Statement.of_matrix(int(shape[1]), int(shape[2]))
    for konect in matches(_KONECT):
        stated = Statement(_KONECT_KINDS[konect[1].lower()], 1, konect_weights=(konect[2] or "").lower())
        for sizes in matches(_KONECT_SIZES):
            return stated._replace(edges=int(sizes[1]), shape=(int(sizes[2]), int(sizes[3])))
        return stated
    kinds = {match[1].lower() for match in matches(_KIND)}
    kind = kinds.pop() if len(kinds) == 1 else None
    nodes, edges = (
        next((int(match[1].replace(",", "")) for match in matches(count)), None)
        for count in (_SNAP_NODES, _SNAP_EDGES)
    )
    symmetry, base_1 = (
        next((match.string for match in matches(hint)), None) for hint in (_HINT_OF_SYMMETRY, _HINT_OF_BASE_1)
    )
    return Statement(
        kind, nodes=nodes, edges=edges, hint_of_symmetry=None if kind else symmetry, hint_of_base_1=base_1
    )
