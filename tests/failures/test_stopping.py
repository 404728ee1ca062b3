"""Signals, status and stragglers, through the command line."""

import json
import signal

import pytest
from disturbing import counts_in, receipts, running, write_words

from ranks import launch, mpiexec, mrmul_command

# While the file `hold` exists, the last rank crawls once it has begun its second task.
CRAWLING = """
import os, time
import mrmul
from mrmul.jobs import add_up
from mrmul.runtime.launch import launched_rank, launched_ranks

def count(offset, line):
    here = os.path.dirname(__file__)
    if launched_rank() == launched_ranks() - 1 and os.path.exists(here + "/hold"):
        if any(name.endswith(".done") for name in os.listdir(here + "/saved/_mrmul/map")):
            open(here + "/crawling", "w").close()
            time.sleep(0.02)
    elif os.path.exists(here + "/hold"):
        while not os.path.exists(here + "/crawling") and offset > 100_000:
            time.sleep(0.01)
    for word in line.split():
        yield word, 1

job = mrmul.Job(map=count, reduce=add_up, reduce_tasks=4)
"""


@pytest.fixture
def job(tmp_path):
    """The command's arguments, and the counts that it must give."""
    (tmp_path / "job.py").write_text(CRAWLING)
    (tmp_path / "hold").touch()
    expected = write_words(tmp_path / "text", 12_000)
    options = {"-o": "out", "--checkpoint": "saved", "--ledger": "run.json"}
    named = [word for option, name in options.items() for word in (option, tmp_path / name)]
    return ["run", tmp_path / "job.py", tmp_path / "text", "--split-size", "64K", *named], expected


def status(folder):
    return json.loads(mrmul_command("status", folder / "saved", "--json").stdout)


@pytest.mark.thorough
@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGTERM, 2), (signal.SIGUSR1, 2), (signal.SIGINT, 1)])
def test_a_signal_to_one_rank_stops_all_with_75(tmp_path, job, number, ranks):
    arguments, expected = job
    with running(tmp_path, ranks, *arguments, env={"MRMUL_BACKUPS": "0"}) as run:
        assert run.wait_until((tmp_path / "crawling").exists)
        run.signal(ranks - 1, number)
        code, errors = run.finish()
    assert code == 75 and errors.count(f"stopped by {number.name}") == 1 and "Traceback" not in errors
    assert not (tmp_path / "out").exists()
    kept = len(receipts(tmp_path / "saved"))
    (tmp_path / "hold").unlink()
    assert mrmul_command(*arguments).returncode == 0
    assert counts_in(tmp_path / "out") == expected
    assert json.loads((tmp_path / "run.json").read_text())["tasks"]["resumed"] == kept > 0


@pytest.mark.thorough
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_launcher_loses_no_finished_task(tmp_path, job, number):
    arguments, expected = job
    with running(tmp_path, 2, *arguments, env={"MRMUL_BACKUPS": "0"}) as run:
        assert run.wait_until((tmp_path / "crawling").exists)
        run.process.send_signal(number)
        code, errors = run.finish()
    # Open MPI's launcher passes on SIGUSR1 alone. On the others it aborts the job, with a status of its own.
    is_open_mpi = "Open MPI" in launch([*mpiexec(2)[:1], "--version"]).stdout
    assert code == (1 if is_open_mpi and number != signal.SIGUSR1 else 75), errors
    kept = len(receipts(tmp_path / "saved"))
    (tmp_path / "hold").unlink()
    assert mrmul_command(*arguments).returncode == 0
    assert counts_in(tmp_path / "out") == expected
    assert json.loads((tmp_path / "run.json").read_text())["tasks"]["resumed"] == kept > 0


def test_a_running_job_shows_its_tasks_and_keeps_others_out(tmp_path, job):
    with running(tmp_path, 1, *job[0]) as run:
        assert run.wait_until((tmp_path / "crawling").exists)
        seen = status(tmp_path)
        assert seen["running"] and seen["phases"]["map"][:3] == ["completed", "in progress", "idle"]
        second = mrmul_command(*job[0])
        assert second.returncode == 1 and "another job" in second.stderr
        run.signal(0, signal.SIGKILL)
        run.finish()
    seen = status(tmp_path)
    assert not seen["running"] and set(seen["phases"]["map"]) == {"completed", "idle"}
    assert "stopped" in mrmul_command("status", tmp_path / "saved").stdout
    assert "holds no checkpoint" in mrmul_command("status", tmp_path).stderr


def test_an_idle_rank_backs_up_a_straggler(tmp_path, job):
    arguments, expected = job
    assert mrmul_command(*arguments, ranks=2).returncode == 0
    ledger = json.loads((tmp_path / "run.json").read_text())
    assert counts_in(tmp_path / "out") == expected
    assert ledger["tasks"]["backups"] >= 1
    assert ledger["passes"][0]["map_input"] == 12_000  # the losing attempt is not counted
