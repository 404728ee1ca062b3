"""A resumed run never mixes the work of two versions of a user's code."""

import sys
from pathlib import Path

import pytest

from ranks import launch, mrmul_command

pytestmark = pytest.mark.thorough

JOB = """
import collections, functools, os, mrmul, numpy as np, scipy.sparse as sp
import config, helper
lazy import settings
config.WEIGHT = WEIGHT = int(os.environ["WEIGHT"])
class Slotted:
    __slots__ = ["weight"]
    def get(self): return self.weight
slotted = Slotted(); slotted.weight = WEIGHT
method, lookup, queue = slotted.get, {{0: WEIGHT}}.get, collections.deque([np.arange(5000) * (WEIGHT - 1)])
queue[0][:3] = queue[0][-3:] = 0
sparse, frozen = sp.csr_array([[WEIGHT]]), frozendict(weight=WEIGHT)
def imported():
    import settings
    return settings.WEIGHT
def weigh(offset, line):
    if line == "w300" and os.path.exists("FAIL"):
        raise RuntimeError("a passing fault")
    yield line, {value} if {where} else 0
job = mrmul.Job(weigh)
"""
RUN = [
    "run",
    "job.py:job",
    "in.txt",
    "-o",
    "out",
    "--checkpoint",
    "saved",
    "--split-size",
    "400",
    "--ledger",
    "run.json",
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("".join(f"w{number}\n" for number in range(400)))
    Path("helper.py").write_text("import settings\ndef weight(): return settings.WEIGHT")
    Path("config.py").write_text("WEIGHT = None")
    Path("FAIL").touch()


def with_weight(weight, seed=0):
    Path("settings.py").write_text(f"WEIGHT = {weight}")
    Path("weight.txt").write_text(str(weight))
    return {"WEIGHT": str(weight), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": str(seed)}


def stop_and_resume(weight, ranks=1):
    assert "a passing fault" in mrmul_command(*RUN, env=with_weight(1, seed=1)).stderr
    Path("FAIL").unlink()
    return mrmul_command(*RUN, env=with_weight(weight, seed=2), ranks=ranks)


def values():
    return {
        line.split("\t")[1] for part in Path("out").glob("part-*") for line in part.read_text().splitlines()
    }


# These show in one record of a small task, where running a task again may miss them.
SEEN = ["imported()", "helper.weight()", "config.WEIGHT", "slotted.weight", "method()", "lookup(0)"]
SEEN += ["int(sparse[0, 0])", "int(queue[0][1000] > 0) + 1", "settings.WEIGHT", "frozen['weight']"]
UNSEEN = ["int(open('weight.txt').read())", "int(os.environ['WEIGHT'])"]


@pytest.mark.parametrize("value", SEEN + UNSEEN)
def test_a_changed_job_is_refused_and_the_checkpoint_stays(value):
    Path("job.py").write_text(JOB.format(value=value, where="line == 'w150'" if value in SEEN else True))
    refused = stop_and_resume(2, ranks=1 + (value in UNSEEN))
    assert refused.returncode == 1 and refused.stderr.count("is of another run") == 1
    assert not Path("out").exists()
    if value in (SEEN[0], UNSEEN[0]):
        assert "from the checkpoint" in mrmul_command(*RUN, env=with_weight(1)).stderr
        assert values() - {"0"} == {"1"}


def test_the_order_of_a_set_is_no_change():
    job = JOB.format(value="set('abcdef')", where=True).replace(
        "    yield line", "    for line in set(line): yield line"
    )
    Path("job.py").write_text(job)
    assert "from the checkpoint" in stop_and_resume(1).stderr


def test_parts_of_a_changed_reducer_are_made_again():
    Path("job.py").write_text("""
import os, mrmul
def weigh(word, _):
    if word == "w300" and os.path.exists("FAIL"):
        raise RuntimeError("a passing fault")
    yield word, os.environ["WEIGHT"]
job = mrmul.Job(lambda _, line: [(line, 1)], weigh, partition=lambda word, _: int(word[1:]) // 100, reduce_tasks=4)
""")
    assert stop_and_resume(2).returncode == 0 and values() == {"2"}


SEMIRING = """
import errno, os, mrmul, scipy.sparse as sp
errno.weights = (int(os.environ["WEIGHT"]),)  # in a library, where no fingerprint looks
A, link = sp.random_array((50, 50), density=0.2, rng=0), os.link
def stopping(source, target):
    link(source, target)
    if str(target).endswith("2.done") and os.path.exists("FAIL"):
        os._exit(0)
os.link = stopping
ring = mrmul.Semiring(lambda x, y: x + y, lambda x, y: x * y * errno.weights[0])
mrmul.matmul(A, A, semiring=ring, checkpoint="saved")
"""


def test_a_changed_semiring_is_refused():
    Path("product.py").write_text(SEMIRING)
    assert launch([sys.executable, "product.py"], env=with_weight(1)).returncode == 0
    Path("FAIL").unlink()
    assert "is of another run" in launch([sys.executable, "product.py"], env=with_weight(2)).stderr
    assert launch([sys.executable, "product.py"], env=with_weight(1)).returncode == 0
