"""How good the planner's choices and forecasts are, and what they cost."""

import json
import math
import time

import pytest

import mrmul
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.memory import format_size
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.estimate_nnz import OperandStatistics
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import validate
from racing import best_times
from ranks import on_ranks
from suite import EVERY_THIRD, FILES, operands
from test_ranks import own_rows

MESHES_AND_GRAPHS = [name for name in ("wave", "bcsstk17", "email-Enron") if name in FILES] + [
    "stencil-27",
    "rmat-14",
]


def placed(comm, name):
    return [mrmul.DistMatrix.from_rows(own_rows(matrix, comm), comm) for matrix in operands(name)]


def report(comm, figures):
    if comm.rank == 0:
        print(json.dumps(figures))


def try_every_grid(comm, name):
    a, b = placed(comm, name)

    def planning():
        problem = validate(a.stored, b.stored, Options(), Workspace(a.group))
        Planner(OperandStatistics(problem), Request(), comm.size).choose()

    contenders = {"mrmul": lambda: a @ b, "(planning)": planning}
    for grid in ("2x1", "1x2"):
        contenders[grid] = lambda grid=grid: mrmul.matmul(a, b, grid=grid, mapping="aware")
    report(comm, best_times(contenders, lambda seconds: max(comm.allgather(seconds))))


@pytest.mark.parametrize("name", [*MESHES_AND_GRAPHS, "documents"])
def test_auto_against_every_grid(record, name):
    record(
        "auto against each one-pass grid, two ranks",
        name,
        lambda: json.loads(on_ranks(2, try_every_grid, name)),
    )


@pytest.mark.parametrize("name", EVERY_THIRD)
def test_result_size(note, name):
    a, b = operands(name)
    note(
        "the result's size",
        matrix=name,
        **{"estimate / actual": f"{mrmul.plan(a, b).result_entries / mrmul.matmul(a, b).nnz:.2f}"},
    )


def count_traffic(comm, name):
    a, b = placed(comm, name)
    figures = {}
    for run, options in (
        ("auto", {}),
        ("oblivious", {"grid": "4x4"}),
        ("aware", {"grid": "4x4", "mapping": "aware"}),
    ):
        mrmul.matmul(a, b, ledger=(ledger := mrmul.Ledger()), **options)
        (first,) = ledger.passes
        work = [rank.work for rank in first.by_rank]
        figures[run] = {
            "r": first.r, "q": first.q, "wire": first.wire_bytes, "assembly": ledger.assembly_bytes,
            "planning": ledger.planning_bytes, "balance": max(work) * comm.size / sum(work), "grid": ledger.grid,
        }  # fmt: skip
    report(comm, figures)


@pytest.mark.parametrize("name", MESHES_AND_GRAPHS)
def test_sixteen_ranks(note, name):
    runs = json.loads(on_ranks(16, count_traffic, name))
    auto, whole, predicted = (
        runs["auto"],
        runs["oblivious"]["wire"],
        mrmul.plan(*operands(name), ranks=16).passes[0],
    )
    shares = {
        "auto": (auto["wire"] + auto["assembly"]) / whole, "its planning": auto["planning"] / whole,
        "aware 4x4": runs["aware"]["wire"] / whole, "balance": auto["balance"],
        "forecast r": predicted.r / auto["r"], "forecast q": predicted.q / auto["q"],
    }  # fmt: skip
    title = "16 ranks: bytes over those of the oblivious 4x4 shuffle; forecasts over measurements"
    note(
        title,
        matrix=name,
        grid="x".join(map(str, auto["grid"])),
        **{key: f"{share:.2f}" for key, share in shares.items()},
    )


@pytest.mark.parametrize("ranks", [64, 1024, 4096])
@pytest.mark.parametrize("name", MESHES_AND_GRAPHS)
def test_many_ranks(note, name, ranks):
    a, b = operands(name)
    began = time.perf_counter()
    plans = {"auto": mrmul.plan(a, b, ranks=ranks)}
    seconds = time.perf_counter() - began
    plans |= {
        kind: mrmul.plan(a, b, ranks=ranks, grid=grid)
        for kind, grid in (("1D", (ranks, 1)), ("2D", (math.isqrt(ranks),) * 2))
    }
    figures = {kind: f"{format_size(plan.wire_bytes)}, {plan.balance:.2f}" for kind, plan in plans.items()}
    grid = "x".join(map(str, plans["auto"].grid))
    note(
        "predicted traffic and balance",
        matrix=name,
        ranks=ranks,
        grid=grid,
        **figures,
        planning=f"{seconds:.1f} s",
    )
