#!/bin/bash
# Install the last commit in each of the given ways (wheel, clone, url), and run the main job on two ranks from
# another folder. As root, the job runs with the installation mounted read-only.
set -euo pipefail

project=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$project" "$work/clone"

main_job() {
    mrmul generate rmat --scale 10 -o a.mtx.gz
    mpiexec -n 2 mrmul multiply a.mtx.gz a.mtx.gz -o c.npz --ledger run.json
    python - <<'PYTHON'
import json, sys
import mrmul, scipy.io, scipy.sparse

assert mrmul.__file__.startswith(sys.prefix), mrmul.__file__
a = scipy.io.mmread("a.mtx.gz", spmatrix=False).tocsr()
assert (scipy.sparse.load_npz("c.npz") != a @ a).nnz == 0
assert json.load(open("run.json"))["ranks"] == 2
PYTHON
}
export -f main_job

for way in "$@"; do
    echo "== installing from a $way"
    venv=$work/$way-venv
    "${PYTHON:-python3}" -m venv "$venv"
    cd "$work/clone"
    case $way in
    clone) requirement=".[mpich]" ;;
    url) requirement="mrmul[mpich] @ git+file://localhost$work/clone" ;; # older pip needs the host
    wheel)
        "$venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$work/dist" .
        requirement="$(echo "$work"/dist/*.whl)[mpich]"
        ;;
    *) echo "$0: the ways are wheel, clone and url, not $way" >&2 && exit 2 ;;
    esac
    "$venv/bin/pip" install --quiet "$requirement"

    mkdir "$work/$way-job"
    cd "$work/$way-job"
    if ((EUID == 0)); then
        # Root ignores permission bits, but not a read-only mount.
        # shellcheck disable=SC2016 # the inner shell expands $0
        PATH=$venv/bin:$PATH unshare --mount bash -ec 'mount --bind -o ro "$0" "$0"; main_job' "$venv"
    else
        PATH=$venv/bin:$PATH main_job
    fi
done
