"""Numbers to and from text, against Python's own conversions."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.sparse as sp
from file_checks import banner

import mrmul
from mrmul.io.warm import warm
from mrmul_kernels.csr import counting_sort
from mrmul_kernels.text import parse, render


def read_values(path, texts, field="real"):
    lines = "".join(f"1 {k} {text}\n" for k, text in enumerate(texts, 1))
    path.write_text(f"{banner(f'coordinate {field} general')}1 {len(texts)} {len(texts)}\n{lines}")
    return mrmul.read(path).data


def awkward_floats(count):
    rng = np.random.default_rng(1)
    anything = rng.integers(2**64, size=count, dtype=np.uint64).view(np.float64)
    powers = np.concatenate([2.0 ** np.arange(-1074, 1024), [float(f"1e{k}") for k in range(-323, 309)]])
    short = [float(f"{m}e{k}") for m, k in rng.integers((1, -25), (10**6, 25), (count, 2)).tolist()]
    edges = [0.0, -0.0, np.finfo(float).max, 9007199254740993.0, 123456789012345680.0]
    near = [np.nextafter(powers, side) for side in (0, np.inf)]
    return np.concatenate([anything[np.isfinite(anything)], powers, *near, short, edges, rng.random(count)])


def test_floats_are_written_shortest_and_read_back_bit_for_bit(tmp_path):
    values = np.concatenate([awkward_floats(30_000), [np.inf, -np.inf, np.nan, -np.nan]])
    path = tmp_path / "a.mtx"
    mrmul.write(path, sp.csr_array((values, np.arange(values.size), [0, values.size])))
    written = [line.split()[2] for line in path.read_text().splitlines()[3:]]
    assert written[-4:] == ["inf", "-inf", "nan", "-nan"]
    assert list(map(Decimal, written[:-4])) == [Decimal(repr(value)) for value in values[:-4].tolist()]
    assert mrmul.read(path).data.tobytes() == values.tobytes()


@pytest.mark.parametrize("style", ["%.18e", "%.8E", "%+.25g", "%.30f", "%.0f"])
def test_floats_in_any_style_are_rounded_correctly(tmp_path, style):
    texts = [style % value for value in awkward_floats(5000).tolist() if abs(value) < 1e308]
    assert read_values(tmp_path / "a.mtx", texts).tobytes() == np.array(list(map(float, texts))).tobytes()


def test_decimals_at_and_beside_halfway_are_rounded_correctly(tmp_path):
    rng, texts = np.random.default_rng(2), []
    with localcontext(prec=200):
        for value in (rng.random(3000) * 2.0 ** rng.integers(-20, 70, 3000)).tolist():
            half = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
            texts += [
                str(half),
                str(half.next_plus()),
                str(half.next_minus()),
                f"{half:.18e}",
                f"{half:.19e}",
            ]
    assert read_values(tmp_path / "a.mtx", texts).tolist() == list(map(float, texts))


def test_spellings(tmp_path):
    spellings = {".5": 0.5, "5.": 5, "-2.8D2": -280, "1d-2": 0.01, "+1E+02": 100, "007": 7, "1e-999": 0}
    spellings |= {"Infinity": np.inf, "-INF": -np.inf, "−3": -3, "0e999999": 0, "0." + "0" * 99 + "1": 1e-100}
    assert read_values(tmp_path / "a.mtx", list(spellings)).tolist() == list(spellings.values())


def test_integers_are_exact(tmp_path):
    numbers = [sign * (10**k + step) for k in range(19) for step in (-1, 0) for sign in (1, -1)]
    numbers += [2**63 - 1, -(2**63)]
    texts = [*map(str, numbers), "2.0", "1e3", "+4"]
    assert read_values(tmp_path / "a.mtx", texts, "integer").tolist() == [*numbers, 2, 1000, 4]
    assert read_values(tmp_path / "a.mtx", [2**64 - 1], "unsigned-integer").tolist() == [2**64 - 1]


@pytest.mark.parametrize(
    "text", [".", "-", "e5", "1e", "1e+", "1.2.3", "--1", "0x10", "1_0", "5%", "1e310", "٣"]
)
def test_what_is_not_a_float_is_refused(tmp_path, text):
    with pytest.raises(ValueError, match=r"a\.mtx, line 4: the value"):
        read_values(tmp_path / "a.mtx", ["1", text])


def test_warming_compiles_all_that_files_need(tmp_path):
    kernels = (parse.count_lines, parse.parse_lines, render.render_lines, counting_sort.assign_slots)
    warm()
    before = [set(kernel.signatures) for kernel in kernels]
    for name in ("a.mtx", "a.csv"):
        for width in (5, 2**40):
            mrmul.write(tmp_path / name, sp.csr_array(([1.5], [width - 1], [0, 1])))
            mrmul.read(tmp_path / name)
    assert [set(kernel.signatures) for kernel in kernels] == before
