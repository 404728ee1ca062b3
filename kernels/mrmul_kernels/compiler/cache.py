"""A disk cache of machine code that cannot give wrong answers.

Numba's own cache misses edits to helpers in other files, and processes that compile at once can swap the
entries of its shared index. Here each specialisation is one file, named by everything that its code depends
on and renamed into place, so there is no index to race for.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from mrmul_kernels.clock import NOTICE

# Types built from a user's functions carry this in their name: the code behind them can change unseen.
UNCACHEABLE = "Uncacheable"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    if chosen := os.environ.get("MRMUL_CACHE_DIR"):
        return Path(chosen)
    shared = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(shared or os.path.expanduser("~/.cache"), "mrmul")  # noqa: PTH111 (Path's raises with no home)


@cache
def _sources_digest(module: str) -> str:
    """A hash of the whole kernel package, and of a kernel's own file if it lies elsewhere."""
    sources = sorted({*Path(__file__).parents[1].rglob("*.py"), Path(module)})
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class KernelCache(NullCache):
    """One kernel's specialisations. A missing, damaged or unwritable cache only costs a compilation."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def _path(self, signature: object, context: BaseContext) -> Path:
        identity = (
            self._function.__module__,
            str(signature),
            _sources_digest(self._function.__code__.co_filename),
            context.codegen().magic_tuple(),  # the CPU's name and features, for clusters of mixed nodes
            (sys.version, np.__version__, numba.__version__, llvmlite.__version__),
            (numba.config.BOUNDSCHECK, int(numba.config.OPT)),
        )
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()
        return cache_folder() / f"{self._function.__name__}-{digest[:32]}.kernel"

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        with suppress(OSError):
            stored = self._path(sig, target_context).read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(code).digest() == checksum:
                # Machine code needs only Numba's runtime. Its compiler's tables would take 0.3 s to load.
                rtsys.initialize(target_context)
                return CompileResult._rebuild(target_context, *pickle.loads(code))
        NOTICE.begin()
        return None

    def save_overload(self, sig: object, cres: CompileResult) -> None:
        if UNCACHEABLE in str(sig) or cres.library.has_dynamic_globals:
            return
        path = self._path(sig, cres.target_context)
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        code = dumps(cres._reduce())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            try:
                temporary.write_bytes(hashlib.sha256(code).digest() + code)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
