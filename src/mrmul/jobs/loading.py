"""Finding a job by the name that the command line gives."""

from typing import cast

from mrmul.jobs.blame import blaming
from mrmul.jobs.builtin import BUILT_IN_JOBS
from mrmul.jobs.job import Job
from mrmul.runtime.user_code import load_named, names_a_file


def load_job(name: str) -> Job | list[Job]:
    """The job or chain that `FILE.py:NAME` names."""
    if not names_a_file(name):
        raise ValueError(
            f"there is no job {name!r}: choose from {', '.join(BUILT_IN_JOBS)}, or give FILE.py:NAME"
        )
    job = load_named(name, "job", _is_job, lambda path: blaming(lambda: f"{path}, while it was loaded"))
    return cast(Job | list[Job], job)


def _is_job(value: object) -> bool:
    chain = value if isinstance(value, list | tuple) else [value]
    return bool(chain) and all(isinstance(one, Job) for one in chain)
