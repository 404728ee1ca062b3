"""Reading a matrix file into bands of rows, with each rank reading its own part."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path

from scipy.sparse import csr_array

from mrmul.io.catalog import may_be_table, open_source, open_table
from mrmul.io.coo_to_csr import coo_to_csr
from mrmul.io.formats.triplets import TripletSource, advice_on_base
from mrmul.io.options import ReadOptions
from mrmul.io.scan import Scan
from mrmul.io.sources import EntrySource, RowSource, Source
from mrmul.matrix.band_store import BandStore
from mrmul.matrix.row_bands import Band, Listing, RowBands
from mrmul.runtime import nfs
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import weighted_cut
from mrmul.runtime.workspace import FilePath, Workspace
lazy from mrmul.io.formats.labelled import LabelledSource

_DEFAULTS = ReadOptions()
_OPTIONS_APPLY_TO_ALL = "Options apply to every list: to give one to a single file, `mrmul convert` it first"


def read_bands(
    path: FilePath, workspace: Workspace, options: ReadOptions = _DEFAULTS, square: bool = False
) -> RowBands:
    """A file's matrix. A rank's rows stay on disk if they are over the budget's share for operands. Collective."""
    with workspace.group.together():
        file = MatrixFile.at(path, workspace, options)
        if square:
            for axis in (0, 1):
                file.widen(axis, max(file.shape))
            if file.shape[0] != file.shape[1]:
                raise ValueError(f"{path} must be square, but is {file.shape[0]} x {file.shape[1]}")
        return file.read()


def read_operands(
    paths: Sequence[Path],
    workspace: Workspace,
    options: ReadOptions,
    transposes: tuple[bool, bool],
    structural: bool = False,
    dense_zeros: bool = True,
) -> list[RowBands]:
    """A and B as stored, and a mask if there is a third path. Edge lists are widened to fit. Collective.

    With `dense_zeros`, a dense operand stores its zeros, as a NumPy one does. If A and B are one file, it is read once.
    """
    try:
        with workspace.group.together():
            return _read_operands(paths, workspace, options, transposes, structural, dense_zeros)
    except ValueError as error:
        # An option that settles one list would misread another that differs, as --header drops its first edge.
        if " --" in str(error) and len(set(filter(may_be_table, paths))) > 1:
            error.args = (f"{error}. {_OPTIONS_APPLY_TO_ALL}",)
        raise


def _read_operands(
    paths: Sequence[Path],
    workspace: Workspace,
    options: ReadOptions,
    transposes: tuple[bool, bool],
    structural: bool,
    dense_zeros: bool,
) -> list[RowBands]:
    for_operand = replace(options, dense_zeros=dense_zeros)
    each = [for_operand, for_operand, replace(options, shape=None, dense_zeros=structural)]
    if options.undirected and not options.labels:
        # Beside another program's list, it is meant for that one, and not for an earlier result.
        sources = [open_source(path, options) for path in paths]
        ours = [source.is_ours if isinstance(source, TripletSource) else None for source in sources]
        if False in ours:
            each = [replace(one, undirected=not is_ours) for one, is_ours in zip(each, ours, strict=False)]
    a = MatrixFile.at(paths[0], workspace, each[0])
    nfs.refresh(paths[1])
    is_one_file = all(workspace.group.allgather(paths[0].samefile(paths[1])))
    b = a if is_one_file else MatrixFile.at(paths[1], workspace, each[1])
    masks = [MatrixFile.at(path, workspace, each[2]) for path in paths[2:]]
    _check_bases([file.source for file in (a, b, *masks)])
    axis_a, axis_b = int(not transposes[0]), int(transposes[1])
    inner = max(a.shape[axis_a], b.shape[axis_b])
    a.widen(axis_a, inner)
    b.widen(axis_b, inner)
    shape = a.shape[1 - axis_a], b.shape[1 - axis_b]
    for mask in () if options.labels else masks:
        for axis, size in enumerate(shape):
            mask.widen(axis, size)
        if mask.shape != shape:
            raise ValueError(f"the mask {paths[2]} has shape {mask.shape}, but the product has shape {shape}")
    return [left := a.read(), left if b is a else b.read(), *(mask.read() for mask in masks)]


def _check_bases(sources: Sequence[Source]) -> None:
    """Refuse a list that may count from 1 beside a file whose first row is known."""
    for doubtful, known in permutations(sources, 2):
        if doubtful.base_is_in_doubt and known.states_base:
            raise ValueError(
                f"{doubtful.path} has no id 0, so it may be out of line with {known.path}: {advice_on_base()}"
            )


class MatrixFile:
    """A file that has been read far enough to know its shape. Opening and reading are collective."""

    def __init__(self, source: Source, workspace: Workspace) -> None:
        self._workspace = workspace
        _verify_checksums(source, workspace.group)
        self.source, self.description = source, source.description
        self._content = source if isinstance(source, RowSource) else Scan(source, workspace)
        self.shape = self._content.shape

    @staticmethod
    def at(path: FilePath, workspace: Workspace, options: ReadOptions) -> MatrixFile:
        """The file at a path."""
        if options.labels:
            return MatrixFile(LabelledSource(open_table(Path(path), options), options, workspace), workspace)
        return MatrixFile(open_source(Path(path), options), workspace)

    def widen(self, axis: int, size: int) -> None:
        """Grow to a size along an axis, if only the greatest ids gave the shape."""
        if isinstance(self.source, EntrySource) and self.source.shape is None:
            is_square = self.source.least_side is not None
            rows, columns = (max(n, size) if k == axis or is_square else n for k, n in enumerate(self.shape))
            self.shape = rows, columns

    def read(self) -> RowBands:
        """The matrix. Call this once."""
        if isinstance(self._content, Scan):
            bands = coo_to_csr(self._content, self.shape, self._workspace)
        else:
            bands = _own_bands(self._content, self._workspace)
        matrix = RowBands.of(self._workspace.group, self.shape[1], self._content.dtype, bands)
        return replace(matrix, is_dense=self.source.is_dense, listing=Listing(self.source.labels))


def _verify_checksums(source: Source, group: Group) -> None:
    if source.unverified:
        by_rank = group.allgather([member.digest(group.rank, group.size) for member in source.unverified])
        for member, shares in zip(source.unverified, zip(*by_rank, strict=True), strict=True):
            member.verify(shares)


def _own_bands(source: RowSource, workspace: Workspace) -> list[Band[csr_array]]:
    """This rank's rows. Those that stay on disk are read once now, so that a fault shows before the work."""
    store, group = BandStore(workspace, source.shape, source.dtype), workspace.group

    def size_before(row: int) -> int:
        return store.size(row, source.entries_before(row))

    store.check_rows(source.path, source.most_entries)
    own, read = (
        source.take_share(store.size, group.rank, group.size),
        partial(source.rows, threads=workspace.threads),
    )
    size = size_before(own.stop) - size_before(own.start)
    if store.fits(size):
        return [store.keep(own.start, read(own.start, own.stop), in_memory=True)] if own else []
    count, bands = size // store.band_bytes + 1, []
    cuts = {weighted_cut(size_before, own, k, count) for k in range(count + 1)}
    with workspace.progress(f"reading {source.path.name}", len(own)) as progress:
        for start, end in pairwise(sorted(cuts)):
            load = partial(read, start, end)
            if source.seeks_quickly:
                bands.append(Band(start, end - start, load().nnz, load, read))
            else:
                bands.append(store.keep(start, load(), in_memory=False))
            progress.advance(end - start)
    return bands
