"""The kernels for other CPUs and with bounds checks, and their disk cache."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from structures import STRUCTURES

import mrmul
import mrmul_kernels
from mrmul.api import warm
from mrmul.matrix import generate
from mrmul_kernels.clock import seconds_compiling
from mrmul_kernels.compiler import cpu
from mrmul_kernels.spgemm.driver import multiply_chunks
from ranks import launch, on_ranks
from selecting import short_texts

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+lzcnt,+popcnt,+fma"}
BUILDS = {
    "AVX2": AVX2,
    "no vector features": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "bounds checks": {"NUMBA_BOUNDSCHECK": "1"},
}
COUNT_COLUMNS = """
import numpy as np
from mrmul_kernels.csr.counting_sort import count_keys
counts = np.zeros(3, np.int64)
count_keys(np.array([0, 2, {last}], np.int32), 0, counts)
print(counts.tolist(), "compiled" if count_keys.stats.cache_misses else "cached")
"""


def pass_kernel_tests(env, chosen):
    tests = Path(__file__).with_name("test_kernels.py")
    finished = launch(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, "-k", chosen], env=env
    )
    assert finished.returncode == 0, finished.stdout[-4000:]


@pytest.mark.thorough
@pytest.mark.parametrize("build", BUILDS)
def test_kernel_tests_pass(build):
    if build == "AVX2" and not cpu.AVX2:
        pytest.skip("this CPU cannot run AVX2 code")
    if build == "AVX2" and not cpu.AVX512:
        pytest.skip("the other tests run this build")
    pass_kernel_tests(BUILDS[build], "" if build == "AVX2" else "not float32 and not dtype1")


def test_masks_with_avx512_but_no_intersection():
    if not cpu.INTERSECT:
        pytest.skip("the other tests cover what this CPU can run")
    features = ",".join(f"+{name}" for name in sorted(cpu.FEATURES - {"avx512vp2intersect"}))
    pass_kernel_tests({"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": features}, "mask")


def count_columns(cache, ranks=1, last=2, **env):
    return launch(
        [sys.executable, "-c", COUNT_COLUMNS.format(last=last)], ranks, {"MRMUL_CACHE_DIR": str(cache), **env}
    )


def test_bounds_checks_can_fail_and_do_not_reuse_unchecked_code(tmp_path):
    count_columns(tmp_path)
    assert "IndexError" in count_columns(tmp_path, last=3, NUMBA_BOUNDSCHECK="1").stderr


@pytest.mark.thorough
def test_cold_ranks_fill_the_cache_and_a_damaged_file_is_compiled_again(tmp_path):
    assert count_columns(tmp_path, ranks=4).stdout.count("[1, 0, 2]") == 4
    assert count_columns(tmp_path).stdout == "[1, 0, 2] cached\n"
    (stored,) = tmp_path.iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert count_columns(tmp_path).stdout == "[1, 0, 2] compiled\n"


def test_an_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert count_columns(tmp_path / "file" / "cache").stdout == "[1, 0, 2] compiled\n"


def test_an_edit_to_another_file_of_the_kernels_spoils_the_cache(tmp_path):
    copy = shutil.copytree(Path(mrmul_kernels.__file__).parent, tmp_path / "mrmul_kernels")
    env = {"PYTHONPATH": os.fspath(tmp_path)}
    count_columns(tmp_path / "cache", **env)
    assert "cached" in count_columns(tmp_path / "cache", **env).stdout
    with (copy / "spgemm" / "spa.py").open("a") as helpers:
        helpers.write("# edited\n")
    assert "compiled" in count_columns(tmp_path / "cache", **env).stdout


def test_kernels_that_two_processes_compile_never_share_a_symbol(tmp_path):
    symbol = "print(*(compiled.fndesc.mangled_name for compiled in count_keys.overloads.values()))"
    program = [sys.executable, "-c", COUNT_COLUMNS.format(last=2) + symbol]
    first, second = (launch(program, env={"MRMUL_CACHE_DIR": str(tmp_path / name)}).stdout for name in "ab")
    assert "count_keys" in first
    assert first != second


USERS_CODE = """
import numba
add = numba.njit(lambda x: x[0] + 1)
add((1,))
print(add.overloads[add.signatures[0]].fndesc.mangled_name)
print([name for name in os.environ if os.environ[name] != before.get(name)])
print([(name, repr(value)) for name, value in vars(numba.config).items() if name.isupper()])
"""


def test_a_users_numba_code_is_compiled_as_without_mrmul(tmp_path):
    ours = "import mrmul; mrmul.matmul, mrmul.read, mrmul.run" + COUNT_COLUMNS.format(last=2)
    env = {"MRMUL_CACHE_DIR": str(tmp_path)}
    programs = (f"import os; before = dict(os.environ)\n{code}{USERS_CODE}" for code in ("", ours))
    alone, after = (launch([sys.executable, "-c", program], env=env).stdout for program in programs)
    assert "lambda" in alone
    assert after == "[1, 0, 2] compiled\n" + alone


COMPILE_ONLY = """
import pickle, sys
from mrmul_kernels.spgemm.driver import multiply_chunks
for signature in pickle.load(open(sys.argv[1], "rb")):
    multiply_chunks.compile(signature)
"""


@pytest.mark.skipif(cpu.AVX512 or not cpu.AVX2, reason="the other tests run this build, or LLVM lacks it")
def test_the_kernels_compile_for_avx512(tmp_path):
    earlier = set(multiply_chunks.signatures)
    for name in "nearly full", "5 points":
        a = STRUCTURES[name]().astype(np.int8)
        for options in {"semiring": "max_min"}, {"semiring": "or_and"}, {"semiring": "max_min", "mask": a}:
            mrmul.matmul(a, a, **options)
    chosen = [kinds for kinds in multiply_chunks.signatures if kinds not in earlier or "one" in str(kinds[0])]
    (tmp_path / "signatures").write_bytes(pickle.dumps(chosen))
    features = AVX2["NUMBA_CPU_FEATURES"] + "".join(
        f",+avx512{name}" for name in ["f", "vl", "bw", "dq", "vbmi2", "vp2intersect"]
    )
    env = {"NUMBA_CPU_NAME": "znver5", "NUMBA_CPU_FEATURES": features}
    finished = launch([sys.executable, "-c", COMPILE_ONLY, tmp_path / "signatures"], env=env)
    assert chosen and finished.returncode == 0, finished.stderr


def check_nothing_is_left_to_compile(_):
    for step in warm.steps("float64", "plus_times", filters=True):
        step()
    before, texts = seconds_compiling(), short_texts(np.random.default_rng(0), 20_000, 2000)
    for a in generate.rmat(11), generate.uniform(3000, 3000, 8), generate.stencil((90, 90)):
        for mask in {}, {"mask": a}, {"mask": a, "complement": True}:
            for ranking in {}, {"top_k": 5}, {"threshold": 0.5}:
                mrmul.matmul(a, a, **mask, **ranking)
    for metric in "cosine", "jaccard":
        mrmul.nearest(texts, metric=metric, threshold=0.8), mrmul.nearest(texts[:2000], k=100, metric=metric)
    assert seconds_compiling() == before


@pytest.mark.slow
def test_warming_leaves_nothing_to_compile():
    on_ranks(1, check_nothing_is_left_to_compile)
