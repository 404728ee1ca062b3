# shellcheck shell=bash
# What the job scripts share: the site's settings, starting ranks, and going back in the queue.

readonly RUN_ME_AGAIN=75
scripts=$(dirname "${BASH_SOURCE[0]}")
time_is_short=false
step=
shared_folder=

say() { printf '%s: %s\n' "$SLURM_JOB_NAME" "$*" >&2; }

fail() {
    say "error: $*"
    exit 1
}

is_count() { [[ $1 =~ ^(0|[1-9][0-9]*)$ ]]; }

# Show this node what others have made in the folder $1. An NFS client remembers for up to a minute that a name
# was missing, unless it lists the name's folder. The two folders above may be new too.
refresh() {
    local folder
    for folder in "${1%/*/*}/" "${1%/*}/"; do ls -f -- "$folder" || true; done
    ls -fR -- "$1" || true
} &>/dev/null

# Make the folder, given by its absolute path, in which this script and the ranks leave files for each other.
share_folder() {
    shared_folder=$1
    refresh "$shared_folder"
    mkdir -p -- "$shared_folder"
}

# Whether a file is in the shared folder, whichever node made it.
exists() {
    refresh "$shared_folder"
    [[ -e $1 ]]
}

# Compile once, here on the first node, what every rank would otherwise compile for itself. A failure costs only
# time, and the command itself reports any mistake in the options.
warm() { mrmul warm "$@" 2>/dev/null || say "mrmul warm failed, so each rank compiles what it lacks"; }

# Run mrmul on the job's ranks, or on the first $ranks of them. Ends the script unless the command succeeds.
on_ranks() {
    local status size=() program=(mrmul)
    if [[ -n ${ranks:-} ]]; then
        size=(--ntasks="$ranks" --nodes=$(((ranks * SLURM_JOB_NUM_NODES + job_ranks - 1) / job_ranks)))
    fi
    if [[ -n $shared_folder ]]; then
        program=(bash -c "$(declare -f refresh); refresh ${shared_folder@Q}; exec mrmul \"\$@\"" mrmul)
    fi
    if $time_is_short; then requeue; fi
    # Without -K, the other ranks would wait for ever for one that died. Bash runs traps only while it is in
    # `wait`, hence the background.
    "${launcher[@]}" -K "${size[@]}" "${program[@]}" "$@" &
    step=$!
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
    wait "$step" && status=0 || status=$?
    step=
    ((status != 0)) || return 0
    # A rank that the warning caught before it could stop cleanly has another status.
    if ((status == RUN_ME_AGAIN)) || $time_is_short; then requeue; fi
    say "mrmul $1 failed with status $status. If no cause is given above, submit doctor.sbatch."
    exit "$status"
}

# Like on_ranks, with a checkpoint of the job's own unless the arguments name one: the last --checkpoint counts.
with_checkpoint() {
    local folder=$MRMUL_CHECKPOINTS/mrmul-checkpoint-$SLURM_JOB_ID
    if [[ " $* " != *" --checkpoint"[\ =]* ]]; then
        say "if this job ends early, submit it again with: --checkpoint ${folder@Q}"
    fi
    on_ranks "$1" --checkpoint "$folder" "${@:2}"
}

requeue() {
    # Requeueing a cancelled job would bring it back to life.
    if [[ $(squeue --noheader --jobs="$job" --format=%T) != RUNNING ]]; then exit "$RUN_ME_AGAIN"; fi
    if ((restarts >= MRMUL_MAX_REQUEUES)); then
        say "unfinished after $restarts requeues, which is all that MRMUL_MAX_REQUEUES allows"
    else
        say "going back in the queue ($((restarts + 1)) of $MRMUL_MAX_REQUEUES)"
        scontrol requeue "$job"
    fi
    exit "$RUN_ME_AGAIN"
}

pass_on_warning() {
    time_is_short=true
    if [[ -n $step ]]; then kill -USR1 "$step" 2>/dev/null || true; fi
}

trap pass_on_warning USR1
# SLURM sends SIGTERM to the ranks itself. Outliving it gives them the time to commit.
trap '[[ -n $step ]] || exit "$RUN_ME_AGAIN"' TERM

# shellcheck source=slurm/site.sh
source "$scripts/site.sh"
# Only now, since `module` and `activate` may read unset variables.
set -u

# The environment that `make demo` builds is the last resort.
PATH=$PATH:$scripts/../.venv/bin
command -v mrmul >/dev/null || fail "mrmul is not on the PATH: activate its environment in site.sh"
is_count "$MRMUL_MAX_REQUEUES" || fail "MRMUL_MAX_REQUEUES must be a whole number"

job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
# No script sets --ntasks, since sbatch would cut a larger --nodes down to it.
job_ranks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * ${SLURM_NTASKS_PER_NODE:-1}))}
restarts=${SLURM_RESTART_COUNT:-0}
ranks=
export MRMUL_THREADS=${SLURM_CPUS_PER_TASK:-1}
# Some versions of srun do not inherit --cpus-per-task.
launcher=(srun --mpi="$MRMUL_SRUN_MPI" --cpus-per-task="$MRMUL_THREADS" --export=ALL)
