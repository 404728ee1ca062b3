#!/bin/bash
# Check the cluster, and site.sh, on the ranks that a real job would get.
#
#   sbatch --nodes=2 --ntasks=4 --cpus-per-task=8 slurm/doctor.sbatch
#
#SBATCH --job-name=mrmul-doctor
#SBATCH --time=00:05:00
set -eo pipefail

# SLURM runs a copy of this file, so ask it where the original lies.
original=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
# shellcheck source=slurm/common.sh
source "${MRMUL_SLURM_DIR:-$(dirname "${original%%.sbatch*}")}/common.sh"

((job_ranks > 1)) || say "one rank tests neither the launcher nor the network: submit with --nodes=2"

# Without -K, which could end the first rank before it has said what is wrong.
"${launcher[@]}" --kill-on-bad-exit=0 --wait=30 mrmul doctor
