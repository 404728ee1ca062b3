"""The examples, on two threads, against what their users would run today."""

import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph

import markov
import multigrid
import paths
import peers
import triangles
from mrmul import DistMatrix
from suite import FILES, operands
from usual_ways import markov_in_scipy


def pick(*names):
    """The real matrices that are at hand, or else the last name, which is generated."""
    return [name for name in names[:-1] if name in FILES] or [names[-1]]


def placed(matrix):
    return DistMatrix.from_rows(matrix, None)


@pytest.mark.parametrize("name", pick("email-Enron", "soc-Slashdot0902_relabelled", "rmat-14"))
def test_triangles(race, name):
    lower = triangles.lower_triangle(placed(operands(name)[0]))
    peers.use_threads(2)
    rows = peers.to_graphblas(lower.local)
    product = peers.graphblas_product(rows, rows, "plus_pair", rows)

    def theirs():
        return product().sum()

    assert triangles.count_triangles(lower) == theirs() == {"email-Enron": 727_044}.get(name, theirs())
    race("triangles", name, lambda: triangles.count_triangles(lower), {"GraphBLAS": theirs})


@pytest.mark.parametrize("name", pick("wiki-Vote", "small"))
def test_markov(race, name):
    graph = operands(name)[0]
    graph = sp.csr_array(graph + graph.T)
    ours = placed(graph)
    race("Markov clustering", name, lambda: markov.cluster(ours), {"SciPy": lambda: markov_in_scipy(graph)})


@pytest.mark.parametrize("name", [*pick("bcsstk17", "stencil-7"), "stencil-27"])
def test_multigrid(race, name):
    a = placed(operands(name)[0])
    p = multigrid.interpolation(a)
    coarsen, later, r = multigrid.Coarsening(a, p), multigrid.at_step(a, 1), p.local.T.tocsr()
    race("multigrid", name, lambda: coarsen(later), {"SciPy": lambda: r @ (later.local @ p.local)})


@pytest.mark.parametrize("name", pick("email-Enron", "rmat-14"))
@pytest.mark.parametrize("task", ["components", "distances"])
def test_paths(race, task, name):
    graph = operands(name)[0]
    ours = placed(graph)
    contenders = {
        "components": (
            lambda: paths.components(ours),
            lambda: csgraph.connected_components(graph, directed=False),
        ),
        "distances": (lambda: paths.distances(ours, 0), lambda: csgraph.dijkstra(graph, indices=0)),
    }[task]
    race("graph searches", f"{task}, {name}", contenders[0], {"csgraph": contenders[1]})
