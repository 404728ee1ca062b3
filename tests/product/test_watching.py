"""The ledger, progress and Ctrl-C, none of which may change a product."""

import inspect
import json
import sys
from dataclasses import fields

import numpy as np
import pytest

import mrmul
from mrmul.matrix import generate
from mrmul.runtime.progress import Progress
from mrmul.spgemm import product
from mrmul.spgemm.local import multiply
from mrmul.spgemm.options import Options
from oracles import assert_same_bits
from ranks import launch

A = generate.uniform(400, 400, 10)


@pytest.mark.parametrize("options", [{}, {"mask": A}, {"mask": A, "complement": True}, {"top_k": 3}])
def test_a_ledger_keeps_the_shortcut_and_counts_as_the_executor_does(options, monkeypatch):
    expected = mrmul.matmul(A, A, grid=(1, 1), mapping="aware", ledger=(planned := mrmul.Ledger()), **options)
    monkeypatch.delattr(product, "execute_plan")
    assert_same_bits(mrmul.matmul(A, A, ledger=(ledger := mrmul.Ledger()), **options), expected)
    for name in ("reducers", "map_input", "map_output", "q", "w", "w_merge", "reduce_output", "load"):
        assert getattr(ledger.passes[0], name) == getattr(planned.passes[0], name), name


def test_a_ledger_keeps_the_dense_kernels(monkeypatch):
    monkeypatch.delattr(product, "execute_product")
    result = mrmul.matmul(A, dense := np.ones((400, 8)), ledger=(ledger := mrmul.Ledger()))
    np.testing.assert_allclose(result, A @ dense)
    assert (ledger.passes[0].q, ledger.passes[0].w) == (A.nnz + dense.size, A.nnz * 8)


COLD = """
import json, time, mrmul, scipy.sparse as sp
A, began = sp.eye_array(100, format="csr"), time.perf_counter()
mrmul.matmul(A, A, semiring=(max, lambda x, y: x * y), ledger=(ledger := mrmul.Ledger()))
print(json.dumps([ledger.compile_seconds, sum(ledger.passes[0].seconds.values()), time.perf_counter() - began]))
"""


@pytest.mark.thorough
def test_compiling_is_booked_apart():
    compiling, running, whole = json.loads(launch([sys.executable, "-c", COLD]).stdout)
    assert running < compiling < whole  # a user's semiring is compiled in every process


def test_every_product_call_takes_every_option():
    for call in (mrmul.matmul, mrmul.prepare, mrmul.plan):
        assert {option.name for option in fields(Options)} < set(inspect.signature(call).parameters)
    prepared = mrmul.prepare(A, A, ledger=(ledger := mrmul.Ledger()))
    assert prepared(A, A).nnz == ledger.passes[0].reduce_output == (A @ A).nnz


LONG = {
    "plain": lambda a, **more: mrmul.matmul(a, a, **more),
    "top-k": lambda a, **more: mrmul.matmul(a, a, top_k=2, **more),
    "masked": lambda a, **more: mrmul.matmul(a, a, mask=a, **more),
    "symmetric": lambda a, **more: mrmul.matmul(a, a.T, **more),
    "grid": lambda a, **more: mrmul.matmul(a, a, grid=(1, 1), **more),
    "dense": lambda a, **more: mrmul.matmul(a, np.ones((a.shape[1], 2048)), **more),
}


@pytest.fixture(scope="module")
def long_operand():
    return generate.uniform(3000, 3000, 700)


@pytest.mark.thorough
@pytest.mark.parametrize("name", LONG)
def test_a_long_product_returns_to_python_in_short_steps(name, long_operand, monkeypatch):
    """That is where Ctrl-C is heard."""
    shares = []
    monkeypatch.setattr(Progress, "advance", lambda _, share: shares.append(share))
    monkeypatch.setattr(multiply, "_SECONDS_A_BATCH", 0.001)
    LONG[name](long_operand, threads=1)
    assert sum(0 < share < 1 for share in shares) >= 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("is_terminal", "mark"), [(True, "\rmultiplying [#"), (False, "mrmul: multiplying: ")]
)
def test_progress_is_shown_when_asked_for(is_terminal, mark, long_operand, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    for name in ("seconds_before_bar", "seconds_between_lines"):
        monkeypatch.setattr(Progress, name, 0)
    monkeypatch.setattr(Progress, "by_default", False)
    LONG["top-k"](long_operand, threads=1)
    assert not capsys.readouterr().err
    LONG["top-k"](long_operand, threads=1, progress=True)
    assert mark in capsys.readouterr().err
