"""The last step of a sweep's job array, which needs no SLURM."""

import pytest

from mrmul.plots.points import format_points, read_points
from mrmul.spgemm.sweep import Point
from ranks import mrmul_command

POINTS = [
    Point("banded", "aware", g, g, 1, 1, g / 3, 90 // g, 7, 8, 9, 2**60 + 1, 0.1, 9.5, 4.0) for g in (1, 2)
]


def test_sweeps_are_joined_without_loss(tmp_path):
    for name, point in zip("ab", POINTS, strict=True):
        (tmp_path / f"{name}.csv").write_text(format_points([point]))
    assert mrmul_command("report", "a.csv", "b.csv", "--csv", "all.csv", cwd=tmp_path).returncode == 0
    assert read_points(tmp_path / "all.csv") == POINTS


@pytest.mark.parametrize("text", ["", "x,y\n1,2\n", format_points(POINTS)[:-9]])
def test_another_table_is_refused(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match="is not the CSV of a sweep"):
        read_points(tmp_path / "a.csv")
