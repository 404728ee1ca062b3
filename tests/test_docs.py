"""The manual's examples run, and everything public is described."""

import inspect
import os
import re
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
from pyarrow import parquet

import mrmul
from mrmul.cli.app import app
from ranks import BIN, launch

ROOT = Path(__file__).parents[1]


def each_block(page, language):
    """Blocks marked `bash` need a cluster or an install, and are not run."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def blocks(page, language):
    return "\n".join(each_block(page, language))


def run_shell_examples(page, folder):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    return launch(["sh", "-ec", blocks(page, "sh")], env=path, cwd=folder)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("page", "ranks"),
    [
        ("README.md", 1),
        ("docs/python.md", 1),
        ("docs/python.md", 2),
        ("docs/search.md", 1),
        ("docs/ranks.md", 1),
        ("docs/ranks.md", 2),
        ("docs/formats.md", 1),
        ("docs/failures.md", 1),
    ],
)
def test_python_examples(page, ranks, tmp_path):
    assert "mrmul." in blocks(page, "python")
    finished = launch([sys.executable, "-c", blocks(page, "python")], ranks, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in ("command-line", "cost-model", "formats", "failures", "clusters", "search")
        ),
    ],
)
def test_shell_examples(page, tmp_path):
    assert "mrmul " in blocks(page, "sh")
    finished = run_shell_examples(page, tmp_path)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "library", "ranks"), [("petsc", "petsc4py", 2), ("notebook", "ipyparallel", 1)]
)
def test_recipes_for_other_tools(name, library, ranks, tmp_path):
    if find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    env = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "IPYTHONDIR": str(tmp_path)}
    (recipe,) = each_block("docs/ranks.md", f"python {name}")
    finished = launch([sys.executable, "-c", recipe], ranks, env, timeout=300, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr


def test_the_shell_examples_of_jobs_print_what_they_say(tmp_path):
    finished = run_shell_examples("docs/jobs.md", tmp_path)
    assert finished.stdout == "be\t2\nnot\t1\nor\t1\nto\t2\nAda\tLondon\tThames\n", finished.stderr


def longest_by_initial(words):
    return {word[0].lower(): len(word) for word in sorted(words, key=len)}


# For each script of docs/jobs.md: its ranks, and its output from its own words.
JOB_SCRIPTS = [(2, Counter), (2, lambda words: {"a": 1, "b": 0.5}), (1, longest_by_initial)]


def test_each_script_of_jobs_runs_on_its_own(tmp_path):
    for script, (ranks, expected) in zip(each_block("docs/jobs.md", "python"), JOB_SCRIPTS, strict=True):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / "my_job.py").write_text(script)
        finished = launch([sys.executable, "my_job.py"], ranks, cwd=folder)
        assert finished.returncode == 0, finished.stderr
        (part,) = folder.glob("*/part-*")
        if part.suffix == ".parquet":
            pairs = zip(*parquet.read_table(part).to_pydict().values(), strict=True)
        else:
            pairs = (line.split("\t") for line in part.read_text().splitlines())
        assert {key: float(value) for key, value in pairs} == expected(script.split())


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("name", mrmul.__all__)
def test_public_names_have_docstrings(name):
    value = getattr(mrmul, name)
    members = [member for called, member in vars(value).items() if not called.startswith("_")]
    described = [value, *(member for member in members if callable(member) or isinstance(member, property))]
    assert all(inspect.getdoc(each) for each in described)


def test_every_command_has_an_example():
    waiting = list(typer.main.get_command(app).commands.values())
    assert len(waiting) > 5
    for command in waiting:
        assert "Example" in command.help, command.name
        waiting += getattr(command, "commands", {}).values()
