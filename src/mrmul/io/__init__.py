"""Reading and writing matrix files, on any number of ranks."""

from mrmul.runtime.launch import launched_rank
from mrmul_kernels.clock import NOTICE

# Every product, job and file passes through this package. Ranks compile alike, so the first speaks for all.
NOTICE.is_wanted = lambda: launched_rank() == 0
