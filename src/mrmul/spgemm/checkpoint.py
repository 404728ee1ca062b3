"""What is particular to a product's checkpoint: what identifies it, and how its saved bands become the result."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from mrmul.io.atomic import blaming
from mrmul.io.catalog import sink_for
from mrmul.io.formats.bands import BandsSink, link_band, write_manifest
from mrmul.io.read import read_bands
from mrmul.io.write import matrix_draft, write_bands
from mrmul.matrix.row_bands import RowBands, holding
from mrmul.matrix.validate import dense_as_block
from mrmul.runtime.checkpoint.fingerprint import deep_fingerprint, fingerprint
from mrmul.runtime.checkpoint.store import Checkpoint
from mrmul.runtime.records import Record, joined_checksum
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import Problem
from mrmul.spgemm.semirings import Semiring, checked_semiring
from mrmul.spgemm.sinks import ToMemory

_SAMPLED_VALUES = 256


def links_into(out: Path) -> bool:
    """Whether the saved files will be the output's, under a second name."""
    return sink_for(out)[0] is BandsSink


def deliver(problem: Problem, checkpoint: Checkpoint, out: Path | None) -> RowBands | None:
    """Put the bands that the last phase saved into `out`, or into memory. Collective."""
    workspace, phase, dtype = problem.workspace, checkpoint.phases[-1], problem.types.dtype
    group, bands = workspace.group, [phase.receipts[task]["facts"] for task in range(phase.count)]
    if out is not None and links_into(out):
        with matrix_draft(out, group, checkpoint.token) as draft, blaming(out):
            for task in phase.own:
                link_band(bands[task], phase.folder, draft.whole)
            group.barrier()
            if group.rank == 0:
                write_manifest(draft.whole, problem.shape, dtype, bands)
                draft.publish()
        return None
    group.on_first(lambda: write_manifest(phase.folder, problem.shape, dtype, bands))
    saved = read_bands(phase.folder, workspace)
    if out is not None:
        write_bands(out, replace(saved, listing=problem.listing), workspace, checkpoint.token)
        return None
    ToMemory(problem).check(sum(band.nnz for band in saved.bands))
    own = [holding(saved.row_range[0], saved.own_rows())] if saved.bands else []
    return RowBands.of(group, problem.shape[1], dtype, own)


def identity(problem: Problem, options: Options) -> Record:
    """All that the result depends on. Collective."""
    semiring, a = checked_semiring(options.semiring), _describe(problem.a)
    return {
        "kind": "product",
        "A": a,
        "B": a if problem.b is problem.a else _describe(problem.b),
        "semiring": semiring if isinstance(semiring, str) else f"code {fingerprint(semiring)}",
        "what the semiring computes": None if isinstance(semiring, str) else _behaviour(semiring, problem),
        "dtype": problem.types.dtype.name,
        "mask": None if problem.mask is None else _describe(problem.mask),
        "complement": bool(options.complement),
        "threshold": None if options.threshold is None else str(problem.filters.threshold),
        "top_k": problem.filters.top_k,
        **problem.request._asdict(),
        # Only if they are set, as in the checkpoints of format 1.
        **({} if options.drop_tolerance is None else {"drop_tolerance": str(problem.filters.tolerance)}),
        **({"keep_zeros": True} if options.keep_zeros else {}),
    }


def _behaviour(semiring: Semiring, problem: Problem) -> str:
    """What a user's functions read, and what they make of some of the operands' values. Collective.

    No fingerprint sees all that they depend on.
    """
    x, y = (_sampled_values(side, problem.types.semiring.dtype) for side in (problem.a, problem.b))
    blocks = [
        (dense_as_block(x.reshape(-1, terms)), dense_as_block(y.reshape(terms, -1))) for terms in (1, 2, 16)
    ]
    return deep_fingerprint(
        [semiring, [GustavsonProduct(problem.types.semiring, a, b).run().values for a, b in blocks]]
    )


def _sampled_values(operand: Operand, dtype: np.dtype) -> np.ndarray:
    """Evenly spaced, and the same however the rows are spread. Collective."""
    group, places = operand.group, np.arange(_SAMPLED_VALUES) * operand.nnz // _SAMPLED_VALUES
    places -= sum(group.allgather(sum(block.nnz for block in operand.stored_rows()))[: group.rank])
    own = []
    for block in operand.stored_rows():
        own.append(block.trimmed().values[places[(places >= 0) & (places < block.nnz)]])
        places -= block.nnz
    values = [np.empty(0, dtype), *(part for theirs in group.allgather(own) for part in theirs)]
    return np.resize(np.concatenate(values), _SAMPLED_VALUES)


def _describe(operand: Operand) -> str:
    """An operand's size and checksums, which are the same however its rows are spread. Collective."""
    own = []
    for rows in (csr.trimmed() for csr in operand.stored_rows()):
        arrays = np.diff(rows.indptr).astype(np.int32, copy=False), rows.indices, rows.values
        own.append([(crc32(np.ascontiguousarray(x).view(np.uint8).data), x.nbytes) for x in arrays])
    blocks = [block for theirs in operand.group.allgather(own) for block in theirs]
    checksum = "".join(f"{joined_checksum(block[at] for block in blocks):08x}" for at in range(3))
    height, width = operand.shape
    order = ", transposed" * operand.transposed
    return f"{height} x {width} ({operand.nnz:,} entries{order}, checksum {checksum})"
