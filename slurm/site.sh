# shellcheck shell=bash
# The one file to edit for your cluster. `submit` and every job read it.

# Where jobs run. These take effect through slurm/submit; sbatch options still override them.
# export SBATCH_PARTITION=compute
# export SBATCH_ACCOUNT=my-project

# Whatever puts MPI and mrmul in reach.
# module load openmpi
# source "$HOME/mrmul-env/bin/activate"

# How srun starts ranks: pmi2 for MPICH, Intel MPI and the `mpich` extra, pmix for Open MPI, cray_shasta for
# Cray MPICH. `mrmul doctor` names the one for your library.
: "${MRMUL_SRUN_MPI:=pmi2}"
# For Intel MPI, also give the path of SLURM's PMI-2 library.
# export I_MPI_PMI_LIBRARY=/usr/lib64/libpmi2.so

# Where each job makes its checkpoint folder. Every node must see it.
: "${MRMUL_CHECKPOINTS:=$PWD}"

# How often a job may go back in the queue.
: "${MRMUL_MAX_REQUEUES:=5}"
