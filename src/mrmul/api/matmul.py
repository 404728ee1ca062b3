"""`matmul`: the one entrance to every product."""

from __future__ import annotations

from typing import Any

from mrmul.api.operands import distributed_kind, group_of, like_operands, unwrapped
from mrmul.api.options import with_options
from mrmul.matrix.validate import as_matrix
from mrmul.runtime.comm import ALONE
from mrmul.spgemm.options import Options
from mrmul.spgemm.product import multiply
from mrmul.spgemm.spmm import has_dense_result


@with_options(Options)
def matmul(a: object, b: object, options: Options) -> Any:
    """The product AB of SciPy matrices, NumPy arrays or `DistMatrix` operands (then collective).

    A sparse result is a canonical `csr_array`, a `csr_matrix` if both operands are SciPy matrices, or a
    `DistMatrix` if one is. A plain product with a NumPy operand is an `ndarray`.

    The mask comes first, then the threshold, then `top_k`, whose ties go to the lower column. With a checkpoint,
    SIGTERM, SIGUSR1 and Ctrl-C raise `InterruptedError`. On ranks, every argument but `threads`, `memory`, `scratch`
    and `progress` must be the same on all. That is checked, SciPy and NumPy matrices by content. Set `memory`
    on all ranks or none.
    """
    result_class = distributed_kind(a, b, options.mask)
    group = ALONE if result_class is None else group_of(a, b, options.mask)
    with group.together():
        left, right = as_matrix("A", unwrapped(a), vector_axis=1), as_matrix("B", unwrapped(b), vector_axis=0)
        options.mask = unwrapped(options.mask)
        result = multiply(left, right, options, group)
        return like_operands(result, a, b, result_class, group, has_dense_result(left, right, options))
