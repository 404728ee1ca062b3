"""A product of two blocks that is done again and again, with the same patterns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.local.select import Filters
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty
from mrmul_kernels.spgemm.numeric import LONGEST_ROW, Record, record_entries
from mrmul_kernels.spgemm.numeric_groups import Script, find_groups, write_script
from mrmul_kernels.spgemm.symbolic import STEP, Draft, draft_arrays

# From this fill on, vector updates beat recorded scalar ones.
_MOST_FILL = 3.0
_MOST_TERMS_PER_ENTRY = 16
# A longer script would take more time to read than it saves.
_TERMS_PER_WORD = 2
_MOST_STEPS = 2**18


class SymbolicProduct:
    """Keeps the counts, the spans and, where it pays and fits, each term's place in the result."""

    def __init__(self, threads: int, fits: Callable[[float], bool]) -> None:
        self._threads, self._fits = threads, fits
        self._product: GustavsonProduct | None = None

    def product(self, semiring: TypedSemiring, a: Csr, b: Csr, filters: Filters) -> GustavsonProduct:
        if self._product is None or self._product.semiring != semiring:
            self._product = GustavsonProduct(semiring, a, b, filters, self._threads)
            if (record := self._record(self._product)) is not None:
                self._product.use_record(record)
        return self._product.with_values(a, b)

    def _record(self, product: GustavsonProduct) -> Record | Script | None:
        semiring, terms = product.semiring, product.total_flops
        if product.filters.drop_anything or not semiring.is_builtin or semiring.is_wide or not terms:
            return None
        if not self._fits(4 * (2 * terms + 12 * product.nnz_bound)):
            return None
        return _record_terms(product) if terms <= _MOST_FILL * product.updates else _record_groups(product)


def _pattern(product: GustavsonProduct) -> Csr:
    """Ones never cancel, so their product has every position that any values can give."""
    semiring = product.semiring
    a, b = (
        block._replace(values=np.ones(block.values.size, semiring.dtype)) for block in (product.a, product.b)
    )
    return GustavsonProduct(semiring, a, b, threads=product.threads).run()


def _record_terms(product: GustavsonProduct) -> Record | None:
    terms = product.total_flops
    if terms >= 2**31:
        return None
    pattern = _pattern(product)
    if terms > _MOST_TERMS_PER_ENTRY * pattern.nnz or np.diff(pattern.indptr).max() > LONGEST_ROW:
        return None
    terms_before = np.concatenate([[0], np.cumsum(product.row_flops)]).astype(np.int32)
    record = Record(pattern.indptr, pattern.indices, terms_before, empty(terms, np.uint16))
    record_entries(product.a, product.b, record, empty(product.b.columns, np.uint16))
    return record


def _record_groups(product: GustavsonProduct) -> Script | None:
    a, b = product.a, product.b
    models, shifts = np.empty(a.rows + 1, np.int32), np.empty(a.rows, np.uint8)
    groups = find_groups(a, b, models, shifts)
    group_work = product.row_flops[models[:groups]].sum()
    if 2 * group_work > product.total_flops or b.indices.size >= 2**31:
        return None
    text = np.empty(product.total_flops // _TERMS_PER_WORD + STEP * _MOST_STEPS, np.int32)
    script = Script(models[: groups + 1].copy(), shifts[:groups].copy(), np.empty(groups, np.int64), text)
    draft = Draft(*(np.empty(*shape) for shape in draft_arrays(b.columns, _MOST_STEPS)))
    length = write_script(a, b, _pattern(product), product.semiring.cell_width, draft, script)
    return script._replace(text=text[:length]) if length else None
