"""Ledgers that the first release stored must open whole in every later one.

`ledger_format_1.json` was written by commit f0c089e, on two ranks with `--grid 2x2x2`. Never make it again:
if this fails, users' ledgers fail too.
"""

import json
from pathlib import Path

import mrmul
from ranks import mrmul_command

STORED = Path(__file__).with_name("ledger_format_1.json")
# As that commit printed it.
REPORT = """\
blocked, 2 x 2 x 2, oblivious mapping, 2 ranks
pass  reducers      r   q   w  w_merge   wire      map  shuffle   reduce
1            8  2.000  23  22      138  292 B  0.013 s  0.001 s  0.084 s
2           83  1.000   2   2        0  676 B  0.000 s  0.004 s  0.085 s
also on the wire: 0 B for assembly, 56 B for planning
communication 629 items, elapsed 421; elapsed computation 0.182 s
q*r = 46 (bound 72), w_merge*r^2 = 552 (bound 864); the bounds hold only for one oblivious pass
"""


def figures(value, place=()):
    """Each figure by its place, so that later releases may add keys at any depth."""
    if not isinstance(value, dict | list):
        return {place: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: figure for key, part in parts for at, figure in figures(part, (*place, key)).items()}


def test_the_reader_keeps_every_figure():
    ledger = mrmul.Ledger.load(STORED)
    assert figures(json.loads(STORED.read_text())).items() <= figures(ledger.to_dict()).items()
    assert (ledger.passes[0].r, ledger.passes[1].by_rank[1].work, ledger.tasks.uncounted) == (2, 43, 0)


def test_report_prints_the_same_figures_and_draws_them(tmp_path):
    finished = mrmul_command("report", STORED, "-o", "run.png", cwd=tmp_path)
    assert finished.stdout == REPORT, finished.stderr
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
