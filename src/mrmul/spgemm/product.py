"""One product's trip: validate, plan, execute."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.write import check_output, writing
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.labels import check_labels
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.validate import Matrix
from mrmul.model.planner import Planner
from mrmul.runtime.checkpoint.store import Checkpoint, open_store
from mrmul.runtime.comm import Group
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.memory import format_size
from mrmul.runtime.task_store import TaskStore
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm import checkpoint
from mrmul.spgemm.estimate_nnz import OperandStatistics, check_room
from mrmul.spgemm.local.top_k import SearchedColumns
from mrmul.spgemm.mapreduce import count_keys
from mrmul.spgemm.mapreduce.reducer import Blocks
from mrmul.spgemm.mapreduce.scatter_plan import ScatterPlan
from mrmul.spgemm.options import Options
from mrmul.spgemm.passes import execute_plan
from mrmul.spgemm.plan import ProductPlan
from mrmul.spgemm.problem import Problem, validate
from mrmul.spgemm.same_arguments import check_same_product
from mrmul.spgemm.sinks import RowSink, ToCheckpoint, ToFile, ToMemory
from mrmul.spgemm.spmm import dense_product
from mrmul_kernels.clock import working_time

type Result = RowBands | csr_array | np.ndarray | DenseBands | None
"""On several ranks a sparse result is in row bands. None means that it went to a file."""
# What arrays with an item for each row may take beside the budget, out of what the interpreter is allowed.
_SLACK_FOR_ROWS = 2**26
# A product this small, even if it is full, takes hardly longer than a look at how many cores there are.
_CELLS_OF_ONE_THREAD = 2**17


class KeptPlan(NamedTuple):
    """What `prepare` does once. A product of one task needs no plan."""

    plan: ProductPlan | None = None
    stats: OperandStatistics | None = None
    scatter: ScatterPlan | None = None
    """Not where the values decide the pattern, nor for operands on disk."""


_NOTHING_KEPT = KeptPlan()


def workspace_of(group: Group, options: Options) -> Workspace:
    """The resources that a product's options ask for."""
    if not (options.ledger is None or isinstance(options.ledger, Ledger)):
        raise ValueError(f"ledger must be an mrmul.Ledger, not {type(options.ledger).__name__}")
    return Workspace(group, options.threads, options.memory, options.scratch, options.progress)


def multiply(a: Matrix, b: Matrix, options: Options, group: Group) -> Result:
    """C = A·B. Collective."""
    workspace = workspace_of(group, options)
    if options.threads is None and math.prod(a.shape) * b.shape[1] <= _CELLS_OF_ONE_THREAD:
        workspace.threads = 1
    check_same_product(group, a, b, options)
    return multiply_on(a, b, options, workspace)


def multiply_on(a: Matrix, b: Matrix, options: Options, workspace: Workspace) -> Result:
    """C = A·B, where the ranks are known to have the same arguments. Collective."""
    check_labels(a, b, options.mask)
    if (array := dense_product(a, b, options, workspace)) is not None:
        return array
    return execute_product(validate(a, b, options, workspace, runs_here=True), options)


def is_one_task(problem: Problem) -> bool:
    """Whether a lone rank holds each input in one piece, and the planner would be left nothing to choose."""
    for side in problem.inputs:
        if not side.in_memory or len(side.stored) != 1:
            return False
    return problem.workspace.group.size == 1 and problem.request.is_automatic


def keep_plan(problem: Problem) -> KeptPlan:
    """Do what depends only on the patterns of the operands. Collective."""
    check_rows(problem)
    # Stored zeros count as absent in some semirings, so there the values decide the pattern.
    is_reusable = problem.a.in_memory and problem.b.in_memory and not problem.types.ignores_values
    # Two passes must not be chosen because these particular values happen to sum exactly.
    stats = OperandStatistics(problem, any_values=True)
    if is_one_task(problem):
        if not is_reusable:
            return _NOTHING_KEPT
        check_room(problem, None, stats.nnz_bound, lambda: stats.nnz_estimate)
        (scatter := ScatterPlan(problem, None)).receive(problem, 0, [])[0].multiply(
            problem
        )  # the symbolic phase
        return KeptPlan(scatter=scatter)
    layout = Planner(stats, problem.request, stats.ranks).choose()
    return KeptPlan(ProductPlan(layout), stats, ScatterPlan(problem, layout) if is_reusable else None)


def execute_product(problem: Problem, options: Options, kept: KeptPlan = _NOTHING_KEPT) -> Result:
    """Plan a product, unless a plan was kept, and run it into memory or into `options.out`. Collective."""
    result = _execute(problem, options, kept)
    if problem.listing.labels and isinstance(result, csr_array):
        result = RowBands.whole(result, problem.workspace.group)
    return replace(result, listing=problem.listing) if isinstance(result, RowBands) else result


def _execute(problem: Problem, options: Options, kept: KeptPlan) -> Result:
    check_rows(problem)
    out = None if options.out is None else Path(options.out)
    if options.checkpoint is not None:
        kept = _NOTHING_KEPT
    scatter, workspace = None if problem.types.ignores_values else kept.scatter, problem.workspace
    if options.checkpoint is None and kept.plan is None and is_one_task(problem):
        if out is None:
            _execute_in_place(problem, in_memory := ToMemory(problem), out, options.ledger, scatter)
            return in_memory.own_rows()
        with writing(out, workspace, problem.shape, problem.types.dtype, problem.listing) as writer:
            _execute_in_place(problem, ToFile(problem, writer), out, options.ledger, scatter)
        return None
    scatter = scatter if kept.plan else None
    stats = kept.stats.with_values(problem) if kept.stats and scatter else OperandStatistics(problem)
    with ExitStack() as opened:
        store = opened.enter_context(
            open_store(workspace, options.checkpoint, out, partial(checkpoint.identity, problem, options))
        )
        sink = _open_sink(problem, out, store, opened)
        plan = replace(kept.plan, scatter=scatter) if kept.plan else _plan(stats, store, out)
        if out is None or not store.keeps_tasks:
            check_room(problem, out, stats.nnz_bound, lambda: stats.nnz_estimate)
        execute_plan(plan, stats, sink, store, options.ledger)
        if isinstance(store, Checkpoint):
            return checkpoint.deliver(problem, store, out)
    return sink.matrix() if isinstance(sink, ToMemory) else None


def _open_sink(problem: Problem, out: Path | None, store: TaskStore, opened: ExitStack) -> RowSink:
    """An output that cannot be written is refused here, before the work. Collective."""
    if store.keeps_tasks:
        if out is not None:
            check_output(out, problem.workspace, store.token, bool(problem.listing.labels))
        return ToCheckpoint(problem, is_linked=out is not None and checkpoint.links_into(out))
    if out is None:
        return ToMemory(problem)
    return ToFile(
        problem,
        opened.enter_context(
            writing(out, problem.workspace, problem.shape, problem.types.dtype, problem.listing)
        ),
    )


def _plan(stats: OperandStatistics, store: TaskStore, out: Path | None) -> ProductPlan:
    """The plan that an earlier run left in the store, or else a new one. Collective."""
    problem = stats.problem
    if record := store.saved("plan").get("plan"):
        return ProductPlan.from_record(record, problem.extent)
    plan = ProductPlan(Planner(stats, problem.request, stats.ranks).choose())
    if isinstance(store, Checkpoint):
        # The tasks are saved as bands, so the checkpoint's disk needs the room of a .bands result.
        for path in filter(None, [store.folder / "result.bands", out]):
            check_room(problem, path, stats.nnz_bound, lambda: stats.nnz_estimate)
        plan = plan.with_short_tasks(stats)
        problem.workspace.group.on_first(lambda: store.save("plan", plan.to_record()))
    return plan


def _execute_in_place(
    problem: Problem, sink: RowSink, out: Path | None, ledger: Ledger | None, scatter: ScatterPlan | None
) -> None:
    """The one shortcut: the only reducer takes the operands where they lie, with no statistics and no shuffle."""
    a, b, mask, began = problem.a, problem.b, problem.mask, working_time()
    if scatter is None:
        left = a.whole(threads := problem.workspace.threads)
        right = left if b is a else b.whole(threads)
        blocks = Blocks(
            0, left, right, mask and mask.whole(threads), Numbering(0, left.columns), searched=b.searched
        )
        if b.transposed and problem.filters.ranks_values:
            blocks = blocks._replace(
                searched=SearchedColumns(problem.types.semiring, right, threads, next(b.stored_rows()))
            )
    else:
        (blocks,) = scatter.receive(problem, 0, [])
    product, made = blocks.multiply(problem, may_halve=sink.takes_at_once), []
    check_room(problem, out, product.nnz_bound, lambda: OperandStatistics(problem).nnz_estimate)
    with problem.workspace.progress("multiplying", 1) as progress:
        for first_row, rows in product.row_blocks(sink.pacing(progress.advance, product.nnz_bound)):
            made.append(rows.nnz)
            sink.add(first_row, rows)
            del rows
    if ledger is not None:
        count_keys.record_one_key(ledger, problem, blocks, product.row_flops, made, working_time() - began)


def check_rows(problem: Problem) -> None:
    """Refuse a product whose rows alone, however empty, are more than the budget."""
    a, b, budget, ranks = problem.a, problem.b, problem.workspace.budget, problem.workspace.group.size
    # Each row has its flops and its place in the result. Those of a transpose have a length too.
    # So do those of a B on disk, which must leave half the budget for counting its bands.
    of_b = 4 * b.transposed if b.in_memory else 8
    size = (a.shape[0] * (12 if a.transposed else 8 * a.in_memory) + b.shape[0] * of_b) / ranks
    if size > _SLACK_FOR_ROWS and not budget.fits(size - _SLACK_FOR_ROWS):
        raise MemoryError(
            f"the rows of A and B would take {format_size(size)} a rank even if they were empty, but the memory budget "
            f"is {format_size(budget.limit)}. Number the rows without gaps, or use more memory"
        )
