"""The CSR form that kernels take, and the kernels that check and rearrange it."""
