"""A product, checked and ready to plan: its operands, its algebra and its filters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from mrmul.api.distmatrix import DistMatrix
from mrmul.matrix.validate import MOST_ROWS
from mrmul.model.request import positive_count
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import TypePromotion, choose_algebra
from mrmul.spgemm.local.select import KEEP_ALL, Filters
from mrmul.spgemm.operand import Operand, without_unused_inner
from mrmul.spgemm.semirings import Semiring, checked_semiring


class Meaning(NamedTuple):
    """The options that decide what a product's result is, as the caller gave them."""

    semiring: str | Semiring | Sequence[Any] = "plus_times"
    mask: Any = None
    structural: bool = False
    complement: bool = False
    threshold: float | None = None
    top_k: int | None = None

    @property
    def is_plain(self) -> bool:
        unfiltered = self.mask is None and self.threshold is None and self.top_k is None
        return unfiltered and checked_semiring(self.semiring) == "plus_times"


class Problem(NamedTuple):
    """The operands hold values of the ring's type. `filters` lacks the mask, which each reducer gets its part of."""

    a: Operand
    b: Operand
    mask: Operand | None
    algebra: TypePromotion
    filters: Filters

    @property
    def shape(self) -> tuple[int, int]:
        return self.a.shape[0], self.b.shape[1]

    @property
    def is_one_block(self) -> bool:
        """Whether a lone rank holds each operand in one piece."""
        sides = [side for side in self[:3] if isinstance(side, Operand)]
        return self.a.group.size == 1 and all(side.in_memory and len(side.stored) == 1 for side in sides)

    @property
    def entry_bytes(self) -> int:
        return self.algebra.ring.dtype.itemsize + (4 if self.b.shape[1] < 2**31 else 8)

    def may_round(self, reproducible: bool) -> bool:
        """Whether sums may be taken in any order."""
        return not reproducible or self.a.is_dense or self.b.is_dense


def as_matrix(name: str, operand: Any, vector_axis: int) -> Any:
    """A matrix with two dimensions. A vector lies along the given axis."""
    if not (issparse(operand) or isinstance(operand, DistMatrix)):
        if isinstance(operand, np.ma.MaskedArray):
            raise ValueError(f"{name} is a masked array: fill it first, or pass a sparse matrix")
        operand = np.asarray(operand)
    if operand.ndim == 2:
        return operand
    if operand.ndim != 1:
        raise ValueError(f"{name} must be a matrix or a vector, but has {operand.ndim} dimensions")
    length = operand.shape[0]
    return operand.reshape((1, length) if vector_axis else (length, 1))


def check_shapes(a: Any, b: Any) -> None:
    (m, n), (rows, p) = a.shape, b.shape
    if n != rows:
        raise ValueError(
            f"the shapes do not match: A is {m} x {n} and B is {rows} x {p}, but A must have as many columns "
            "as B has rows"
        )
    if m > MOST_ROWS:
        raise ValueError(f"the product would have {m:,} rows, and the limit is {MOST_ROWS:,}")


def pose(a: Any, b: Any, meaning: Meaning, workspace: Workspace) -> Problem:
    """Check two matrices and the options. Collective."""
    group = workspace.group
    with group.together():
        check_shapes(a, b)
        left = Operand.of("A", a, group, workspace.threads)
        right = left if b is a else Operand.of("B", b, group, workspace.threads)
        checked = left if meaning.mask is a else right if meaning.mask is b else None
        mask = mask_operand(meaning, (a.shape[0], b.shape[1]), workspace, checked)
    return typed(left, right, mask, meaning, None if meaning.structural else checked)


def typed(
    left: Operand, right: Operand, mask: Operand | None, meaning: Meaning, like_mask: Operand | None = None
) -> Problem:
    """Choose the algebra, and give the operands its type. One may have the mask's very non-zeros. Collective."""

    def bounds() -> tuple[int, int, int]:
        return left.largest_magnitude(), right.largest_magnitude(), left.longest_row()

    algebra = choose_algebra(checked_semiring(meaning.semiring), left.dtype, right.dtype, bounds)

    def converted(side: Operand) -> Operand:
        if algebra.ignores_values:
            return (mask if side is like_mask and mask else side).pattern(algebra.ring.dtype).recounted()
        return side.mapped(algebra.operand)

    if algebra.ignores_values or algebra.ring.is_wide or not left.dtype == right.dtype == algebra.ring.dtype:
        same, left = right is left, converted(left)
        right = left if same else converted(right)
    return Problem(*without_unused_inner(left, right), mask, algebra, _filters(meaning, algebra))


def mask_operand(
    meaning: Meaning, shape: tuple[int, int], workspace: Workspace, checked: Operand | None = None
) -> Operand | None:
    """The mask's pattern. It may be an operand that has been `checked` already."""
    if meaning.mask is None:
        if meaning.complement or meaning.structural:
            raise ValueError("complement and structural describe a mask, and there is none")
        return None
    mask = as_matrix("the mask", meaning.mask, vector_axis=shape[0] == 1)
    if mask.shape != shape:
        raise ValueError(f"the mask has shape {mask.shape}, but the product has shape {shape}")
    checked = checked or Operand.of("the mask", mask, workspace.group, workspace.threads)
    return checked.pattern(np.uint8, keeps_zeros=meaning.structural)


def _filters(meaning: Meaning, algebra: TypePromotion) -> Filters:
    if meaning.threshold is None and meaning.top_k is None:
        return Filters(complement=True) if meaning.complement else KEEP_ALL
    if algebra.dtype.kind == "c":
        raise ValueError("top_k and threshold need values with an order, and complex numbers have none")
    threshold = None if meaning.threshold is None else algebra.threshold(meaning.threshold)
    return Filters(None, bool(meaning.complement), threshold, positive_count("top_k", meaning.top_k))
