"""The symbolic phase of a local product that is repeated with the same patterns."""

from collections.abc import Callable

import numpy as np

from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.local.select import Filters
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty
from mrmul_kernels.spgemm.numeric import LONGEST_ROW, ProductMap, map_products
from mrmul_kernels.spgemm.numeric_groups import GroupPrograms, find_groups, write_programs
from mrmul_kernels.spgemm.symbolic import STEP, ProgramScratch, scratch_arrays

# From this fill on, vector updates beat mapped scalar ones.
_MOST_FILL = 3.0
_MOST_FLOPS_PER_ENTRY = 16
# Longer programs would take more time to read than they save.
_FLOPS_PER_WORD = 2
_MOST_STEPS = 2**18


class SymbolicProduct:
    """Keeps a product's flop counts, its chunks and, where it pays and `fits`, its symbolic result."""

    def __init__(self, threads: int, fits: Callable[[float], bool]) -> None:
        self._threads, self._fits = threads, fits
        self._product: GustavsonProduct | None = None

    def product(self, semiring: TypedSemiring, a: Csr, b: Csr, filters: Filters) -> GustavsonProduct:
        """A·B, ready for its numeric phase. The first call for a semiring does the symbolic one."""
        if self._product is None or self._product.semiring != semiring:
            self._product = GustavsonProduct(semiring, a, b, filters, self._threads)
            if (symbolic := self._symbolic_phase(self._product)) is not None:
                self._product.use_symbolic(symbolic)
        return self._product.with_values(a, b)

    def _symbolic_phase(self, product: GustavsonProduct) -> ProductMap | GroupPrograms | None:
        semiring, flops = product.semiring, product.total_flops
        if product.filters.drop_anything or not semiring.is_builtin or semiring.is_int128 or not flops:
            return None
        if not self._fits(4 * (2 * flops + 12 * product.nnz_bound)):
            return None
        return _product_map(product) if flops <= _MOST_FILL * product.updates else _group_programs(product)


def _pattern(product: GustavsonProduct) -> Csr:
    """The pattern of A·B for any values: the product of ones, which never cancel."""
    semiring = product.semiring
    a, b = (
        block._replace(values=np.ones(block.values.size, semiring.dtype)) for block in (product.a, product.b)
    )
    return GustavsonProduct(semiring, a, b, threads=product.threads).run()


def _product_map(product: GustavsonProduct) -> ProductMap | None:
    """The entry of each intermediate product, unless entries have too many or a row is too long."""
    flops = product.total_flops
    if flops >= 2**31:
        return None
    pattern = _pattern(product)
    if flops > _MOST_FLOPS_PER_ENTRY * pattern.nnz or np.diff(pattern.indptr).max() > LONGEST_ROW:
        return None
    flops_before = np.concatenate([[0], np.cumsum(product.row_flops)]).astype(np.int32)
    symbolic = ProductMap(pattern.indptr, pattern.indices, flops_before, empty(flops, np.uint16))
    map_products(product.a, product.b, symbolic, empty(product.b.columns, np.uint16))
    return symbolic


def _group_programs(product: GustavsonProduct) -> GroupPrograms | None:
    """A program for each group of equal or shifted rows, unless too few rows repeat."""
    a, b = product.a, product.b
    models, shifts = np.empty(a.rows + 1, np.int32), np.empty(a.rows, np.uint8)
    groups = find_groups(a, b, models, shifts)
    model_flops = product.row_flops[models[:groups]].sum()
    if 2 * model_flops > product.total_flops or b.indices.size >= 2**31:
        return None
    text = np.empty(product.total_flops // _FLOPS_PER_WORD + STEP * _MOST_STEPS, np.int32)
    programs = GroupPrograms(
        models[: groups + 1].copy(), shifts[:groups].copy(), np.empty(groups, np.int64), text
    )
    shapes = scratch_arrays(b.columns, _MOST_STEPS)
    scratch = ProgramScratch(**{name: np.empty(*shape) for name, shape in shapes.items()})
    length = write_programs(a, b, _pattern(product), product.semiring.cell_width, scratch, programs)
    return programs._replace(text=text[:length]) if length else None
