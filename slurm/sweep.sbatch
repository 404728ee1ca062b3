#!/bin/bash
# A sweep of grids as a job array, which ends in DIR/tradeoff.csv and DIR/tradeoff.png.
# The arguments are DIR, the grids, and then those of `mrmul sweep`.
#
#   sbatch --array=0-2 --ntasks=4 slurm/sweep.sbatch study 1x1,2x2,4x4,8x8,4x4x8 a.mtx b.mtx
#
#SBATCH --job-name=mrmul-sweep
#SBATCH --time=01:00:00
#SBATCH --array=0-3
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -eo pipefail

# SLURM runs a copy of this file, so ask it where the original lies.
original=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
# shellcheck source=slurm/common.sh
source "${MRMUL_SLURM_DIR:-$(dirname "${original%%.sbatch*}")}/common.sh"

(($# >= 4)) || fail "give a folder, grids and two matrices, as in: study 1x1,2x2,4x4 a.mtx b.mtx"
((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 == SLURM_ARRAY_TASK_COUNT)) ||
    fail "--array must be a range without gaps, such as 0-7"
folder=$(realpath -m -- "$1")
IFS=, read -ra grids <<<"$2"
shift 2

parts=$folder/parts-$SLURM_ARRAY_JOB_ID
tables=()
for index in "${!grids[@]}"; do tables+=("$parts/$index.csv"); done
share_folder "$parts"
warm --dtype=float64

# The array's tasks take the grids in turn. A requeued task skips those that it has done.
for ((index = SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN; index < ${#grids[@]}; index += SLURM_ARRAY_TASK_COUNT)); do
    exists "${tables[index]}" || on_ranks sweep --grid="${grids[index]}" --output="${tables[index]}" "$@"
done

# The last task to finish draws. If two do, they write the same files, each one whole.
for table in "${tables[@]}"; do exists "$table" || exit 0; done
mrmul report "${tables[@]}" --csv="$folder/tradeoff.csv" --output="$folder/tradeoff.png"
