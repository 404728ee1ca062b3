"""`nearest` and `Index`: exact similarity search."""

from typing import Any

from scipy.sparse import csr_array, csr_matrix, spmatrix

from mrmul.api.operands import Distributed, group_of, leading, like_operands
from mrmul.matrix.validate import as_matrix, as_rows
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.neighbours import (
    Rows,
    check_features,
    find_nearest,
    indexed,
    metric_named,
    nearest_of_few,
    scaled,
    search_options,
    vector_type,
)
from mrmul.spgemm.options import Options
from mrmul.spgemm.product import multiply_on, workspace_of
from mrmul.spgemm.same_arguments import check_same_product

_SET_BY_THE_SEARCH = {"semiring", "mask", "structural", "complement", "top_k", "drop_tolerance", "keep_zeros"}


def nearest(
    queries: object,
    against: object = None,
    k: int | None = 10,
    *,
    metric: str = "cosine",
    threshold: float | None = None,
    **options: Any,
) -> Any:
    """The exact similarities of each row's k nearest rows: those of `against`, or else the other rows.

    `metric` is "cosine", "dot", or "jaccard" of the non-zero positions. With `k=None`, all that reach the
    `threshold` are kept. Ties go to the lower column, and rows that share nothing are not neighbours.

    The operands, the result and the other options are `matmul`'s, such as `threads`, `memory`, `out`, `checkpoint`
    and `ledger`. In a list or a table, each row's best comes first.
    """
    with (group := group_of(queries, against)).together():
        given = _options(metric, k, threshold, options)
        workspace = workspace_of(group, given)
        left = _rows("X" if against is None else "the queries", queries, workspace)
        right = None if against is None else left if against is queries else _rows("X", against, workspace)
        result = find_nearest(left, right, given, workspace)
        return like_operands(
            result, queries, queries if against is None else against, leading(queries, against), False
        )


class Index:
    """The rows of a matrix, ready for many searches. It pickles, unless it lies on several ranks."""

    def __init__(self, rows: object, metric: str = "cosine", *, threads: int | None = None) -> None:
        with (group := group_of(rows)).together():
            self.metric, workspace = metric_named(metric), Workspace(group, threads)
            given = _rows("X", rows, workspace)
            self._dtype = vector_type(self.metric, given.dtype)
            vectors = scaled("X", given, self.metric, self._dtype, workspace, copies=True)
            if isinstance(rows, Distributed):
                self._vectors = rows.sparse_result(vectors)
            else:
                self._vectors = csr_matrix(vectors) if isinstance(rows, spmatrix) else vectors
            self.shape: tuple[int, int] = vectors.shape
            self._build(workspace)

    def _build(self, workspace: Workspace) -> None:
        self._transposed = indexed(_rows("X", self._vectors, workspace), self.metric, workspace)

    def nearest(
        self, queries: object, k: int | None = 10, *, threshold: float | None = None, **options: Any
    ) -> Any:
        """Like `mrmul.nearest(queries, rows)`. Cosines have the type of the index, whatever that of the queries."""
        if (
            not options
            and isinstance(queries, csr_array | csr_matrix)
            and not isinstance(self._vectors, Distributed)
        ):
            found = nearest_of_few(queries, self._transposed, self.metric, k, threshold)
            if found is not None:
                return like_operands(found, queries, self._vectors, None, False)
        with (group := group_of(queries, self._vectors)).together():
            given = _options(self.metric, k, threshold, options)
            workspace = workspace_of(group, given)
            left = _rows("the queries", queries, workspace)
            check_features(left, self.shape[1])
            vector_type(self.metric, left.dtype)  # which refuses complex values
            left = scaled("the queries", left, self.metric, self._dtype, workspace)
            # Beside queries on ranks, a SciPy matrix is whole on each of them.
            right = self._transposed if group.size == self._transposed.group.size else self._vectors.T
            check_same_product(group, left, right, given)
            result = multiply_on(left, right, given, workspace)
            return like_operands(result, queries, self._vectors, leading(queries, self._vectors), False)

    def __getstate__(self) -> dict[str, object]:
        # The index itself is built again, so that a pickle is small and suits any release.
        if self._transposed.group.size > 1:
            raise TypeError("an Index of a matrix on several ranks does not pickle")
        return {name: value for name, value in vars(self).items() if name != "_transposed"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._build(Workspace(group_of()))

    def __repr__(self) -> str:
        return f"<Index of {self.shape[0]} rows of {self.shape[1]} columns, by {self.metric}>"


def _options(metric: str, k: int | None, threshold: float | None, others: dict[str, Any]) -> Options:
    for name in _SET_BY_THE_SEARCH.intersection(others):
        raise TypeError(f"nearest takes no {name}: it has k, metric and threshold, and matmul has the rest")
    return search_options(metric, k, threshold, Options(**others))


def _rows(name: str, given: object, workspace: Workspace) -> Rows:
    """A caller's vectors. The zeros of a dense array are left out."""
    if isinstance(given, Distributed):
        return given.by_rows
    return as_rows(name, as_matrix(name, given, vector_axis=1), workspace.threads)
