"""`matmul`: the one entrance to every product."""

from typing import Any

from mrmul.api.operands import as_operands, group_of, leading, like_operands, unwrapped
from mrmul.api.options import with_options
from mrmul.runtime.comm import ALONE
from mrmul.spgemm.options import Options
from mrmul.spgemm.product import multiply
from mrmul.spgemm.spmm import has_dense_result


@with_options(Options)
def matmul(a: object, b: object, options: Options) -> Any:
    """The product AB of SciPy matrices, NumPy arrays, or `DistMatrix` and `DistArray` operands (then collective).

    A sparse result is a canonical `csr_array`, a `csr_matrix` if both operands are SciPy matrices, or a
    `DistMatrix` if one is. A plain product with a NumPy operand is an `ndarray`, and with a `DistArray` another.

    The mask comes first, then the threshold, then `top_k`, whose ties go to the lower column. With a checkpoint,
    SIGTERM, SIGUSR1 and Ctrl-C raise `InterruptedError`. On ranks, every argument but `threads`, `memory`, `scratch`
    and `progress` must be the same on all. That is checked, SciPy and NumPy matrices by content. Set `memory`
    on all ranks or none.
    """
    leader = leading(a, b, options.mask)
    group = ALONE if leader is None else group_of(a, b, options.mask)
    with group.together():
        left, right = as_operands(a, b)
        options.mask = unwrapped(options.mask)
        result = multiply(left, right, options, group)
        return like_operands(result, a, b, leader, has_dense_result(left, right, options))
