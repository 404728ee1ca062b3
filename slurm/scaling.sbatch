#!/bin/bash
# Strong and weak scaling on 1, 2, 4... ranks, up to all the job's, which ends in DIR/scaling.png.
# The arguments are DIR [ROWS [PER_ROW]]. It squares random matrices: of ROWS rows for strong scaling,
# and of ROWS rows a rank for weak scaling.
#
#   sbatch --exclusive --nodes=4 --ntasks=32 slurm/scaling.sbatch study 1000000 8
#
#SBATCH --job-name=mrmul-scaling
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eo pipefail

# SLURM runs a copy of this file, so ask it where the original lies.
original=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
# shellcheck source=slurm/common.sh
source "${MRMUL_SLURM_DIR:-$(dirname "${original%%.sbatch*}")}/common.sh"

(($# >= 1 && $# <= 3)) || fail "give a folder, and if you wish the rows and the entries a row"
folder=$(realpath -m -- "$1")
rows=${2:-1000000}
per_row=${3:-8}
if ! is_count "$rows" || ! is_count "$per_row"; then fail "the rows and the entries a row must be whole numbers"; fi

((job_ranks > 1)) || fail "a scaling study needs several ranks: submit with --nodes or --ntasks"

runs=$folder/runs-$SLURM_JOB_ID
share_folder "$runs"
mkdir -p "$runs/strong" "$runs/weak"
warm --dtype=float64

ledgers=()
# Square a matrix of $2 rows for the series $1, unless that was done before a requeue.
measure() {
    local ledger=$runs/$1/$ranks.json matrix=$runs/$2.bands
    ledgers+=("$ledger")
    if exists "$ledger"; then return; fi
    exists "$matrix" || mrmul generate uniform --rows="$2" --per-row="$per_row" --output="$matrix"
    on_ranks multiply "$matrix" "$matrix" --output="$runs/product.bands" --ledger="$ledger"
}

for ((doubled = 1; doubled < 2 * job_ranks; doubled *= 2)); do
    ranks=$((doubled < job_ranks ? doubled : job_ranks))
    measure strong "$rows"
    measure weak $((rows * ranks))
done
refresh "$runs"
rm -rf -- "$runs"/*.bands
mrmul report "${ledgers[@]}" --output="$folder/scaling.png"
