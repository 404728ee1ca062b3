"""The pictures: what they show is right, and nothing hides anything else."""

import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb

import mrmul
from mrmul.matrix import generate
from mrmul.plots.points import format_points, read_points
from mrmul.plots.run import draw_run, draw_scaling
from mrmul.plots.style import save
from mrmul.plots.tradeoff import draw_tradeoff
from ranks import mrmul_command

M, N, P = 32, 64, 96
LEDGER = mrmul.Ledger.load(Path(__file__).with_name("ledger_format_1.json"))
MEASURES = ("q", "w", "w_merge")
# The columns of version 0.2.0.
STORED_SWEEP = """\
algorithm,mapping,g1,g2,g3,passes,r,q,w,w_merge,pairs,wire_bytes,seconds,qr_bound,wr2_bound
banded,oblivious,2,2,1,1,2.0,4096,65536,131072,16384,0,0.01,8192.0,524288.0
blocked,aware,2,2,4,2,4.0,1024,16384,32768,32768,0,0.01,8192.0,524288.0
"""


@pytest.fixture(scope="module")
def sweeps():
    graph, mesh = generate.rmat(8), generate.stencil((30, 30))
    many = [(g1, g2, g3) for g1 in (1, 3, 9) for g2 in (1, 2, 4, 8) for g3 in (1, 5)]
    return {
        "dense": mrmul.sweep(generate.dense(M, N), generate.dense(N, P), max_reducers=1024),
        "graph": mrmul.sweep(graph, graph, max_reducers=1024),
        "mesh": mrmul.sweep(mesh, mesh, max_reducers=1024),
        "crowded": mrmul.sweep(graph, graph, grids=many),
        "one grid": mrmul.sweep(graph, graph, grids=[(2, 2)]),
    }


def drawn(figure):
    figure.draw_without_rendering()
    return figure


def box(artist):
    return artist.get_window_extent()


def is_within(inner, outer):
    return outer.contains(inner.x0, inner.y0) and outer.contains(inner.x1, inner.y1)


def lines(axes, word):
    return [line for line in axes.lines if word in line.get_label()]


def r_on(line, x):
    """A straight line of a log-log plot, at any x."""
    slope, intercept = np.polyfit(*np.log(line.get_xydata()).T, 1)
    return math.exp(intercept) * x**slope


@pytest.mark.parametrize("name", ["dense", "graph", "mesh", "crowded", "one grid"])
def test_each_point_has_its_grid_and_no_label_covers_anything(sweeps, name):
    figure = drawn(draw_tradeoff(points := sweeps[name], name))
    for axes, measure in zip(figure.axes, MEASURES, strict=True):
        labels = [text for text in axes.texts if text.get_text()]
        boxes = [box(text) for text in labels]
        for point in points:
            grid = f"{point.g1}×{point.g2}" + f"×{point.g3}" * (point.g3 > 1)
            spot = axes.transData.transform((getattr(point, measure), point.r))
            anchors = [axes.transData.transform(text.xy) for text in labels if text.get_text() == grid]
            assert min(math.dist(spot, anchor) for anchor in anchors) < figure.dpi / 6
            assert not any(each.contains(*spot) for each in boxes)
        assert all(is_within(each, axes.bbox) for each in boxes)
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.parametrize("measures", [MEASURES, ("w", "q"), ("w_merge",)])
def test_the_parts_of_a_sweeps_picture_lie_apart_and_on_the_page(sweeps, measures):
    figure = drawn(draw_tradeoff(sweeps["dense"], "a long name " * 12, measures))
    (legend,) = figure.legends
    parts = [box(legend), *map(box, figure.texts), *(axes.get_tightbbox() for axes in figure.axes)]
    assert all(is_within(part, figure.bbox) for part in parts)
    assert not any(one.overlaps(other) for one, other in combinations(parts, 2))
    assert len(legend.get_texts()) == 6
    assert [axes.get_xlabel().splitlines()[0].split()[-1] for axes in figure.axes] == list(measures)
    assert "aware curve may lie under the bound" in figure.texts[0].get_text()


def test_the_theory_line_is_the_cheapest_two_passes_of_each_reducer_size(sweeps):
    panels = draw_tradeoff(sweeps["dense"], "").axes
    for q in (32, 200, 2048):
        s = np.geomspace(1, q, 100_001)  # blocks of s rows or columns, and t inner indices
        t = q / (2 * s)
        pairs = M * N * (P / s) + N * P * (M / s) + M * P * (N / t)
        best = pairs.argmin()
        w = s[best] ** 2 * t[best]
        for axes, x in zip(panels, (q, w, 2 * w), strict=True):
            (line,) = lines(axes, "theory")
            assert r_on(line, x) == pytest.approx(pairs[best] / (M * N + N * P), rel=1e-4)


def test_dense_grids_of_square_blocks_lie_on_the_lines():
    points = mrmul.sweep(generate.dense(M, N), generate.dense(N, P), grids=[(2, 6), (4, 12, 16)])
    for axes, measure in zip(draw_tradeoff(points, "").axes, MEASURES, strict=True):
        for point in points:
            (line,) = lines(axes, "bound" if point.passes == 1 else "theory")
            assert r_on(line, getattr(point, measure)) == pytest.approx(point.r)


def test_no_line_is_drawn_where_it_does_not_hold(sweeps):
    dense = generate.dense(8, 8)
    masked = mrmul.sweep(dense, dense, mask=generate.uniform(8, 8, 2), max_reducers=16)
    for points, bounds in (
        (sweeps["mesh"], [1, 0, 1]),
        (masked, [1, 0, 1]),
        (masked + sweeps["dense"], [0] * 3),
    ):
        panels = draw_tradeoff(points, "").axes
        assert [len(lines(axes, "bound")) for axes in panels] == bounds
        assert not any(lines(axes, "theory") for axes in panels)


def test_series_that_coincide_differ_without_colour(sweeps):
    axes = draw_tradeoff(sweeps["dense"], "").axes[0]
    series = lines(axes, "pass, ") + lines(axes, "passes, ")
    assert np.array_equal(series[0].get_xydata(), series[1].get_xydata())
    assert len({line.get_marker() for line in series}) == 4
    assert {line.get_fillstyle() for line in series} == {"none"}
    (bound,) = lines(axes, "bound")
    assert all(bound.zorder < line.zorder and bound.get_lw() > 2 * line.get_lw() for line in series)


def test_a_runs_legends_are_off_the_data_and_its_phases_differ_in_grey():
    figure = drawn(draw_run(LEDGER))
    phases, load = (axes.get_legend() for axes in figure.axes[:2])
    for legend in (phases, load):
        assert is_within(box(legend), figure.bbox)
        assert not any(
            box(legend).overlaps(box(part)) for axes in figure.axes for part in (axes, axes.xaxis.label)
        )
    greys = sorted(np.dot(to_rgb(patch.get_facecolor()), (0.3, 0.59, 0.11)) for patch in phases.get_patches())
    assert np.diff(greys).min() > 0.2
    pairs = sum(record.map_output for record in LEDGER.passes)
    assert f"r = {pairs / LEDGER.passes[0].map_input:.2f}" in figure.get_suptitle()


def test_a_users_text_stays_text(sweeps):
    name = r"_a$\oops{$.mtx"  # as mathematics, it could not be drawn at all
    assert drawn(draw_tradeoff(sweeps["one grid"], name)).texts[-1].get_text() == name
    figure = drawn(draw_scaling([name, "plain"], [LEDGER, LEDGER]))
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == [name, "plain"]
    assert not box(legend).overlaps(figure.axes[0].get_tightbbox())


def test_a_product_of_nothing_is_drawn_empty():
    nothing = generate.uniform(4, 4, 0)
    mrmul.matmul(nothing, nothing, ledger=(ledger := mrmul.Ledger()))
    assert "r = 0.00" in drawn(draw_run(ledger)).get_suptitle()
    for points in ([], mrmul.sweep(nothing, nothing, max_reducers=4)):
        assert not any(axes.lines for axes in drawn(draw_tradeoff(points, "")).axes)


def test_pdf_and_svg_are_vector_pictures_with_embedded_fonts(sweeps, tmp_path):
    figure = draw_tradeoff(sweeps["dense"], "")
    for suffix in ("pdf", "svg"):
        save(figure, tmp_path / f"a.{suffix}")
    pdf, svg = (tmp_path / "a.pdf").read_bytes(), (tmp_path / "a.svg").read_text()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert "1×2" in svg and "<image" not in svg


def test_a_stored_sweep_still_opens_and_joins_a_new_one(sweeps, tmp_path):
    (tmp_path / "old.csv").write_text(STORED_SWEEP)
    (tmp_path / "new.csv").write_text(format_points(sweeps["dense"]))
    line = "report old.csv new.csv --csv all.csv -o all.svg --panel w"
    finished = mrmul_command(*line.split(), cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    first, second, *new = read_points(tmp_path / "all.csv")
    assert (first.q, second.r, second.wr2_bound, new) == (4096, 4, 524288, sweeps["dense"])
    picture = (tmp_path / "all.svg").read_text()
    assert "Reducer workload w" in picture and "Reducer size q" not in picture


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sweep a.npz b.npz -o a.png --panel r", "choose from q, w, w_merge"),
        ("sweep a.npz b.npz -o a.csv --panel q", "needs a picture"),
        ("report run.json -o a.png --panel q", "not ledgers"),
    ],
)
def test_a_wrong_panel_is_refused_before_any_work(tmp_path, line, cause):
    finished = mrmul_command(*line.split(), cwd=tmp_path)
    assert finished.returncode == 1 and cause in finished.stderr
