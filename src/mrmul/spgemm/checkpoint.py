"""A product with a checkpoint: what identifies it, and how its saved bands become the result."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from mrmul.api.distmatrix import Band, DistMatrix
from mrmul.io.atomic import blaming
from mrmul.io.catalog import sink_for
from mrmul.io.formats.bands import BandsSink, link_band, write_manifest
from mrmul.io.read import read_bands
from mrmul.io.write import check_output, matrix_draft, write_bands
from mrmul.matrix.validate import from_dense
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.checkpoint.fingerprint import deep_fingerprint, fingerprint
from mrmul.runtime.checkpoint.folder import Checkpoint, check_folder, checkpointing
from mrmul.runtime.checkpoint.records import Record, joined_checksum
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import FilePath, Workspace
from mrmul.spgemm.analysis.estimate_nnz import check_disk, check_memory
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.plan import Slices
from mrmul.spgemm.problem import Meaning, Problem
from mrmul.spgemm.resumable import Resumable
from mrmul.spgemm.semirings import Semiring, checked_semiring

_SAMPLED_VALUES = 256


def checkpointed_product(
    stats: OperandStatistics,
    meaning: Meaning,
    request: Request,
    folder: FilePath,
    out: FilePath | None,
    ledger: Ledger | None,
) -> DistMatrix | None:
    """Do what the checkpoint lacks of a product, and deliver it to `out` or to memory. Collective."""
    problem, workspace = stats.problem, stats.workspace
    group = workspace.group
    with group.together():
        folder = check_folder(folder, out)
    with checkpointing(group, folder, _identity(problem, meaning, request)) as checkpoint:
        if out is None:
            check_memory(stats)
        else:
            check_output(out, workspace, checkpoint.token)
        slices = _slices(stats, request, checkpoint, folder, out)
        phase = Resumable(stats, slices, checkpoint, request.reproducible).complete(ledger)
        bands = [phase.receipts[task]["facts"] for task in range(phase.tasks)]
        if out is not None and sink_for(Path(out))[0] is BandsSink:
            _link(bands, phase.folder, Path(out), problem, workspace, checkpoint.token)
            return None
        group.on_first(lambda: write_manifest(phase.folder, problem.shape, problem.algebra.dtype, bands))
        result = read_bands(phase.folder, workspace)
        if out is None:
            return _held(result)
        write_bands(out, result, workspace, checkpoint.token)
        del result  # NFS cannot remove a folder whose files are open
        return None


def _slices(
    stats: OperandStatistics, request: Request, checkpoint: Checkpoint, folder: Path, out: FilePath | None
) -> Slices:
    if (kept := checkpoint.kept("plan")) is not None:
        return Slices.from_record(kept, stats.extent)
    layout = Planner(stats, request, checkpoint.group.size).choose()
    check_disk(stats, folder / "result.bands")
    if out is not None:
        check_disk(stats, Path(out))
    slices = Slices.of(stats, layout)
    checkpoint.keep("plan", slices.to_record())
    return slices


def _link(
    bands: list[Record], source: Path, out: Path, problem: Problem, workspace: Workspace, token: str
) -> None:
    """The saved files are the output's, under a second name."""
    group = workspace.group
    with matrix_draft(out, group, token) as draft, blaming(out):
        for band in bands[group.rank :: group.size]:
            link_band(band, source, draft.whole)
        group.barrier()
        if group.rank == 0:
            write_manifest(draft.whole, problem.shape, problem.algebra.dtype, bands)
            draft.publish()


def _held(matrix: DistMatrix) -> DistMatrix:
    with matrix.group.together():
        bands = [Band.holding(matrix.row_range[0], matrix.own_rows())] if matrix.bands else []
    return DistMatrix(matrix.group, matrix.shape[1], matrix.dtype, bands)


def _identity(problem: Problem, meaning: Meaning, request: Request) -> Record:
    """All that the result depends on. Collective."""
    semiring, a = checked_semiring(meaning.semiring), _describe(problem.a)
    return {
        "kind": "product",
        "A": a,
        "B": a if problem.b is problem.a else _describe(problem.b),
        "semiring": semiring if isinstance(semiring, str) else f"code {fingerprint(semiring)}",
        "what the semiring computes": None if isinstance(semiring, str) else _behaviour(semiring, problem),
        "dtype": problem.algebra.dtype.name,
        "mask": None if problem.mask is None else _describe(problem.mask),
        "complement": bool(meaning.complement),
        "threshold": None if meaning.threshold is None else str(problem.filters.threshold),
        "top_k": problem.filters.top_k,
        **request._asdict(),
    }


def _behaviour(semiring: Semiring, problem: Problem) -> str:
    """What a user's functions read, and what they make of some of the operands' values. Collective.

    No fingerprint sees all that they depend on.
    """
    x, y = (_sampled_values(side, problem.algebra.ring.dtype) for side in (problem.a, problem.b))
    blocks = [(from_dense(x.reshape(-1, terms)), from_dense(y.reshape(terms, -1))) for terms in (1, 2, 16)]
    return deep_fingerprint(
        [semiring, [GustavsonProduct(problem.algebra.ring, a, b).run().values for a, b in blocks]]
    )


def _sampled_values(operand: Operand, dtype: np.dtype) -> np.ndarray:
    """Evenly spaced, and the same however the rows are spread. Collective."""
    group, places = operand.group, np.arange(_SAMPLED_VALUES) * operand.nnz // _SAMPLED_VALUES
    places -= sum(group.allgather(sum(block.nnz for block in operand.stored_blocks()))[: group.rank])
    own = []
    for block in operand.stored_blocks():
        own.append(block.trimmed().values[places[(places >= 0) & (places < block.nnz)]])
        places -= block.nnz
    values = [np.empty(0, dtype), *(part for theirs in group.allgather(own) for part in theirs)]
    return np.resize(np.concatenate(values), _SAMPLED_VALUES)


def _describe(operand: Operand) -> str:
    """An operand's size and checksums, which are the same however its rows are spread. Collective."""
    own = []
    with operand.group.together():
        for block in operand.stored_blocks():
            indptr, indices, values, _ = block.trimmed()
            arrays = np.diff(indptr).astype(np.int32, copy=False), indices, values
            own.append([(crc32(np.ascontiguousarray(x).view(np.uint8).data), x.nbytes) for x in arrays])
    blocks = [block for theirs in operand.group.allgather(own) for block in theirs]
    checksum = "".join(f"{joined_checksum(block[at] for block in blocks):08x}" for at in range(3))
    rows, columns = operand.shape
    order = ", transposed" * operand.transposed
    return f"{rows} x {columns} ({operand.nnz:,} entries{order}, checksum {checksum})"
