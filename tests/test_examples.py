"""Each example, alone and on ranks, against an independent answer."""

import io
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import cosine_similarity

from mrmul.matrix import generate
from oracles import entries
from ranks import launch
from usual_ways import markov_in_numpy

pytestmark = pytest.mark.thorough

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(params=[1, 3], ids=["alone", "3 ranks"])
def example(request, tmp_path):
    def run(name, matrix, *arguments):
        sp.save_npz(tmp_path / "in.npz", matrix)
        finished = launch(
            [sys.executable, EXAMPLES / name, "in.npz", *arguments], request.param, cwd=tmp_path
        )
        assert finished.returncode == 0, finished.stderr
        return (
            np.loadtxt(io.StringIO(finished.stdout)) if finished.stdout else sp.load_npz(tmp_path / "out.npz")
        )

    return run


def test_triangles(example):
    graph = generate.rmat(8)
    joined = ((graph + graph.T).toarray() > 0) * (1 - np.eye(256))
    assert example("triangles.py", graph) == np.trace(joined @ joined @ joined) / 6


def test_neighbours(example):
    counts = (generate.uniform(200, 300, 12) * 5).ceil()
    cosines = cosine_similarity(TfidfTransformer().fit_transform(counts)) - np.eye(200)
    found = example("neighbours.py", counts, "out.npz", 4)
    np.testing.assert_allclose(np.sort(found.data.reshape(-1, 4)), np.sort(cosines)[:, -4:])
    np.testing.assert_allclose(found.data, cosines[found.nonzero()])


def test_match_names(tmp_path):
    (tmp_path / "typed.txt").write_text("Acme Trading Ltd\nzzz\n\nNORTH WIND, inc\nAcme Trading Ltd\n")
    (tmp_path / "known.txt").write_text("Northwind, Inc.\nAcme Trading Limited\nApex Foods\n")
    finished = launch(
        [sys.executable, EXAMPLES / "match_names.py", "typed.txt", "known.txt", "out.csv"], cwd=tmp_path
    )
    assert finished.returncode == 0, finished.stderr
    matches = pd.read_csv(tmp_path / "out.csv").set_index("row").column.to_dict()
    assert matches == {"Acme Trading Ltd": "Acme Trading Limited", "NORTH WIND, inc": "Northwind, Inc."}


@pytest.mark.parametrize("ranks", [1, 3])
def test_recommend(ranks, tmp_path):
    rated = generate.uniform(40, 15, 4)
    users, items = rated.nonzero()
    pd.DataFrame({"user": users + 100, "item": items + 100, "rating": rated.data}).to_csv(
        tmp_path / "r.csv", index=False
    )
    finished = launch([sys.executable, EXAMPLES / "recommend.py", "r.csv", "out.csv"], ranks, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    scores = (rated @ (cosine_similarity(rated.T) - np.eye(15))) * (rated.toarray() == 0)
    found = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(found.value, scores[found.row - 100, found.column - 100])
    np.testing.assert_allclose(found.groupby("row").value.sum(), np.sort(scores)[:, -10:].sum(axis=1))


@pytest.mark.parametrize("listed", [sp.csr_array, sp.triu], ids=["both ways", "one way"])
def test_markov(example, listed):
    graph = (
        sp.block_diag([generate.uniform(30, 30, 6, seed) for seed in range(5)])
        + generate.uniform(150, 150, 1) / 9
    )
    graph = sp.csr_array(graph + graph.T)
    expected = markov_in_numpy(graph)
    assert 1 < np.unique(expected).size < 100
    np.testing.assert_array_equal(example("markov.py", listed(graph)), expected)


def test_multigrid(example):
    a = generate.stencil((20, 20))
    p = abs(a) @ sp.kron(sp.eye_array(100), np.ones((4, 1)))
    expected = p.T @ (a @ sp.diags_array(1 + 2 * np.linspace(0, 0.1, 400))) @ p
    np.testing.assert_allclose(
        example("multigrid.py", a, "out.npz", 3).toarray(), expected.toarray(), atol=1e-9
    )


def test_paths(example):
    graph = sp.csr_array(
        sp.block_diag([generate.uniform(200, 200, 2), sp.random_array((300, 300), density=0.002, rng=0)])
    )
    components, distances = example("paths.py", graph, 7).T
    _, labels = csgraph.connected_components(graph, directed=False)
    np.testing.assert_array_equal(components, np.unique(labels, return_index=True)[1][labels])
    np.testing.assert_allclose(distances, csgraph.dijkstra(graph, indices=7))


def test_pagerank(example):
    graph = generate.rmat(7, 3)
    weights = graph.sum(axis=1)[:, None]
    steps = np.where(weights > 0, 0.85 * graph.toarray() / weights.clip(1e-300) + 0.15 / 128, 1 / 128)
    np.testing.assert_allclose(
        example("pagerank.py", graph), np.linalg.matrix_power(steps, 256)[0], rtol=1e-6
    )


def test_truss(example):
    graph = generate.rmat(8)
    whole = nx.Graph(graph)
    whole.remove_edges_from(list(nx.selfloop_edges(whole)))
    expected = nx.k_truss(whole, 6)
    assert 0 < expected.number_of_edges() < whole.number_of_edges()
    triangles = {
        edge: len(set(nx.common_neighbors(expected, *edge))) for edge in expected.to_directed().edges
    }
    assert entries(example("truss.py", graph, "out.npz", 6)) == triangles


def test_betweenness(example):
    graph = generate.rmat(7, 3)
    expected = nx.betweenness_centrality_subset(nx.DiGraph(graph), range(20), range(128))
    assert max(expected.values()) > 1
    np.testing.assert_allclose(
        example("betweenness.py", graph, 20), [expected[at] for at in range(128)], atol=1e-9
    )
