"""The expand step: writing out the intermediate products a(i,k) ⊗ b(k,j), so that one long loop can sum them."""

from mrmul_kernels.compiler.jit import Compiled, helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, length_of, opaque, prefetch, prefetch_run
from mrmul_kernels.compiler.semiring import TypedSemiring, has_values, lanes_of, multiply
from mrmul_kernels.compiler.simd import LANES, load, store
from mrmul_kernels.csr.matrix import Csr

MOST_EXPANDED = 2048
"""The most products that are written out at a time."""


@inlined
def suits_8(flops: int, entries: int) -> bool:
    """Whether rows of B, of mean length flops / entries, are better taken 8 at a time than 16."""
    return flops < 7 * entries + (entries >> 3) or flops == 8 * entries


@inlined
def look_ahead(a: Csr, stop: int, distance: int) -> int:
    """`distance`, unless a loop up to entry `stop` would then look past the end of A."""
    return distance * (stop + 2 * distance <= length_of(a.indices))


@inlined
def prefetch_row(
    semiring: TypedSemiring, a: Csr, b: Csr, entry: int, distance: int, length: int, columns_too: bool
) -> None:
    """Start to fetch `length` entries of the row of B that A meets `distance` entries from now."""
    prefetch(b.indptr, a.indices[entry + 2 * distance])
    start = b.indptr[a.indices[entry + distance]]
    if has_values(semiring):
        prefetch_run(b.values, start, length)
    if columns_too:
        prefetch_run(b.indices, start, length)


def _expander(width: int, with_columns: bool = True) -> Compiled:
    @helper
    def expand_by_width(
        semiring: TypedSemiring, a: Csr, b: Csr, entry: int, stop: int, columns: Pointer, products: Pointer
    ) -> tuple[int, int]:
        keep_apart()
        lanes = lanes_of(semiring, width)
        count, distance = 0, look_ahead(a, stop, 16)
        while entry < stop:
            prefetch_row(semiring, a, b, entry, distance, width, with_columns)
            at, end, scale = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1], a.values[entry]
            after = count + end - at
            if after + LANES > length_of(products):
                break
            # Whole vectors overshoot a row, even an empty one, and the next row overwrites the excess.
            in_vectors = lanes > 1 and end + lanes <= length_of(b.indices)
            while in_vectors:
                if with_columns:
                    store(columns, count, load(b.indices, at, lanes))
                if has_values(semiring):
                    store(products, count, multiply(semiring, scale, load(b.values, at, lanes)))
                count, at = count + lanes, at + lanes
                in_vectors = at < end
            while at < end:
                if with_columns:
                    columns[count] = b.indices[at]
                products[count] = multiply(semiring, scale, b.values[at])
                count, at = count + 1, opaque(at + 1)
            entry, count = entry + 1, after
        return entry, count

    return expand_by_width


# Each writes the products of A's entries from `entry` on, in rising k, while they fit with LANES to spare, and
# returns the next entry and the number of products.
expand_4, expand_8, expand_16 = _expander(4), _expander(8), _expander(16)
expand_values_8, expand_values_16 = _expander(8, with_columns=False), _expander(16, with_columns=False)


@inlined
def expand(semiring: TypedSemiring, a: Csr, b: Csr, entry: int, stop: int, flops: int, columns: Pointer,
           products: Pointer) -> tuple[int, int]:  # fmt: skip
    """Expand by the width that suits entries which take `flops` between them."""
    if 4 * flops < 13 * (stop - entry):
        return expand_4(semiring, a, b, entry, stop, columns, products)
    if suits_8(flops, stop - entry):
        return expand_8(semiring, a, b, entry, stop, columns, products)
    return expand_16(semiring, a, b, entry, stop, columns, products)
