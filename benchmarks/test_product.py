"""The plain product in one process, SciPy operands in and a sorted SciPy result out."""

from itertools import product

import pytest

import mrmul
import peers
from mrmul.matrix import generate
from suite import EVERY_THIRD, LARGE, SUITE, UNTUNED, operands


@pytest.mark.parametrize(
    ("dtype", "name", "threads"),
    [
        *product(["float64"], SUITE, [1, 2]),
        *product(["float64"], UNTUNED, [2]),
        *product(["float32"], EVERY_THIRD, [2]),
    ],
)
def test_plain(race, dtype, name, threads):
    a, b = operands(name, dtype)
    title = f"{'other structures' if name in UNTUNED else 'plain product'}, {dtype}, {threads} threads"
    race(title, name, lambda: mrmul.matmul(a, b, threads=threads), peers.plain_products(a, b, threads))


@pytest.mark.parametrize("name", LARGE)
def test_large(race, name):
    a, b = operands(name)
    race(
        "large products, 2 threads",
        name,
        lambda: mrmul.matmul(a, b, threads=2),
        peers.plain_products(a, b, 2),
    )


@pytest.mark.parametrize("per_row", [1, 5, 10, 25])
def test_tiny(race, per_row):
    a, b = (generate.uniform(50, 50, per_row, seed) for seed in (0, 1))
    race("50 x 50", f"{per_row} a row", lambda: mrmul.matmul(a, b), {"SciPy": lambda: a @ b})
