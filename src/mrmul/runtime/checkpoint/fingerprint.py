"""Telling whether two runs have the same files and the same code, in different processes."""

import dis
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType

import numpy as np
from scipy.sparse import csr_array, issparse

from mrmul.runtime import stopping
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import equal_part
from mrmul.runtime.records import file_checksum, joined_checksum

_BYTES_AT_ONCE = 2**26
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), f"{Path(__file__).parents[2]}/")
_DEEPEST = 32
# A dict that was filled from a set has another order in each process.
_UNORDERED = (set, frozenset, dict, frozendict)


def files_fingerprint(group: Group, files: Sequence[tuple[Path, int]]) -> str:
    """Of the names and contents of (path, size) pairs. Collective: the ranks share the reading."""
    runs = [
        (path, start, min(size - start, _BYTES_AT_ONCE))
        for path, size in files
        for start in range(0, size, _BYTES_AT_ONCE)
    ]
    own = []
    for path, start, size in (runs[at] for at in equal_part(len(runs), group.rank, group.size)):
        stopping.stop_if_asked()
        own.append((file_checksum(path, start, size), size))
    content = joined_checksum(run for theirs in group.allgather(own) for run in theirs)
    names = fingerprint([(path.name, size) for path, size in files])
    first = "".join(path.name for path, _ in files[:1]) + f" and {len(files) - 1:,} more" * (len(files) > 1)
    return f"{first} ({sum(size for _, size in files):,} bytes, checksum {content:08x}{names[:8]})"


def fingerprint(value: object) -> str:
    """Of plain data, or of a function with its code and the variables that it names. Checkpoints store it.

    A library's functions and classes count by name alone, and its objects by `repr`.
    """
    return _Walk().digest(value)[:16]


def deep_fingerprint(value: object) -> str:
    """Like `fingerprint`, and of what the code imports, the modules' variables and the objects' whole state too."""
    return _DeepWalk().digest(value)[:16]


class _Walk:
    """Hashes a value from its parts."""

    def __init__(self) -> None:
        self._above: list[int] = []
        self._seen: set[FunctionType | type] = set()

    def digest(self, value: object) -> str:
        if isinstance(value, str | bytes | int | float | complex | None):
            text = repr(value)
        elif id(value) in self._above or len(self._above) > _DEEPEST:
            text = "..."
        elif isinstance(value, FunctionType | type) and value in self._seen:
            text = value.__qualname__
        else:
            if isinstance(value, FunctionType | type):
                self._seen.add(value)
            self._above.append(id(value))
            parts = [self.digest(part) for part in self._parts(value)]
            self._above.pop()
            text = type(value).__name__ + "".join(sorted(parts) if isinstance(value, _UNORDERED) else parts)
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, list | tuple | set | frozenset | dict | frozendict):
            return value.items() if isinstance(value, dict | frozendict) else value
        if isinstance(value, np.ndarray):
            content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
            return value.dtype.str, value.shape, content
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, ModuleType):
            file = _own_file(getattr(value, "__file__", None))
            return value.__name__, file and file_checksum(file)
        if isinstance(value, type):
            if _is_library(value):
                return [value.__qualname__]
            return value.__bases__, dict(filter(_is_behaviour, vars(value).items()))
        if isinstance(value, property):
            return [value.fget]
        if hasattr(value, "__wrapped__"):  # compiled, cached or static
            return [value.__wrapped__]
        return self._object_parts(value)

    def _function_parts(self, function: FunctionType) -> Iterable[object]:
        if function.__code__.co_filename.startswith(_LIBRARIES):
            return function.__module__, function.__qualname__, _cells(function)
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, *defaults, _cells(function), _named(function, function.__globals__)

    def _object_parts(self, value: object) -> Iterable[object]:
        if is_dataclass(value):
            return type(value), [getattr(value, field.name, None) for field in fields(value)]
        if not _is_library(type(value)):
            return type(value), getattr(value, "__dict__", None)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        return [re.sub(r"0x[0-9a-f]{6,}", "", repr(value))]


class _DeepWalk(_Walk):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, tuple[object, str]] = {}
        """Objects that refer to each other would otherwise be walked along every path."""

    def digest(self, value: object) -> str:
        if isinstance(value, str | bytes | int | float | tuple | None) or id(value) in self._above:
            return super().digest(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, super().digest(value)
        return self._known[id(value)][1]

    def _function_parts(self, function: FunctionType) -> Iterable[object]:
        if function.__code__.co_filename.startswith(_LIBRARIES):
            return [_cells(function)]
        reached = [*_cells(function), *_named(function, function.__globals__).values(), *_imported(function)]
        modules: dict[str, tuple[ModuleType, dict[str, object]]] = {}
        while reached:
            if isinstance(module := reached.pop(), ModuleType) and module.__name__ not in modules:
                named = _named(function, vars(module))
                reached += named.values()
                if not _own_file(
                    getattr(module, "__file__", None)
                ):  # its other variables are the process's state
                    named = {
                        name: value for name, value in named.items() if isinstance(value, Number | np.ndarray)
                    }
                modules[module.__name__] = module, named
        return *super()._function_parts(function), modules, vars(function)

    def _object_parts(self, value: object) -> Iterable[object]:
        if issparse(value):  # its state includes flags that are set on first use
            rows = csr_array(value).sorted_indices()
            return rows.shape, rows.indptr, rows.indices, rows.data
        if type(value).__module__.startswith("mrmul.") and is_dataclass(value):
            return [[getattr(value, field.name) for field in fields(value)]]
        try:  # as pickle would take it apart
            state = value.__reduce_ex__(4)
        except Exception:
            return super()._object_parts(value)
        if isinstance(state, str):
            return [state]
        return type(value), *(list(part) if isinstance(part, Iterator) else part for part in state[1:])


def _own_file(name: str | None) -> Path | None:
    return Path(name) if name and not name.startswith(_LIBRARIES) and Path(name).is_file() else None


def _is_behaviour(member: tuple[str, object]) -> bool:
    return isinstance(member[1], FunctionType) or not member[0].startswith(("__", "_abc_"))


def _is_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return file.startswith(_LIBRARIES) if file else kind.__module__ in sys.builtin_module_names


def _cells(function: FunctionType) -> list[object]:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not bound yet
            cells.append(cell.cell_contents)
    return cells


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)


def _named(function: FunctionType, variables: Mapping[str, object]) -> dict[str, object]:
    """The variables whose names occur in a function."""
    names = (name for code in _code_within(function.__code__) for name in code.co_names)
    return {name: _resolved(variables[name]) for name in names if name in variables}


def _resolved(variable: object) -> object:
    """What a lazy import stands for, whether or not it has been used yet."""
    with suppress(Exception):  # the function will say so itself, if it gets there
        return variable.resolve() if isinstance(variable, LazyImportType) else variable
    return None


def _imported(function: FunctionType) -> Iterator[ModuleType]:
    """The user's own modules that a function imports when it runs."""
    for code in _code_within(function.__code__):
        for before, _, step in zip(*(list(dis.get_instructions(code))[at:] for at in range(3)), strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(Exception):  # the function will say so itself, if it gets there
                    name = resolve_name(
                        "." * before.argval + step.argval, function.__globals__.get("__package__")
                    )
                    spec = find_spec(top := name.partition(".")[0])
                    if spec and (spec.origin is None or _own_file(spec.origin)):
                        yield from map(import_module, (name, top))
