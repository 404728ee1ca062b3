"""Every path that a product can take, crossed with every kind of input, against the naive oracle."""

from functools import cache, partial
from itertools import combinations, product
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from value_kinds import KINDS, USERS

import mrmul
from interrupting import stopped_in
from oracles import assert_entries, everywhere, naive_product, random_matrix, spread
from ranks import on_ranks

pytestmark = pytest.mark.thorough

LAYOUTS = {
    "auto": {},
    "limited": {"max_q": 10**9},
    "naive": {"algorithm": "naive"},
    "two-pass": {"algorithm": "two-pass"},
    "rows": {"grid": (3, 1)},
    "banded": {"grid": (2, 3)},
    "blocked": {"grid": (2, 2, 3)},
}
PATHS = {
    "call": ["matmul", "prepared", "checkpoint", "resumed"],
    "operands": ["SciPy", "distributed", "on disk"],
    "transposed": ["", "A", "B", "AB"],
    "layout": list(LAYOUTS),
    "mapping": [None, "aware", "oblivious"],
    "out": [None, "bands", "npz", "npy", "parquet", "mtx", "csv.gz"],
    "ledger": [False, True],
}
WIDTHS = ["narrow", "wide columns", "wide inner"]
# Each kind keeps to one filter, because each pair compiles on its own.
FILTERS = {
    "uint64-plus_times": {"mask": ..., "structural": True},
    "large-int64-plus_times": {"threshold": 2**40},
    "complex64-plus_times": {"mask": ...},
    "uint8-or_and": {"mask": ..., "complement": True},
    "int32-plus_pair": {"mask": ...},
    "float64-min_plus": {"top_k": 3},
    "float32-max_times": {"mask": ..., "complement": True, "threshold": 2, "top_k": 2},
}
WIDE, BUDGET = 2**34, 2**20


class Case(NamedTuple):
    call: str
    operands: str
    transposed: str
    layout: str
    mapping: str | None
    out: str | None
    ledger: bool
    width: str
    kind: int

    @property
    def is_possible(self):
        """No matrix is stored with 2**34 rows, and no dense file or naive grid has so many columns."""
        if self.width == "wide columns":
            return "B" not in self.transposed and self.out != "npy" and self.layout != "naive"
        return self.width == "narrow" or self.transposed == "B"

    @property
    def crossings(self):
        """Each step of its path with its kind of values, and each two steps with its width."""
        steps = list(zip(PATHS, self, strict=False))
        return {(step, self.kind) for step in [*steps, self.width]} | {
            (*pair, self.width) for pair in combinations(steps, 2)
        }


@cache
def cases():
    """Seeded draws, each the best of several, until they have every crossing that is possible."""
    random, levels = Random(0), [*PATHS.values(), WIDTHS, range(len(KINDS))]
    every_path = (Case(*path, 0) for path in product(*levels[:-1]))
    missing = set().union(*(case.crossings for case in every_path if case.is_possible))
    missing |= {(step, kind) for step, *rest in missing if rest == [0] for kind in levels[-1]}
    chosen = []
    while missing:
        drawn = [Case(*map(random.choice, levels)) for _ in range(200)]
        best = max(
            (case for case in drawn if case.is_possible), key=lambda case: len(case.crossings & missing)
        )
        if best.crossings & missing:
            chosen.append(best)
            missing -= best.crossings
    return chosen


def widened(matrix):
    """With its columns spread out, so that none survives a cut to 32 bits."""
    matrix = sp.csr_array(matrix)
    columns = 2**31 + matrix.indices.astype(np.int64) * ((WIDE - 2**31) // matrix.shape[1])
    return sp.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], WIDE))


def with_terms_that_cancel(a, b):
    """Two more inner indices, one at each end, whose terms are ±2**80."""
    column, row = (sp.csr_array(np.full(shape, 2**40)) for shape in ((a.shape[0], 1), (1, b.shape[1])))
    return sp.hstack([column, a, column], "csr"), sp.vstack([row, b, -row], "csr")


def with_ballast(a, b, ranks):
    """Entries that meet no others, and make each rank's share too large to stay in memory."""
    (m, _), (_, p), dtype = a.shape, b.shape, a.dtype
    count = ranks * BUDGET // (4 * min(m, p) * (4 + dtype.itemsize))
    full, empty = (lambda shape: sp.csr_array(np.ones(shape, dtype))), partial(sp.csr_array, dtype=dtype)
    return (
        sp.hstack([full((m, count)), a, empty((m, count))], "csr"),
        sp.vstack([empty((count, p)), b, full((count, p))], "csr"),
    )


def placed(matrix, is_transposed, how, path, comm, random):
    stored = sp.csr_array(matrix.T if is_transposed else matrix)
    if how != "SciPy":
        stored = spread(stored, comm, random)
    if how == "on disk":
        stored.write(path)
        stored = mrmul.DistMatrix.read(path, comm, memory=BUDGET)
        assert not stored.in_memory or path.stem == "mask"
    return stored.T if is_transposed else stored


def draw_input(case, comm, folder, random):
    """The operands and filters as the product gets them, and the entries that it must give."""
    kind = KINDS[case.kind]
    a, b, mask = (random_matrix(random, shape, 0.25, whole=True) for shape in ((19, 14), (14, 23), (19, 23)))
    a, b = kind.on(a, b, random)
    if kind.scale > 1:
        a, b = with_terms_that_cancel(a, b)
    columns = widened if case.width == "wide columns" else sp.csr_array
    meaning, mask = {"semiring": kind.semiring, **FILTERS.get(str(kind), {})}, columns(mask)
    expected = naive_product(a, columns(b), **meaning | {"mask": mask if "mask" in meaning else None})
    if case.operands == "on disk":
        a, b = with_ballast(a, b, comm.size if comm else 1)
    a, b = (widened(a), widened(b.T).T) if case.width == "wide inner" else (a, columns(b))
    ways = dict.fromkeys(["A", "B", "mask"], case.operands)
    if comm and case.operands == "SciPy":  # or each rank would work alone
        ways[random.choice(["A", "B"])] = "distributed"
    a, b, mask = (
        placed(matrix, name in case.transposed, ways[name], folder / f"{name}.bands", comm, random)
        for name, matrix in (("A", a), ("B", b), ("mask", mask))
    )
    return a, b, meaning | ({"mask": mask} if "mask" in meaning else {}), expected


def check_case(case, comm, folder, random):
    a, b, meaning, expected = draw_input(case, comm, folder, random)
    options = meaning | LAYOUTS[case.layout] | {"mapping": case.mapping}
    if case.operands == "on disk":  # a reducer of a coarse grid needs more
        options["memory"] = BUDGET * (1 if case.layout in ("auto", "naive", "two-pass") else 16)
    out, ledger = case.out and folder / f"c.{case.out}", mrmul.Ledger() if case.ledger else None
    if case.call == "prepared":
        multiply = mrmul.prepare(a, b, **options)
    else:
        multiply = partial(
            mrmul.matmul, checkpoint=None if case.call == "matmul" else folder / "saved", **options
        )
    if case.call == "resumed":
        with stopped_in("multiply"):
            multiply(a, b, out=out)
    result = multiply(a, b, out=out, ledger=ledger)
    if ledger:
        assert ledger.passes[0].map_input > 0
        assert (ledger.tasks.resumed > 0) == (case.call == "resumed")
    shape = a.shape[0], b.shape[1]
    if out:
        result = mrmul.read(out, shape=shape if case.out == "csv.gz" else None)
    elif isinstance(result, mrmul.DistMatrix):
        result = everywhere(result)
    if case.out == "npy":
        expected = {at: value for at, value in expected.items() if value != 0}
    assert result.shape == shape
    assert result.dtype == KINDS[case.kind].result or case.out in ("mtx", "csv.gz")
    assert_entries(result, expected)


def check_cases(comm, folder):
    for number, case in enumerate(cases()):
        if comm and KINDS[case.kind].semiring is USERS and case.layout in ("two-pass", "blocked"):
            continue  # every rank would compile the second pass afresh, on every run
        Path(folder, str(number)).mkdir(exist_ok=True)
        try:
            check_case(case, comm, Path(folder, str(number)), np.random.default_rng(number))
        except BaseException as error:
            error.add_note(f"In case {number}, {KINDS[case.kind]}: {case}")
            raise


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_every_path_with_every_input(ranks, tmp_path):
    assert FILTERS.keys() <= set(map(str, KINDS))
    on_ranks(ranks, check_cases, tmp_path)
