"""A rank's cost must not grow with the cluster. These are counts; the benchmarks have the times."""

import json
import time
import tracemalloc
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate, local_rows
from mrmul.matrix.numbering import Numbering
from mrmul.runtime import alltoallv
from mrmul.runtime.spill import SpillFile
from mrmul.spgemm import passes
from oracles import assert_same_bits, everywhere, spread
from ranks import on_ranks
from traffic import mesh_rows, traffic_of, watched


def costs_on(comm):
    comm, counts = watched(comm)
    a = mrmul.DistMatrix.from_rows(mesh_rows(comm, 60), comm)
    x, figures = mrmul.DistArray.from_rows(np.ones((3600, 2)), comm), {}
    for name, operands in {"A·A": (a, a), "A·Aᵀ": (a, a.T), "Aᵀ·A": (a.T, a), "Aᵀ·X": (a.T, x)}.items():
        mrmul.matmul(*operands)  # which loads the kernels
        a.stored.derived.clear()
        counts.clear()
        tracemalloc.start()
        mrmul.matmul(*operands)
        own = {**counts, "memory": tracemalloc.get_traced_memory()[1]}
        tracemalloc.stop()
        figures[name] = {figure: max(comm.allgather(own[figure])) for figure in sorted(own)}
    counts.clear()
    mrmul.matmul(a, a)
    mean = np.mean(comm.allgather(counts["bytes"]))
    _, shuffled, planning = traffic_of(a, a)
    whole = a.gather()
    predicted = whole is not None and mrmul.plan(whole, whole, ranks=comm.size).wire_bytes / comm.size
    return figures | {"mean": mean, "shuffled": shuffled, "planning": planning, "predicted": predicted}


def count_a_mesh(comm):
    few = comm.Split(comm.rank // 4)
    on_few = costs_on(few) if comm.rank < 4 else None
    waiting = comm.Ibarrier()
    while not waiting.Test():
        time.sleep(0.02)
    on_all = costs_on(comm)
    if comm.rank == 0:
        print(json.dumps([on_few, on_all]))


@pytest.mark.thorough
def test_a_ranks_costs_on_4_ranks_and_on_32():
    few, many = json.loads(on_ranks(32, count_a_mesh))
    assert many["A·A"]["bytes"] <= 1.5 * few["A·A"]["bytes"] + 1000 * 32
    assert many["A·A"]["memory"] <= 1.15 * few["A·A"]["memory"]
    for name in ("A·A", "A·Aᵀ", "Aᵀ·A", "Aᵀ·X"):
        assert many[name]["rounds"] <= few[name]["rounds"], name
        assert many[name]["bytes"] <= 1.5 * few[name]["bytes"] + 3000 * 32, name
        assert many[name]["memory"] <= 1.15 * few[name]["memory"] + 4000 * 32, name
    for ranks, run in ((4, few), (32, many)):
        assert run["planning"] <= 0.5 * run["shuffled"] + 1000 * ranks
        assert run["shuffled"] + run["planning"] == pytest.approx(run["mean"], rel=0.2)
        assert run["predicted"] == pytest.approx(run["mean"], rel=0.3)


def check_only_needed_rows_travel(comm):
    matrix = generate.uniform(30_000, 30_000, 4)
    cuts = np.arange(comm.size + 1) * 30_000 // comm.size
    own = matrix[cuts[comm.rank] : cuts[comm.rank + 1]]
    needed = np.unique(own.indices)
    needed = needed[(needed < cuts[comm.rank]) | (needed >= cuts[comm.rank + 1])]
    rows = np.mean(comm.allgather(needed.size))
    weighted, ones = (mrmul.DistMatrix.from_rows(part, comm) for part in (own, own.sign()))
    assert 4 * 12 * rows <= traffic_of(weighted, weighted)[1] <= (4 * 12 + 8) * rows + 100
    assert traffic_of(ones, ones)[1] <= (4 * 4 + 8) * rows + 100
    mrmul.prepare(weighted, weighted)(ones, ones, ledger=(ledger := mrmul.Ledger()))
    assert ledger.passes[0].wire_bytes == 8 * comm.size * (comm.size - 1)
    block = mrmul.DistArray.from_rows(np.ones((own.shape[0], 3)), comm)
    assert traffic_of(weighted, block)[1] == 3 * 8 * rows


def test_only_needed_rows_travel_and_equal_values_once():
    on_ranks(4, check_only_needed_rows_travel)


def banded(size, offsets, random):
    matrix = sp.diags_array(
        [np.ones(size - abs(offset)) for offset in offsets], offsets=offsets, format="csr"
    )
    matrix.data = random.standard_normal(matrix.nnz)
    return matrix


def check_interiors(comm, folder):
    random, size = np.random.default_rng(0), 4500
    cuts = np.arange(comm.size + 1) * size // comm.size
    head_starts, whole = [], passes.whole
    with ExitStack() as patched:
        patched.enter_context(mock.patch.object(alltoallv, "_SECONDS_BEFORE_OTHER_WORK", -1))
        patched.enter_context(
            mock.patch.object(passes, "whole", lambda *given: head_starts.append(1) or whole(*given))
        )
        for offsets in ([-30, -1, 0, 2, 30], [0, 1, 40], [1 - size, -1, 0, 1, size - 1]):
            a = banded(size, offsets, random)
            d = mrmul.DistMatrix.from_rows(a[cuts[comm.rank] : cuts[comm.rank + 1]], comm)
            for options in ({}, {"top_k": 2}, {"mask": a}, {"mask": a, "complement": True}):
                expected = mrmul.matmul(a, a, **options)
                unsplit = traffic_of(d, d, **options)[0].passes[0]
                with mock.patch.object(local_rows, "_LEAST_INTERIOR", 1):
                    product = mrmul.matmul(d, d, ledger=(ledger := mrmul.Ledger()), **options)
                    assert_same_bits(everywhere(product), expected)
                    assert_same_bits(everywhere(mrmul.prepare(d, d, **options)(d, d)), expected)
                    mrmul.matmul(d, d, out=Path(folder, "c.npz"), memory="1M", **options)
                    assert_same_bits(mrmul.read(Path(folder, "c.npz")), expected)
                    x = random.standard_normal((size, 3))
                    spread_x = mrmul.DistArray.from_rows(x[cuts[comm.rank] : cuts[comm.rank + 1]], comm)
                    np.testing.assert_array_equal((d @ spread_x).gather(everywhere=True), mrmul.matmul(a, x))
                for name in ("map_output", "q", "w", "w_merge", "reduce_output"):
                    assert getattr(ledger.passes[0], name) == getattr(unsplit, name), name
            assert_same_bits(mrmul.matmul(a, a), a @ a)
        assert sum(comm.allgather(len(head_starts))) > 0
        patched.enter_context(mock.patch.object(local_rows, "_LEAST_INTERIOR", 1))
        patched.enter_context(
            mock.patch.object(passes, "whole", side_effect=OverflowError("while rows travel"))
        )
        with pytest.raises(OverflowError, match="while rows travel"):
            for _ in range(1000):
                d @ d


@pytest.mark.thorough
def test_an_interior_goes_on_while_the_rest_travels(tmp_path):
    on_ranks(3, check_interiors, tmp_path, env={"MRMUL_ROUND_BYTES": "128"})


def stored(matrix, path, comm):
    spread(matrix, comm, np.random.default_rng(0)).write(path)
    on_disk = mrmul.DistMatrix.read(path, comm, memory="1M")
    assert not on_disk.in_memory
    return on_disk


def check_a_mesh_streams(comm, folder):
    a = generate.stencil((200, 200))
    on_disk, spilled, put = stored(a, Path(folder, "a.bands"), comm), [], SpillFile.put

    def counted(file, buffers):
        spilled.extend(array.nbytes for array in buffers)
        return put(file, buffers)

    with mock.patch.object(SpillFile, "put", counted):
        mrmul.matmul(
            on_disk, on_disk, out=Path(folder, "c.bands"), memory="1M", ledger=(ledger := mrmul.Ledger())
        )
    assert_same_bits(mrmul.read(Path(folder, "c.bands")), a @ a)
    assert ledger.grid[0] > 4 and sum(spilled) == 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_mesh_beyond_the_budget_is_read_in_place(ranks, tmp_path):
    on_ranks(ranks, check_a_mesh_streams, tmp_path)


def check_sums_keep_their_order(comm, folder):
    """No row of Aᵀ fits the budget beside a column of A."""
    a = generate.uniform(150_000, 4, 3)
    a.data -= 0.5
    on_disk, mask = stored(a, Path(folder, "a.bands"), comm), sp.csr_array(np.tri(4))
    for options in (
        {},
        {"top_k": 2, "mask": mask, "complement": True},
        {"checkpoint": Path(folder, "saved")},
    ):
        product = mrmul.matmul(on_disk.T, on_disk, memory="1M", ledger=(ledger := mrmul.Ledger()), **options)
        filters = {name: value for name, value in options.items() if name != "checkpoint"}
        assert_same_bits(everywhere(product), mrmul.matmul(a.T, a, **filters))
        assert len(ledger.passes) == 1 and sum(part.work for part in ledger.passes[0].by_rank) == 9 * 150_000
    assert "carries its sums" in mrmul.plan(on_disk.T, on_disk, memory="1M").reason
    assert len(traffic_of(on_disk.T, on_disk, memory="1M", reproducible=False)[0].passes) == 2


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 3])
def test_any_budget_keeps_the_bits(ranks, tmp_path):
    on_ranks(ranks, check_sums_keep_their_order, tmp_path)


@pytest.mark.parametrize("span", [40, 3000, 10**6, 2**40])
@pytest.mark.parametrize("first", [0, 5, 2**31 - 20])
def test_a_numbering_agrees_with_sorting(span, first):
    random = np.random.default_rng(span)
    indices = (first + random.integers(0, span, 300)).astype(np.int32 if first + span < 2**31 else np.int64)
    members = (numbering := Numbering.of(indices)).indices()
    assert set(indices) <= set(members) and members.size <= np.unique(indices).size * 32 / 31
    np.testing.assert_array_equal(members[numbering.local(indices)], indices)
    np.testing.assert_array_equal(numbering.restored(numbering.local(indices), indices.dtype.type), indices)
    others = np.concatenate([indices - 1, indices + 1]).clip(0)
    np.testing.assert_array_equal(numbering.has(others), np.isin(others, members))
    label, (code,) = numbering.pack()
    np.testing.assert_array_equal(Numbering.unpack(*label, code).indices(), members)
    cuts = np.sort([0, *(first + random.integers(0, span, 4)), first + span])
    for band, part in numbering.split(cuts):
        np.testing.assert_array_equal(
            part.indices(), members[(members >= cuts[band]) & (members < cuts[band + 1])]
        )


def test_a_plan_for_very_many_ranks_compares_few_grids():
    a = generate.rmat(10)
    assert np.prod(mrmul.plan(a, a, ranks=55_440).grid) <= 55_440


def check_more_rows_than_a_rank_may_have(comm, folder):
    size, folder = 2**31 + 1000, Path(folder)
    listed = {(5, size - 3): 2.0, (size - 3, 2**31): 3.0, (2**31, 5): 5.0, (2**31, size - 1): 7.0}
    if comm.rank == 0:
        lines = [f"{row + 1} {column + 1} {value}\n" for (row, column), value in listed.items()]
        header = f"%%MatrixMarket matrix coordinate real general\n{size} {size} {len(lines)}\n"
        (folder / "a.mtx").write_text(header + "".join(lines))
    comm.Barrier()
    a = mrmul.DistMatrix.read(folder / "a.mtx", comm, memory="6G", scratch=folder)
    mrmul.matmul(a, a, out=folder / "c.mtx", memory="6G", scratch=folder)
    expected = {
        (i, j): x * y for (i, k), x in listed.items() for (inner, j), y in listed.items() if k == inner
    }
    *_, counts, body = (folder / "c.mtx").read_text().partition(f"{size} {size}")
    found = {(int(i) - 1, int(j) - 1): float(x) for i, j, x in map(str.split, body.splitlines()[1:])}
    assert counts and found == expected


@pytest.mark.slow
def test_a_product_of_over_2_to_the_31_rows(tmp_path):
    on_ranks(3, check_more_rows_than_a_rank_may_have, tmp_path, timeout=1200)
