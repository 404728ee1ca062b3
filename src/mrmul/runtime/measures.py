"""The measures r, q and w, of one pass and of a whole run."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class PassMeasures:
    """The measures of one pass. r, q and w describe reducer keys, not ranks."""

    reducers: int
    map_input: int
    map_output: int
    r: float
    q: int
    w: int
    w_merge: int
    wire_bytes: int


def overall(passes: Sequence[PassMeasures]) -> PassMeasures:
    """A run as a whole: r is the pairs of all its passes over the first one's input, and q and w are the largest."""
    read, pairs = passes[0].map_input, sum(each.map_output for each in passes)
    return PassMeasures(
        reducers=sum(each.reducers for each in passes),
        map_input=read,
        map_output=pairs,
        r=pairs / read if read else 0.0,
        q=max(each.q for each in passes),
        w=max(each.w for each in passes),
        w_merge=max(each.w_merge for each in passes),
        wire_bytes=sum(each.wire_bytes for each in passes),
    )
