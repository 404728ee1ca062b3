"""The lower bounds for one oblivious pass, from A. Nagar's thesis (Theorems 4.1 and 5.1)."""


def qr_bound(nnz_a: int, nnz_b: int) -> float:
    """q·r ≥ 4·ma·pb / (ma + pb), where ma and pb are the entries of A and B."""
    return 4 * nnz_a * nnz_b / max(nnz_a + nnz_b, 1)


def wr2_bound(rows: int, columns: int, nnz_a: int, nnz_b: int) -> float:
    """w_merge·r² ≥ 4·m²p²·ab·(a + b) / (ma + pb)², with a = ma / m and b = pb / p multiplied out."""
    return 4 * nnz_a * nnz_b * (columns * nnz_a + rows * nnz_b) / max(nnz_a + nnz_b, 1) ** 2
