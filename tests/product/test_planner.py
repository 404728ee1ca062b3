import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from oracles import assert_same_bits, everywhere
from ranks import on_ranks


def even_rows(matrix, comm):
    cuts = matrix.indptr.searchsorted(np.linspace(0, matrix.nnz, comm.size + 1))
    cuts[-1] = matrix.shape[0]
    return mrmul.DistMatrix.from_rows(matrix[cuts[comm.rank] : cuts[comm.rank + 1]], comm)


def measured(a, b, **options):
    ledger = mrmul.Ledger()
    mrmul.matmul(a, b, ledger=ledger, **options)
    return ledger


def wire(ledger):
    return sum(record.wire_bytes for record in ledger.passes) + ledger.assembly_bytes


def check_sixteen_ranks(comm):
    for matrix, is_mesh in ((generate.stencil((40, 40, 12)), True), (generate.rmat(12, 8), False)):
        a = even_rows(matrix, comm)
        runs = {}
        for name, options in (
            ("auto", {}), ("oblivious", {"grid": (4, 4)}), ("aware", {"grid": (4, 4), "mapping": "aware"}),
        ):  # fmt: skip
            runs[name] = ledger = measured(a, a, **options)
            predicted = mrmul.plan(matrix, matrix, ranks=16, **options)
            tolerance = 0 if name == "oblivious" else 0.1
            assert predicted.grid == ledger.grid
            assert predicted.passes[0].r == pytest.approx(ledger.passes[0].r, rel=tolerance)
            assert predicted.passes[0].q == pytest.approx(ledger.passes[0].q, rel=tolerance)
        assert wire(runs["aware"]) <= 1.1 * wire(runs["oblivious"])
        assert not is_mesh or wire(runs["auto"]) <= wire(runs["oblivious"]) / 4
        work = [part.work for part in runs["auto"].passes[0].by_rank]
        assert max(work) <= 1.15 * np.mean(work)


@pytest.mark.thorough
def test_sixteen_ranks():
    on_ranks(16, check_sixteen_ranks)


def check_tall_and_thin(comm):
    matrix = generate.uniform(400_000, 30, 8)
    a = even_rows(matrix, comm)
    ledger = mrmul.Ledger()
    assert_same_bits(everywhere(mrmul.matmul(a.T, a, ledger=ledger)), matrix.T.tocsr() @ matrix)
    assert len(ledger.passes) == 1
    assert "reproducible=False" in str(mrmul.plan(a.T, a))
    free = measured(a.T, a, reproducible=False)
    assert free.grid == [1, 1, comm.size]
    assert wire(free) < wire(ledger) / 10
    counts = a.map_rows(lambda rows: rows.ceil())
    assert measured(counts.T, counts).grid == [1, 1, comm.size]


@pytest.mark.thorough
def test_two_passes_are_taken_only_where_the_bits_stay_or_may_change():
    on_ranks(3, check_tall_and_thin)


def test_banded_without_a_grid_moves_the_fewest_bytes():
    small, large = generate.uniform(40, 50_000, 4), generate.uniform(50_000, 3000, 8)
    assert mrmul.plan(small, large, ranks=4, algorithm="banded").grid == [1, 4, 1]
    assert mrmul.plan(large.T, small.T, ranks=4, algorithm="banded").grid == [4, 1, 1]


@pytest.mark.parametrize(("limit", "grid"), [({"max_q": 2048}, [4, 4, 1]), ({"max_w": 4096}, [8, 8, 1])])
def test_a_limit_gives_the_models_grid(limit, grid):
    a = generate.dense(64, 64)
    assert measured(a, a, **limit).grid == grid


@pytest.mark.parametrize("algorithm", ["auto", "banded"])
@pytest.mark.parametrize("name", ["q", "w"])
def test_an_impossible_limit_names_one_that_works(algorithm, name):
    a = generate.rmat(7)
    with pytest.raises(ValueError, match="the least that would work") as refusal:
        mrmul.plan(a, a, algorithm=algorithm, **{f"max_{name}": 1})
    least = int(str(refusal.value).rpartition(f"max_{name}=")[2])
    ledger = measured(a, a, algorithm=algorithm, **{f"max_{name}": least})
    assert max(getattr(record, name) for record in ledger.passes) <= least


def test_two_passes_emit_fewer_pairs_exactly_where_q_is_under_n_squared():
    n, a = 64, generate.dense(64, 64)

    def run(*grid):
        passes = measured(a, a, grid=grid).passes
        return passes[0].q, sum(record.map_output for record in passes)

    assert run(2, 2) == (n * n, 4 * n * n)
    assert run(1, 1, 2) == run(2, 2)
    assert run(8, 8) == (1024, 65_536)
    assert run(2, 2, 4) == (1024, 32_768)
    assert run(1, 1)[1] < run(1, 1, 2)[1]


@pytest.mark.parametrize("make", [lambda: generate.rmat(13, 8), lambda: generate.stencil((30, 30, 30), 27)])
@pytest.mark.parametrize("options", [{}, {"top_k": 50}, {"threshold": 0.9}])
def test_the_results_size_is_estimated(make, options):
    a = make()
    actual = mrmul.matmul(a, a, **options).nnz
    assert mrmul.plan(a, a, ranks=64, **options).result_entries == pytest.approx(actual, rel=0.2)


def test_a_plan_of_nothing():
    assert mrmul.plan(sp.csr_array((0, 0)), sp.csr_array((0, 3)), ranks=5).result_entries == 0


@pytest.mark.parametrize(
    ("make", "options", "tolerance"),
    [
        (lambda: generate.dense(32, 32), {}, 1e-12),
        (lambda: generate.dense(32, 32), {"mask": generate.uniform(32, 32, 5)}, 1e-12),
        (lambda: generate.stencil((30, 30)), {}, 0.05),
        (lambda: generate.rmat(9), {}, 0.05),
        (lambda: generate.rmat(9), {"top_k": 2}, 0.05),  # partial sums cannot be filtered
    ],
)
def test_plan_and_sweep_mean_the_same_by_r_q_and_w(make, options, tolerance):
    a = make()
    for run in mrmul.sweep(a, a, grids=[(4, 2), (1, 1, 2), (2, 2, 8)], **options):
        planned = mrmul.plan(a, a, grid=(run.g1, run.g2, run.g3), mapping=run.mapping, **options)
        assert run.r == run.pairs / (2 * a.nnz)
        assert planned.r == pytest.approx(run.r, rel=tolerance if run.passes == 2 else 1e-12)
        assert planned.q == run.q
        assert planned.w == run.w or "mask" in options  # a plan counts the work that a mask may save
        assert str(planned).splitlines()[2].split()[2] == f"{'~' * (run.passes == 2)}{planned.r:,.3f}"
        assert planned.to_dict()["r"] == planned.r
