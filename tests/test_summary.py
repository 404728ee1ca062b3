"""What a command says when it ends: r, q and w in words, and what it wrote."""

import pytest
import scipy.sparse as sp

import mrmul
from failures.disturbing import stopped_after
from mrmul.matrix import generate
from mrmul.runtime.summary import explain
from ranks import mrmul_command

A, B = generate.uniform(120, 200, 4), generate.uniform(60, 200, 16, seed=1).T.tocsr()


def ledger_of(a, b, **options):
    mrmul.matmul(a, b, ledger=(ledger := mrmul.Ledger()), **options)
    return ledger


def test_the_worked_example_is_on_its_bounds():
    r, q, w, scope = explain(ledger := ledger_of(A, B, grid=(3, 6))).splitlines()[-4:]
    assert r.startswith("r = 4.00: ") and r.endswith("the lower bound is 4.00.")
    assert q.startswith("q = 320: ") and q.endswith("the lower bound is 320.")
    assert w.startswith(f"w = {ledger.passes[0].w}: the multiply-adds") and "is 1 times its lower bound" in w
    assert "aware" not in scope


def test_a_run_under_the_bound_says_why():
    diagonal = sp.eye_array(64, format="csr")
    r, *_, scope = explain(ledger_of(diagonal, diagonal, grid=(8, 8), mapping="aware")).splitlines()[-4:]
    assert r.startswith("r = 1.00: ") and r.endswith("the lower bound is 8.00.")
    assert "may go under" in scope


def test_two_passes_count_together_and_have_no_bound():
    dense = generate.dense(64, 64)
    text = explain(ledger_of(dense, dense, grid=(4, 4, 8)))
    assert [line.split(":")[0] for line in text.splitlines()[-3:]] == ["r = 8.00", "q = 256", "w = 2,048"]
    assert "bound" not in text


def test_no_words_are_spent_on_nothing_or_on_partial_figures():
    assert "r = " not in explain(ledger_of(sp.csr_array((3, 3)), sp.csr_array((3, 3))))
    (ledger := ledger_of(A, B)).tasks.uncounted = 1
    assert "r = " not in explain(ledger)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ("", 1),
        ("--mask mask.npz", 2),
        ("--top-k 3 --grid 1x2", 2),  # the reducers make more entries than the result keeps
        ("--top-k 3 --grid 1x2 --checkpoint saved", 2),
        ("--threshold 0.3 --grid 2x2x2", 2),
    ],
)
def test_a_product_ends_with_what_it_wrote(tmp_path, options, ranks):
    for name, matrix in {"a": A, "b": B.T.tocsr(), "mask": generate.uniform(120, 60, 9)}.items():
        sp.save_npz(tmp_path / f"{name}.npz", matrix)
    line = f"multiply a.npz b.npz --transpose-b -o c.npz --ledger run.json {options}"
    said = mrmul_command(*line.split(), cwd=tmp_path, ranks=ranks).stderr
    entries = sp.load_npz(tmp_path / "c.npz").nnz
    assert said.endswith(f"\nWrote c.npz (120 x 60, {entries:,} entries) and the ledger run.json.\n")
    assert said.count("Wrote") == said.count("\nr = ") == 1


@pytest.mark.parametrize("options", [{}, {"grid": (2, 2, 2), "top_k": 3}])
def test_a_resumed_product_counts_all_its_entries(tmp_path, options):
    with stopped_after(3):
        mrmul.matmul(A, B, checkpoint=tmp_path, **options)
    ledger = ledger_of(A, B, checkpoint=tmp_path, **options)
    assert (ledger.tasks.resumed, ledger.result_entries) == (3, mrmul.matmul(A, B, **options).nnz)


def test_a_job_speaks_of_records_and_values(tmp_path):
    (tmp_path / "book.txt").write_text("a b c\nd a b\n")
    said = mrmul_command("run", "wordcount", "book.txt", "-o", "counts", cwd=tmp_path).stderr
    assert (
        "r = 2.00: the key-value pairs that mappers emitted for each input record, after the combiner."
        in said
    )
    assert "w = 2: the values that the busiest reducer consumed and emitted." in said
    assert "bound" not in said
