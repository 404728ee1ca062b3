"""Choosing the method for a local product: Gustavson's SpGEMM, SpMM for a full B, or SYRK for A·Aᵀ."""

from collections.abc import Callable

import numpy as np

from mrmul.spgemm.local import syrk
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.local.spmm import FullProduct
from mrmul.spgemm.local.top_k import SearchedColumns, choose_selection
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr

LocalProduct = GustavsonProduct | FullProduct | syrk.SymmetricProduct
_FLOPS_WORTH_A_CHOICE, _FLOPS_WORTH_SPMV = 2**20, 2**15


def local_product(
    semiring: TypedSemiring,
    a: Csr,
    b: Csr,
    filters: Filters,
    threads: int,
    may_round: bool,
    may_halve: Callable[[int], bool] | None,
    row_flops: np.ndarray | None = None,
    may_prune: bool = False,
    searched: SearchedColumns | None = None,
    fits: Callable[[float], bool] = lambda _: True,
) -> LocalProduct:
    """A·B by the best method, ready to run.

    `may_round` allows sums in any order. `may_halve` says whether so many entries may come in one row block, as
    those of SYRK do. `may_prune` allows skipping flops that cannot reach a threshold or the top k, and `fits`
    says whether so many bytes may be spent on finding those.
    """
    if _is_spmv(semiring, a, b) and not filters.drop_anything:
        return FullProduct(semiring, a, b, np.diff(a.indptr), threads, may_round)
    product = GustavsonProduct(semiring, a, b, filters, threads, row_flops)
    is_small = product.total_flops < _FLOPS_WORTH_A_CHOICE
    if filters.drop_anything and (not is_small or (searched and searched.kept)):
        choose_selection(product, may_prune, searched, fits)
    if is_small or filters.drop_anything or not semiring.is_builtin:
        return product
    is_full = product.total_flops == a.nnz * b.columns and not ((b.indptr - b.indptr[0]) % b.columns).any()
    if is_full and semiring.drops_zeros and semiring.multiply == "times" and not semiring.is_int128:
        return FullProduct(semiring, a, b, product.row_flops, threads, may_round)
    if may_halve and may_halve(product.nnz_bound) and syrk.pays(product):
        return syrk.SymmetricProduct(product)
    return product


def _is_spmv(semiring: TypedSemiring, a: Csr, b: Csr) -> bool:
    """Whether B is a full vector, whose flops need no counting, in a semiring that reads its values."""
    is_vector = b.columns == 1 and b.nnz == b.rows and a.nnz >= _FLOPS_WORTH_SPMV
    return is_vector and semiring.is_vector and semiring.multiply != "one"
