"""SpGEMM, the product of two sparse matrices, as MapReduce: validate, plan, execute."""
