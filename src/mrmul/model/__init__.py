"""The cost model of C = A·B as MapReduce, and the planner that uses it. It knows no MPI and no files.

A is m × n and B is n × p. A grid (g1, g2, g3) cuts A's rows, B's columns and the inner index into bands, and
has a reducer key for each triple of bands. A pass is measured by

    r, the replication rate: pairs that the mappers emit ÷ entries that they read
    q, the reducer size: the most values that one key receives
    w, the reducer workload: the most flops (multiply-adds) that one key does
    w_merge: w if each cell of a key's output block cost its row of A plus its column of B

Read `grid`, `key_loads` (the measures of each key), `bounds`, `cost` and `planner`, in that order.
"""
