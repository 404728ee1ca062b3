"""The examples on two cores: against what their users would run today, and on two ranks against two threads.

MRMUL_BENCH_PEER_PYTHON names an interpreter that has python-graphblas. Markov clustering needs the program mcl.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph
from sklearn.metrics import adjusted_rand_score

import betweenness
import markov
import mrmul
import multigrid
import pagerank
import paths
import peers
import triangles
import truss
from mrmul import DistMatrix
from racing import best_times
from ranks import on_ranks
from suite import FILES, operands

PEER_PYTHON = os.environ.get("MRMUL_BENCH_PEER_PYTHON")
K, SOURCES = 6, 64


def pick(*names):
    """The real matrices that are at hand, or else the last name, which is generated."""
    return [name for name in names[:-1] if name in FILES] or [names[-1]]


GRAPHS = pick("email-Enron", "cit-HepPh_relabelled", "wiki-Vote", "rmat-14")


def undirected(name):
    edges = operands(name)[0] != 0
    lower = sp.tril(edges + edges.T, -1, "csr")
    return sp.csr_array(lower + lower.T, dtype=float)


def placed(matrix):
    return DistMatrix.from_rows(matrix, None)


@pytest.mark.parametrize("name", GRAPHS)
def test_triangles(race, name):
    lower = placed(undirected(name)).tril(-1)
    peers.use_threads(2)
    rows = peers.to_graphblas(lower.local)
    product = peers.graphblas_product(rows, rows, "plus_pair", rows)
    assert triangles.count_triangles(lower) == product().sum()
    race("triangles", name, lambda: triangles.count_triangles(lower), {"GraphBLAS": lambda: product().sum()})


@pytest.mark.skipif(not PEER_PYTHON, reason="needs python-graphblas")
@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("task", ["truss", "betweenness"])
def test_against_python_graphblas(record, tmp_path, task, name):
    sp.save_npz(tmp_path / "graph.npz", graph := undirected(name))
    size, graph = K if task == "truss" else SOURCES, placed(graph)
    ours = {
        "truss": lambda: truss.truss(graph, K).nnz,
        "betweenness": lambda: betweenness.betweenness(graph, np.arange(SOURCES)).sum(),
    }[task]

    def measure():
        words = [
            PEER_PYTHON,
            Path(__file__).with_name("graphblas_peer.py"),
            task,
            tmp_path / "graph.npz",
            str(size),
        ]
        seconds, checksum = map(float, subprocess.run(words, capture_output=True, check=True).stdout.split())
        assert ours() == pytest.approx(checksum)
        return {**best_times({"mrmul": ours}), "python-graphblas": seconds}

    record(task, name, measure)


@pytest.mark.skipif(not shutil.which("mcl"), reason="needs mcl")
@pytest.mark.parametrize("name", pick("p2p-Gnutella31", "usroads", "mesh-1"))
def test_markov(record, note, tmp_path, name):
    graph = undirected(name)
    np.savetxt(tmp_path / "graph.abc", np.column_stack(sp.tril(graph).coords), "%d", "\t")
    ours = partial(markov.cluster, placed(graph))

    def measure():
        began = time.perf_counter()
        subprocess.run(
            ["mcl", "graph.abc", "--abc", "-te", "2", "-o", "clusters"],
            cwd=tmp_path,
            capture_output=True,
            check=True,
        )
        theirs = time.perf_counter() - began
        return {**best_times({"mrmul": ours}), "mcl": theirs}

    record("Markov clustering", name, measure)
    clusters = {
        int(vertex): at for at, line in enumerate((tmp_path / "clusters").open()) for vertex in line.split()
    }
    note(
        "agreement with mcl's clusters",
        graph=name,
        **{"adjusted Rand index": f"{adjusted_rand_score([*clusters.values()], ours()[[*clusters]]):.4f}"},
    )


@pytest.mark.parametrize("name", [*pick("bcsstk17", "stencil-7"), "stencil-27"])
def test_multigrid(race, name):
    a = placed(operands(name)[0])
    p = multigrid.interpolation(a)
    coarsen, later, r = multigrid.coarsening(a, p), multigrid.at_step(a, 1), p.local.T.tocsr()
    race("multigrid", name, lambda: coarsen(later), {"SciPy": lambda: r @ (later.local @ p.local)})


@pytest.mark.parametrize("name", [*GRAPHS, "random-8"])
def test_components(race, name):
    graph = operands(name)[0]
    rows = placed(graph).stored
    theirs = {"csgraph": lambda: csgraph.connected_components(graph, directed=False)}
    race(
        "components", name, lambda: paths.components(DistMatrix(replace(rows, derived={}))), theirs
    )  # no kept transpose


@pytest.mark.parametrize("name", GRAPHS[:1])
def test_distances(race, name):
    graph = operands(name)[0]
    race(
        "distances",
        name,
        partial(paths.distances, placed(graph), 0),
        {"csgraph": lambda: csgraph.dijkstra(graph, indices=0)},
    )


def time_examples(comm, name):
    graph = DistMatrix.scatter(undirected(name), comm)
    small, lower = DistMatrix.scatter(undirected(pick("usroads", "mesh-1")[0]), comm), graph.tril(-1)
    mesh = DistMatrix.scatter(operands("stencil-27")[0], comm)
    examples = {
        "triangles": partial(triangles.count_triangles, lower),
        "truss": partial(truss.truss, graph, K),
        "betweenness": partial(betweenness.betweenness, graph, np.arange(SOURCES)),
        "markov": partial(markov.cluster, small),
        "components": partial(paths.components, graph),
        "pagerank": partial(pagerank.pagerank, graph),
        "multigrid": partial(multigrid.coarsening(mesh, multigrid.interpolation(mesh)), mesh),
        "neighbours": partial(mrmul.nearest, graph),
    }
    for task, work in examples.items():
        (seconds,) = best_times({task: work}, lambda own: max(comm.allgather(own)) if comm else own).values()
        if graph.rank == 0:
            print(task, seconds)


def test_two_ranks(tables):
    ranks, threads = (
        dict(
            map(
                str.split,
                on_ranks(
                    count, time_examples, GRAPHS[0], env={"PYTHONPATH": os.pathsep.join(sys.path)}
                ).splitlines(),
            )
        )
        for count in (2, 1)
    )
    for task in ranks:
        tables["two ranks, against two threads"][task] = {
            "ranks": float(ranks[task]),
            "threads": float(threads[task]),
        }
