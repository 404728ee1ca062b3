"""The `mrmul` command, but until its job is requeued each rank waits for a signal after two tasks."""

import itertools
import os
import time
from pathlib import Path

from mrmul.cli import main
from mrmul.runtime import stopping
from mrmul.runtime.checkpoint.phase import SavedPhase

attempt, done = SavedPhase.do, itertools.count(1)


def gated(*arguments):
    attempt(*arguments)
    if next(done) == 2 and not int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        Path(f"waiting-{os.environ['SLURM_PROCID']}").touch()
        while not stopping.is_asked():
            time.sleep(0.05)


SavedPhase.do = gated
main()
