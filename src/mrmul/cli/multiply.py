"""`mrmul multiply` and `mrmul plan`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option, Typer

from mrmul.cli import product_options as product
from mrmul.cli.file_options import with_read_options
from mrmul.cli.options import CheckpointFolder, LedgerFile, Memory, Scratch, Threads, workspace_of
from mrmul.cli.side_outputs import refuse_overwriting, reporting
from mrmul.formats.options import ReadOptions

commands = Typer()


@commands.command()
@with_read_options
def multiply(
    context: Context,
    a: product.LeftFile,
    b: product.RightFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its suffix chooses the format.")],
    transpose_a: product.TransposeA = False,
    transpose_b: product.TransposeB = False,
    semiring: product.SemiringName = "plus_times",
    mask: product.MaskFile = None,
    structural: product.Structural = False,
    complement: product.Complement = False,
    threshold: product.Threshold = None,
    top_k: product.TopK = None,
    dtype: product.ValueType = None,
    algorithm: product.Algorithm = "auto",
    grid: product.GridText = None,
    mapping: product.Mapping = None,
    max_q: product.MaxQ = None,
    max_w: product.MaxW = None,
    reproducible: product.Reproducible = True,
    threads: Threads = None,
    memory: Memory = None,
    scratch: Scratch = None,
    checkpoint: CheckpointFolder = None,
    ledger_file: LedgerFile = None,
    *,
    reading: ReadOptions,
) -> None:
    """Multiply two matrix files, and print r, q and w.

    \b
    Examples:
      mrmul multiply a.mtx b.mtx -o c.npz
      mrmul multiply docs.npz docs.npz --transpose-b --top-k 10 -o near.mtx
      mpiexec -n 4 mrmul multiply a.mtx b.mtx -o c.bands --grid 3x6 --ledger run.json
      srun mrmul multiply a.bands a.bands -o c.bands --checkpoint saved/
    """
    from mrmul.product.multiply import matmul
    from mrmul.product.writing import check_output

    workspace = workspace_of(threads, memory, scratch)
    refuse_overwriting("--ledger", ledger_file, [a, b, mask, output])
    check_output(output, workspace)
    with reporting(workspace.group, ledger_file) as ledger:
        operands, options = _read_product(context.params, workspace, reading)
        matmul(*operands, **options, scratch=scratch, out=output, checkpoint=checkpoint, ledger=ledger)


@commands.command()
@with_read_options
def plan(
    context: Context,
    a: product.LeftFile,
    b: product.RightFile,
    ranks: Annotated[int | None, Option(help="The ranks to plan for. Default: those of this run.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    transpose_a: product.TransposeA = False,
    transpose_b: product.TransposeB = False,
    semiring: product.SemiringName = "plus_times",
    mask: product.MaskFile = None,
    structural: product.Structural = False,
    complement: product.Complement = False,
    threshold: product.Threshold = None,
    top_k: product.TopK = None,
    dtype: product.ValueType = None,
    algorithm: product.Algorithm = "auto",
    grid: product.GridText = None,
    mapping: product.Mapping = None,
    max_q: product.MaxQ = None,
    max_w: product.MaxW = None,
    reproducible: product.Reproducible = True,
    threads: Threads = None,
    memory: Memory = None,
    scratch: Scratch = None,
    *,
    reading: ReadOptions,
) -> None:
    """Print what `multiply` would run and cost, without running it.

    \b
    Examples:
      mrmul plan a.mtx b.mtx --ranks 1024 --memory 4G
      mrmul plan a.mtx b.mtx --max-q 100000 --mapping oblivious --json
    """
    from mrmul.product.plan import plan as make_plan

    workspace = workspace_of(threads, None, scratch)  # the budget is that of the ranks planned for
    operands, options = _read_product(context.params, workspace, reading)
    chosen = make_plan(*operands, **options, ranks=ranks)
    if workspace.group.rank == 0:
        print(json.dumps(chosen.to_dict()) if as_json else chosen)


def _read_product(
    given: dict[str, Any], workspace: Any, reading: ReadOptions
) -> tuple[tuple[Any, Any], dict[str, Any]]:
    """The operands, and the options of the Python API. Mistyped options are caught before any file is read."""
    from mrmul.model.request import Request

    planning = {name: given[name] for name in Request._fields}
    passed_on = ("structural", "complement", "top_k", "threads", "memory")
    with workspace.group.together():
        Request.of(**planning)
        options = planning | {name: given[name] for name in passed_on}
        options["semiring"] = product.load_semiring(given["semiring"])
        options["threshold"] = product.parse_number("--threshold", given["threshold"])
    paths, transposes = (Path(given["a"]), Path(given["b"])), (given["transpose_a"], given["transpose_b"])
    a, b = product.read_pair(paths, transposes, workspace, reading, given["dtype"])
    shape = a.shape[0], b.shape[1]
    options["mask"] = product.read_any_mask(shape, workspace, reading, given["mask"], given["structural"])
    return (a, b), options
