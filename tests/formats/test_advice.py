"""A refusal names options as its caller types them, and following it gives the right matrix."""

import ast
import re
import shlex

import pytest
import scipy.sparse as sp

import mrmul
from mrmul.io.formats import labelled_list
from mrmul.runtime.options import Caller, spelt
from ranks import mrmul_command, on_ranks


@pytest.mark.parametrize(
    ("option", "in_python", "words"),
    [
        (["top_k"], "top_k", ["--top-k"]),
        (["k"], "k", ["-k"]),
        (["base", 0], "base=0", ["--base", "0"]),
        (["decimal_comma", True], "decimal_comma=True", ["--decimal-comma"]),
        (["header", False], "header=False", ["--no-header"]),
        (["undirected", False], "undirected=False", ["--directed"]),
        (["shape", (3, 4)], "shape=(3, 4)", ["--shape", "3x4"]),
        (["out", "FILE"], "out='FILE'", ["--output", "FILE"]),
        (["thousands", "'"], 'thousands="\'"', ["--thousands", "'"]),
        (["thousands", " "], "thousands=' '", ["--thousands", " "]),
    ],
)
def test_both_spellings(option, in_python, words, monkeypatch):
    assert spelt(*option) == in_python
    monkeypatch.setattr(Caller, "is_command", True)
    assert shlex.split(spelt(*option)) == words


@pytest.mark.parametrize(
    ("text", "followed", "expected"),
    [
        ("2 3 2\n1 2 2.5\n2 1 4\n", "header=True shape base", [[0, 2.5, 0], [4, 0, 0]]),
        ("0,1,2\n1,0,4.0\n", "header=True", [[0], [4]]),
        ("# ids are 1-based\n1 2\n", "base=1", [[0, 1]]),
        ("# This graph is undirected\n0 1\n", "undirected=True", [[0, 1], [1, 0]]),
        ("0;0;3.000\n0;1;250\n", "thousands", [[3000, 250]]),
        ("0;0;3.000\n0;1;250\n", "thousands='none'", [[3, 250]]),
        ("0;0;3'000\n", "thousands", [[3000]]),
        ("0;0;1,250\n", "decimal_comma", [[1.25]]),
        ("0 0 2\n0 0 3\n", "duplicates", [[5]]),
    ],
)
def test_advice_as_it_is_written_reads_the_file(text, followed, expected, tmp_path):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match="=") as refusal:
        mrmul.read(path)
    advised = re.findall(r"""\w+=(?:\w+|'.*?'|".*?"|\(.*?\))""", str(refusal.value))
    chosen = [next(one for one in advised if one.startswith(start)).split("=") for start in followed.split()]
    options = {name: ast.literal_eval(value) for name, value in chosen}
    assert mrmul.read(path, **options).toarray().tolist() == expected


def test_a_rank_words_its_error_for_the_command_and_leaves_quoted_text_alone(tmp_path):
    (tmp_path / "base=1.txt").write_text("".join(f"{k};0;1\n" for k in range(200)) + "0;1;2,5\n")
    error = mrmul_command("info", "base=1.txt", cwd=tmp_path, ranks=2).stderr
    assert "base=1.txt, line 201" in error and "give --decimal-comma" in error


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 2])
def test_an_option_that_suits_one_of_two_lists(ranks, tmp_path):
    (tmp_path / "a.csv").write_text("0,1,2\n1,0,4.0\n")
    (tmp_path / "b.txt").write_text("0 0 2\n0 1 3\n")
    error = mrmul_command("multiply", "a.csv", "b.txt", "-o", "c.npz", cwd=tmp_path, ranks=ranks).stderr
    assert "--header" in error and error.count("`mrmul convert` it first") == 1
    for line in ("convert a.csv a.npz --header", "multiply a.npz b.txt -o c.npz"):
        assert mrmul_command(*line.split(), cwd=tmp_path).returncode == 0
    assert sp.load_npz(tmp_path / "c.npz").toarray().tolist() == [[0, 0], [8, 12]]


def check_late_weights(comm, folder):
    labelled_list.SPLIT_BYTES = 512
    for name, cause in (
        ("semicolons", "thousands='.'"),
        ("tabs", "thousands='.'"),
        ("comma", "decimal_comma"),
    ):
        with pytest.raises(ValueError, match=f"line 302: .*{cause}"):
            mrmul.read(f"{folder}/{name}.csv", comm, labels=True)
    for name, options, total in (("semicolons", {"thousands": "."}, 3300), ("settled", {}, 902.5)):
        assert mrmul.read(f"{folder}/{name}.csv", comm, labels=True, **options).matrix.sum() == total


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 3])
def test_all_weights_of_a_labelled_list_say_whether_digits_are_grouped(ranks, tmp_path):
    for name, delimiter, early, late in (
        ("semicolons", ";", "1", "3.000"),
        ("tabs", "\t", "1", "3.000"),
        ("comma", ";", "1", "2,5"),
        ("settled", ";", "3.000", "2.5"),
    ):
        rows = ["user item count", *(f"u{k} x {early}" for k in range(300)), f"ada x {late}\n"]
        (tmp_path / f"{name}.csv").write_text("\n".join(rows).replace(" ", delimiter))
    on_ranks(ranks, check_late_weights, tmp_path)
