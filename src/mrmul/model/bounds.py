"""The lower bounds for one oblivious pass (A. Nagar's thesis, Theorems 4.1 and 5.1), and the cost of two dense ones."""


def qr_bound(nnz_a: int, nnz_b: int) -> float:
    """q·r ≥ 4·ma·pb / (ma + pb), where ma and pb are the entries of A and B."""
    return 4 * nnz_a * nnz_b / max(nnz_a + nnz_b, 1)


def wr2_bound(rows: int, columns: int, nnz_a: int, nnz_b: int) -> float:
    """w_merge·r² ≥ 4·m²p²·ab·(a + b) / (ma + pb)², with a = ma / m and b = pb / p multiplied out."""
    return 4 * nnz_a * nnz_b * (columns * nnz_a + rows * nnz_b) / max(nnz_a + nnz_b, 1) ** 2


def dense_r_sqrt_q(rows: int, columns: int) -> float:
    """r·√q = 4mp / (m + p) for two passes over dense m × n and n × p operands, in their best blocks.

    Blocks of s × t have q = 2st and emit mnp·(2/s + 1/t) pairs. That is least, 4mnp/√q, at s = √q and t = √q/2.
    """
    return 4 * rows * columns / max(rows + columns, 1)
