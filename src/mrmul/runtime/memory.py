"""Sizes in bytes, and how much memory the machine has for a rank."""

import math
import numbers
import os
import re
import resource
import time
from collections.abc import Iterator
from functools import lru_cache

from mrmul.runtime.system import free_memory, mapped_and_resident_bytes

_PREFIXES = "KMGTP"
# The rest is left to the interpreter, MPI, the page cache and errors of estimate.
_SHARE_OF_FREE = 0.85
LEAST_BUDGET = 2**20


def parse_size(size: int | float | str) -> int:
    """Bytes from a number, or from text such as `2G`, `1.5 GiB` or `500mb`. K is 1,024, as in SLURM."""
    if isinstance(size, numbers.Real) and 0 < size < math.inf:
        return math.ceil(size)
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+)\s*(?:([{_PREFIXES}])I?)?B?", str(size).strip().upper())
    if not match or not float(match[1]):
        raise ValueError(f"{size!r} is not a size: give a positive number of bytes, or one like 500M or 2G")
    return math.ceil(float(match[1]) * 1024 ** (_PREFIXES.index(match[2]) + 1 if match[2] else 0))


def format_size(size: float) -> str:
    """Bytes for people to read."""
    power = min(int(math.log(max(size, 1), 1024)), len(_PREFIXES))
    return f"{size / 1024**power:,.1f} {_PREFIXES[power - 1]}iB" if power else f"{size:,.0f} B"


def default_budget(ranks_on_node: int) -> int:
    """One rank's share of what is still free under the tightest limit: machine, cgroup, SLURM or ulimit."""
    mapped, resident = mapped_and_resident_bytes()
    limits = [_free_on_node(int(time.monotonic())) // ranks_on_node]
    limits += [limit // ranks_on_node - resident for limit in _slurm_limits()]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - mapped)
    return max(LEAST_BUDGET, int(min(limits) * _SHARE_OF_FREE))


@lru_cache(maxsize=1)
def _free_on_node(_second: int) -> int:
    """Looked up once a second, since it takes as long as a small product."""
    return free_memory()


def _slurm_limits() -> Iterator[int]:
    """The job's memory on this node. SLURM gives megabytes, and 0 for all that there is."""
    if per_node := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        yield per_node * 2**20
    if per_cpu := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        yield per_cpu * int(os.environ.get("SLURM_CPUS_ON_NODE", 1)) * 2**20
