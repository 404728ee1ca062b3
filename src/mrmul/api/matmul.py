"""`matmul`: the one entrance to every product."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mrmul.api.distmatrix import DistMatrix, as_distributed, collective, group_of
from mrmul.io.write import writing
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import FilePath, Size, Workspace
from mrmul.spgemm.analysis.estimate_nnz import check_disk, check_memory, estimate_entries
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.execution import Execution
from mrmul.spgemm.local.choice import local_product
from mrmul.spgemm.local.pacing import Pacing
from mrmul.spgemm.problem import Meaning, Problem, as_matrix, pose
from mrmul.spgemm.same_arguments import check_same_product
from mrmul.spgemm.semirings import Semiring
from mrmul.spgemm.sinks import ToFile, ToMemory, finished, like_operands
from mrmul.spgemm.spmm import dense_product

_AUTOMATIC, _DEFAULT_PLANNING = Request(), ("auto", None, None, None, None, True)


@collective
def matmul(
    a: Any,
    b: Any,
    *,
    semiring: str | Semiring | Sequence[Any] = "plus_times",
    mask: Any = None,
    structural: bool = False,
    complement: bool = False,
    threshold: float | None = None,
    top_k: int | None = None,
    algorithm: str = "auto",
    grid: str | Sequence[int] | None = None,
    mapping: str | None = None,
    max_q: int | None = None,
    max_w: int | None = None,
    reproducible: bool = True,
    threads: int | None = None,
    memory: Size | None = None,
    scratch: FilePath | None = None,
    out: FilePath | None = None,
    checkpoint: FilePath | None = None,
    ledger: Ledger | None = None,
) -> Any:
    """The product AB of SciPy matrices, NumPy arrays or `DistMatrix` operands (then collective).

    A sparse result is a canonical `csr_array`, a `csr_matrix` if both operands are SciPy matrices, or a
    `DistMatrix` if one is. A plain product with a NumPy operand is an `ndarray`. With `out`, the result goes
    to that file in bounded memory, and None is returned.

    On ranks, every argument but `threads`, `memory` and `scratch` must be the same on all. That is checked,
    SciPy and NumPy matrices by content.

    Args:
        semiring: plus_times, min_plus, max_plus, max_times, max_min, or_and, plus_pair, or a `Semiring`.
        mask: keep only the positions where it is not zero; with `structural`, where it stores anything; with
            `complement`, the others.
        threshold: then keep the values at or above it (at or below, under min_plus).
        top_k: then keep each row's k largest (smallest, under min_plus). Ties go to the lower column.
        algorithm: auto, naive, banded, two-pass or blocked.
        grid: the bands of A's rows and B's columns, and for blocked of the inner index too.
        mapping: aware, the default under auto, or oblivious, the default with a named algorithm or grid.
        max_q: the most values that a reducer may receive.
        max_w: the most multiply-adds that a reducer may do.
        reproducible: False lets the planner take two passes, whose rounding differs from one's.
        threads: a rank's threads. By default, its share of the cores.
        memory: a rank's budget, such as "2G". By default, its share of what is free.
        scratch: where to spill what does not fit.
        checkpoint: a folder that keeps finished tasks, so that the same call, on any ranks, does only the
            rest. SIGTERM, SIGUSR1 and Ctrl-C then raise `InterruptedError`.
        ledger: a `Ledger` to fill with r, q, w and the other costs.
    """
    group = group_of(a, b, mask)
    with group.together():
        workspace = Workspace(group, threads, memory, scratch)
        planning = algorithm, grid, mapping, max_q, max_w, reproducible
        request = _AUTOMATIC if grid is None and planning == _DEFAULT_PLANNING else Request.of(*planning)
        if not (ledger is None or isinstance(ledger, Ledger)):
            raise ValueError(f"ledger must be an mrmul.Ledger, not {type(ledger).__name__}")
        meaning = Meaning(semiring, mask, structural, complement, threshold, top_k)
        left, right = as_matrix("A", a, vector_axis=1), as_matrix("B", b, vector_axis=0)
        plain = (isinstance(left, np.ndarray) or isinstance(right, np.ndarray)) and meaning.is_plain
    check_same_product(
        group, left, right, meaning, request, memory, out=out, checkpoint=checkpoint, ledger=ledger
    )
    unwatched = out is None and ledger is None and checkpoint is None and request.is_automatic
    distributed = isinstance(a, DistMatrix) or isinstance(b, DistMatrix) or isinstance(mask, DistMatrix)
    result: Any = dense_product(left, right, workspace) if plain and unwatched else None
    if result is None:
        problem = pose(left, right, meaning, workspace)
        if unwatched and (not distributed or problem.is_one_block):
            result = _directly(problem, workspace, request)
            result = as_distributed(result, group) if distributed else result
    if result is None:
        stats = OperandStatistics(problem, workspace, estimate_entries, every_row=bool(request.limits))
        if checkpoint is None:
            layout = Planner(stats, request, group.size).choose()
            result = deliver(Execution(stats, layout, request.reproducible), out, ledger)
        else:
            from mrmul.spgemm.checkpoint import checkpointed_product

            result = checkpointed_product(stats, meaning, request, checkpoint, out, ledger)
        if result is None:
            return None
        result = result if distributed else result.own_rows()
    return like_operands(result, a, b, plain)


def _directly(problem: Problem, workspace: Workspace, request: Request) -> Any:
    """Straight to the one reducer, unless the result might not fit."""
    a, b, mask, algebra, filters = problem
    if mask is not None:
        filters = filters._replace(mask=mask.whole())
    may_round = problem.may_round(request.reproducible)
    left = a.whole()
    product = local_product(
        algebra.ring, left, left if b is a else b.whole(), filters, workspace.threads, may_round, True
    )
    if not workspace.fits(product.nnz_bound * problem.entry_bytes):
        check_memory(OperandStatistics(problem, workspace, estimate_entries))
    ((_, rows),) = product.row_blocks(Pacing())
    return finished(algebra, rows)


def deliver(execution: Execution, out: FilePath | None, ledger: Ledger | None) -> DistMatrix | None:
    """Run a product into memory or into a file, if there is room. Collective."""
    stats, problem = execution.stats, execution.problem
    if out is None:
        check_memory(stats)
        execution.run(sink := ToMemory(problem), ledger)
        return sink.matrix()
    with writing(Path(out), stats.workspace, problem.shape, problem.algebra.dtype) as writer:
        check_disk(stats, Path(out))
        execution.run(ToFile(problem.algebra, writer), ledger)
    return None
