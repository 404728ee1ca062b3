"""Similarity search on two threads, with all set-up timed.

MRMUL_BENCH_PEER_PYTHON names an interpreter that has sp_matmul_rs, SciPy and pandas. Without it, that peer is left out.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import similaripy
from sklearn.neighbors import NearestNeighbors

import mrmul
import peers
import texts
from mrmul_kernels.clock import working_time
from racing import best_times
from ranks import on_ranks
from suite import FILES, operands

PEER_PYTHON = os.environ.get("MRMUL_BENCH_PEER_PYTHON")
SECONDS_OF_A_PEER = 2
ALL_NAMES = ("names", None if texts.NAMES else 700_000)
SHORT = [("names", 100_000), ("firms", 100_000), ALL_NAMES]
GRAPHS = [name for name in FILES if name.startswith(("email", "wiki", "cit", "soc"))] or ["rmat-14"]


def rows_of(case):
    return operands(case, "float32")[0] if isinstance(case, str) else texts.vectors(*case)


def seconds(work):
    began = working_time()
    work()
    return working_time() - began


def scaled_up(timed, rows):
    """A peer's time for all rows, from `timed(queries)`. A slow one does only some, and its set-up counts once."""
    set_up, count = min(timed(1), timed(1)), min(rows, 500)
    while (taken := timed(count) - set_up) < SECONDS_OF_A_PEER and count < rows:
        count = min(rows, 4 * count)
    return set_up + taken * rows / count


def other_process(python, *arguments):
    words = [python, Path(__file__).with_name("rust_peer.py"), *map(str, arguments)]
    return float(subprocess.run(words, capture_output=True, check=True).stdout)


def ours(work):
    """One run of a long search is enough, after a short one that loads its kernels."""
    work(2000)
    first = seconds(lambda: work(None))
    return first if first > 3 else min(first, seconds(lambda: work(None)), seconds(lambda: work(None)))


@pytest.mark.parametrize(
    ("title", "case", "k", "threshold"),
    [
        *(("top 10 over 0.8", case, 10, 0.8) for case in SHORT),
        *(("top 10", case, 10, None) for case in SHORT),
        *(("long texts, large k and graphs", ("paragraphs",), k, None) for k in (10, 100, 1000)),
        *(
            ("long texts, large k and graphs", (kind, 30_000), k, None)
            for kind in ("names", "firms")
            for k in (100, 1000)
        ),
        *(("long texts, large k and graphs", name, 10, None) for name in GRAPHS),
    ],
    ids=str,
)
def test_top_k(record, tmp_path, title, case, k, threshold):
    rows = rows_of(case)
    (theirs,) = peers.own_copies(rows)
    sp.save_npz(path := tmp_path / "rows.npz", rows, compressed=False)

    def topn(count):
        return seconds(
            lambda: peers.sparse_dot_topn.sp_matmul_topn(theirs[:count], theirs.T, k, threshold, n_threads=2)
        )

    def measure():
        times = {
            "mrmul": ours(
                lambda count: mrmul.matmul(
                    rows[:count] if count else rows, rows.T, top_k=k, threshold=threshold, threads=2
                )
            )
        }
        times["topn"] = scaled_up(topn, rows.shape[0])
        if PEER_PYTHON:
            times["sp_matmul_rs"] = scaled_up(
                lambda count: other_process(PEER_PYTHON, path, k, threshold, count), rows.shape[0]
            )
        return times

    record(title, f"{case}, k = {k}", measure)


def test_one_query(record):
    rows = texts.vectors(*ALL_NAMES)
    index, transposed = mrmul.Index(rows), rows.T.tocsr()
    queries = [rows[row : row + 1] for row in range(0, rows.shape[0], rows.shape[0] // 200)]

    def in_scipy(query):
        scores = query @ transposed
        return scores.indices[np.argpartition(-scores.data, min(5, scores.nnz) - 1)[:5]] if scores.nnz else []

    contenders = {
        "mrmul": lambda: [index.nearest(query, 5) for query in queries],
        "SciPy": lambda: [*map(in_scipy, queries)],
    }
    record(
        "one query, top 5",
        "names",
        lambda: {name: time / len(queries) for name, time in best_times(contenders).items()},
    )


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
@pytest.mark.parametrize("case", [("names", 100_000), ("paragraphs",), GRAPHS[0]], ids=str)
def test_nearest(record, case, metric):
    rows = rows_of(case)
    (theirs,) = peers.own_copies(rows)
    options = {"k": 11, "binary": metric == "jaccard", "verbose": False, "num_threads": 2}

    def by_similaripy(count):
        return seconds(lambda: getattr(similaripy, metric)(theirs[:count], theirs.T, **options))

    def by_scikit_learn(count):
        return seconds(
            lambda: (
                NearestNeighbors(n_neighbors=11, metric=metric, n_jobs=2)
                .fit(theirs)
                .kneighbors(theirs[:count])
            )
        )

    def measure():
        times = {
            "mrmul": ours(
                lambda count: mrmul.nearest(rows[:count] if count else rows, metric=metric, threads=2)
            )
        }
        times["similaripy"] = scaled_up(by_similaripy, rows.shape[0])
        if metric == "cosine":  # its Jaccard takes only dense rows
            times["scikit-learn"] = scaled_up(by_scikit_learn, rows.shape[0])
        return times

    record("nearest, top 10", f"{case}, {metric}", measure)


@pytest.mark.parametrize(("rows", "columns"), [(4_000, 60_000), (60_000, 20_000)], ids=["items", "users"])
def test_ratings_file_to_file(record, tmp_path, rows, columns):
    random = np.random.default_rng(0)
    ids = {
        name: (size * random.random(1_200_000) ** 2).astype(int)
        for name, size in {"item": rows, "user": columns}.items()
    }
    table = pd.DataFrame(
        {name: np.char.add(name[0], each.astype(str)) for name, each in ids.items()}
    ).drop_duplicates()[:1_000_000]
    table.assign(rating=random.integers(1, 6, len(table))).to_csv(
        source := tmp_path / "ratings.csv", index=False
    )

    def measure():
        times = best_times(
            {"mrmul": lambda: mrmul.nearest(mrmul.read(source, labels=True), out=tmp_path / "ours.csv")}
        )
        for name, python in ("pandas, topn", sys.executable), ("pandas, sp_matmul_rs", PEER_PYTHON):
            if python:
                times[name] = min(other_process(python, source, tmp_path / "theirs.csv") for _ in range(2))
        return times

    record("a million labelled ratings, file to file", f"{rows:,} rows", measure)


def peak_bytes(_, path, threshold):
    def status(name):
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])

    rows = sp.load_npz(path)
    mrmul.nearest(rows[:20_000], threshold=threshold)
    Path("/proc/self/clear_refs").write_text("5")
    before, found = status("VmRSS"), mrmul.nearest(rows, threshold=threshold)
    print(
        json.dumps(
            [status("VmHWM") - before, *(8 * matrix.nnz + 4 * matrix.shape[0] for matrix in (rows, found))]
        )
    )


@pytest.mark.parametrize("threshold", [0.8, None])
def test_memory(note, tmp_path, threshold):
    sp.save_npz(tmp_path / "rows.npz", texts.vectors("names", 300_000), compressed=False)
    peak, operand, result = json.loads(on_ranks(1, peak_bytes, tmp_path / "rows.npz", threshold))
    note(
        "peak memory of nearest(X), less the result, over X and its transpose",
        threshold=threshold,
        ratio=f"{(peak + operand - result) / (2 * operand):.2f}",
    )
