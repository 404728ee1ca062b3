"""An output is replaced whole or not at all, is on disk before the old one goes, and shows its damage."""

import json
import os
import shutil
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from oracles import assert_same_bits
from ranks import launch

OLD, NEW = (sp.random_array((30, 30), density=0.2, format="csr", rng=seed) for seed in (0, 1))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("a\nb\nc\nd\n")


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def label(text, parts, output="out", **options):
    """A job whose parts all hold the same text."""

    def write(path, batches):
        list(batches)
        path.write_text(text)

    options = {"overwrite": True, "reduce_tasks": parts, "output_format": write, **options}
    mrmul.run(mrmul.Job(), "in.txt", output, **options)


def labels():
    """What a job that reads the folder `out` finds."""
    seen = []
    mrmul.run(mrmul.Job(lambda offset, line: seen.append(line)), "out", None, output_format="none")
    return seen


def write_both(matrix, text, parts):
    mrmul.write("c.bands", matrix)
    label(text, parts)


def dies_at(nth, work):
    """Do the work in a child that dies before its nth change of a name, and say whether it did."""
    if not (child := os.fork()):
        counter = count(1)

        def dying(real, *arguments, **named):
            return os._exit(9) if next(counter) == nth else real(*arguments, **named)

        for name in ("rename", "replace", "unlink", "rmdir"):
            setattr(os, name, partial(dying, getattr(os, name)))
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_leaves_the_old_output_or_the_new():
    outcomes = set()
    for nth in count(1):
        write_both(OLD, "old", 3)
        Path("out/notes.txt").write_text("")
        died = dies_at(nth, lambda: write_both(NEW, "new", 2))
        if Path("out/_SUCCESS").exists():
            assert [part.read_text() for part in Path("out").glob("part-*")] in (["old"] * 3, ["new"] * 2)
        dies_at(2, labels)  # the repair may be cut short too
        found = mrmul.read("c.bands")
        assert_same_bits(found, OLD if found[0].sum() == OLD[0].sum() else NEW)
        seen = labels()
        assert seen in (["old"] * 3, ["new"] * 2) and Path("out/notes.txt").exists()
        outcomes.add(seen[0])
        if not died:
            break
    assert outcomes == {"old", "new"} and nth > 20


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_job_does_not_block_its_rerun():
    label("warm", 1, "elsewhere")
    Path("out").mkdir()
    assert dies_at(2, lambda: label("first", 4, overwrite=False)) and names("out")
    label("second", 1, overwrite=False)
    assert names("out") == ["_SUCCESS", "part-00000"]


def test_only_the_drafts_of_ended_processes_are_cleared_away():
    leave = "import os, mrmul; os.replace = lambda *_: os._exit(0); mrmul.write('a[1].npz', [[1]])"
    assert launch([sys.executable, "-c", leave]).returncode == 0
    (draft,) = Path().glob(".*.partial")
    of_another_machine = Path(shutil.copytree(draft, ".a[1].npz.far.partial"))
    (mark,) = of_another_machine.glob("owner*")
    mark.rename(mark.with_name(mark.name.replace("+", "+x", 1)))
    mrmul.write("a[1].npz", OLD)
    assert list(Path().glob(".*")) == [of_another_machine]


def test_two_runs_that_end_together_do_not_mix():
    for _ in range(15):
        runs = [threading.Thread(target=label, args=case) for case in (("a", 20), ("b", 13))]
        [run.start() for run in runs], [run.join() for run in runs]
        assert labels() in (["a"] * 20, ["b"] * 13) and names("out")[0] == "_SUCCESS"


def test_another_programs_parts_are_replaced_and_the_users_files_stay():
    theirs = ["part-r-00000", "part-m-00001.gz", ".part-r-00000.crc", "._SUCCESS.crc", "part-100000"]
    theirs += ["part-00000-1b2c3d4e-aaaa-c000.snappy.parquet"]
    mine = ["notes.txt", "part-00000.bak", "part-list"]
    Path("out").mkdir()
    for name in theirs + mine:
        Path("out", name).touch()
    label("new", 1)
    assert names("out") == sorted(["_SUCCESS", "part-00000", *mine])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("out/*", "a"), ("out/**/part-*", "a"), ("o*", "a"), ("out/_temp*/*", "b"), ("out/_temporary/*/*", "b")],
)
def test_a_glob_skips_what_a_folder_does(pattern, expected):
    Path("out/_temporary/0").mkdir(parents=True)
    for name, text in {"part-00000": "a", "_temporary/0/part-00000": "b", "_log": "c"}.items():
        Path("out", name).write_text(text)
    mrmul.run(mrmul.jobs.wordcount(), pattern, "counts")
    assert Path("counts/part-00000").read_text() == f"{expected}\t1\n"


def test_ranks_must_say_who_runs_a_job():
    run = "import os, mrmul; mrmul.run(mrmul.Job(), 'in.txt', {})"
    refused = launch([sys.executable, "-c", run.format("'out'")], ranks=2)
    assert refused.returncode and "Pass comm=mrmul.world()" in refused.stderr
    assert (
        launch([sys.executable, "-c", run.format("f'own{os.getpid()}', comm=None")], ranks=2).returncode == 0
    )
    assert len(list(Path().glob("own*/_SUCCESS"))) == 2


def test_replacing_bands_deletes_only_what_the_manifest_lists(monkeypatch):
    mrmul.write("c.bands", OLD)
    np.save("c.bands/labels.data.npy", np.arange(3))
    with pytest.raises(FileExistsError, match=r"labels\.data\.npy"):
        mrmul.write("c.bands", NEW)
    Path("c.bands/labels.data.npy").unlink()
    write = os.pwrite

    def saving_notes(*arguments):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "notes.txt").write_text("mine")
        return write(*arguments)

    monkeypatch.setattr(os, "pwrite", saving_notes)
    for folder in ("c.bands", "new.bands"):
        mrmul.write(folder, NEW)
        assert_same_bits(mrmul.read(folder), NEW)
        assert len(names(folder)) == 5 and Path(folder, "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["c.npz", "c.bands", "c.parquet", "c.mtx.gz", "out"])
@pytest.mark.parametrize("checkpoint", [None, "saved"])
def test_an_output_is_on_disk_before_what_it_replaces_goes(monkeypatch, name, checkpoint):
    def write(**options):
        return label("a", 2, **options) if name == "out" else mrmul.matmul(OLD, OLD, out=name, **options)

    synced, sync, unlink, replace = set(), os.fsync, os.unlink, os.replace
    synced_before_loss = []
    if checkpoint is None:
        write()

    def noting(real, is_a_loss):
        def call(*arguments, **named):
            if is_a_loss(Path(arguments[-1]).name):
                synced_before_loss.append(set(synced))
            return real(*arguments, **named)

        return call

    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), sync(file)))
    lost = ("checkpoint.json",) if checkpoint else ("manifest.json", "_SUCCESS", name)
    monkeypatch.setattr(os, "unlink", noting(unlink, lost.__contains__))
    monkeypatch.setattr(os, "replace", noting(replace, lost.__contains__))
    write(checkpoint=checkpoint)
    assert {path.stat().st_ino for path in (Path(name), *Path(name).glob("*"))} <= synced_before_loss[0]
    assert Path().stat().st_ino in synced


def test_no_flipped_bit_in_bands_goes_unnoticed():
    mrmul.write("c.bands", matrix := OLD[:3])
    for path in Path("c.bands").iterdir():
        whole = path.read_bytes()
        for at in range(len(whole)):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 3]) + whole[at + 1 :])
            try:
                found = mrmul.read("c.bands")
            except (ValueError, OSError) as error:
                assert "c.bands" in str(error)
            else:
                assert path.name == "manifest.json"
                assert_same_bits(found, matrix)
        path.write_bytes(whole)


@pytest.mark.parametrize("options", [{}, {"checkpoint": "saved"}])
def test_damage_deep_in_large_bands_is_found_within_any_budget(options):
    large = sp.random_array((3000, 3000), density=0.15, format="csr", rng=0)
    mrmul.matmul(large, sp.eye_array(3000), out="c.bands", memory="40M", **options)
    assert_same_bits(mrmul.DistMatrix.read("c.bands", None, memory="3M").gather(), large)
    last = json.loads(Path("c.bands/manifest.json").read_text())["bands"][-1]
    with Path("c.bands", last["data"]).open("r+b") as file:
        file.seek(-9000, os.SEEK_END)
        file.write(b"damage")
    for memory in (None, "3M"):
        with pytest.raises(ValueError, match=r"data\.npy: the file is damaged"):
            mrmul.DistMatrix.read("c.bands", None, memory=memory)
