#!/usr/bin/env bash
# Run the kernel tests on an emulated 64-bit ARM core, a Neoverse N1. Arguments go to pytest: options, or more tests.
#
# It needs qemu-aarch64 (Debian: qemu-user-static), micromamba and pip, but not root. All that it installs goes
# under build/arm. Emulation shows wrong code, but not ARM's speed or its weaker ordering of memory accesses.
set -euo pipefail
cd "$(dirname "$0")/../.."

qemu=$(command -v qemu-aarch64-static || command -v qemu-aarch64) || {
    echo "qemu-aarch64 is missing: install qemu-user-static" >&2
    exit 1
}
home=$PWD/build/arm
prefix=$home/python
python=$prefix/bin/emulated-python

if [[ ! $python -nt pyproject.toml ]]; then
    command -v micromamba >/dev/null || {
        echo "micromamba is missing: it fetches a Python for ARM" >&2
        exit 1
    }
    rm -rf "$prefix" "$home/packages"
    # It would list the new environment in the user's home.
    HOME=$home micromamba create --quiet --yes --root-prefix "$home/mamba" --prefix "$prefix" \
        --platform linux-aarch64 --override-channels --channel conda-forge python=3.15 sysroot_linux-aarch64 libstdcxx
    python3 -m pip install --quiet --target "$home/packages" --only-binary :all: --python-version 3.15 \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 . pytest hypothesis
    # Python takes this script for its own executable, so the processes that tests start are emulated too.
    printf '#!/usr/bin/env bash\nexec %q -cpu neoverse-n1 -L %q -0 %q %q "$@"\n' \
        "$qemu" "$prefix/aarch64-conda-linux-gnu/sysroot" "$python" "$prefix/bin/python3.15" >"$python"
    chmod +x "$python"
    # The working tree comes before the copy of it that pip has installed.
    printf '%s\n' "$PWD/src" "$PWD/kernels" "$home/packages" >"$prefix/lib/python3.15/site-packages/mrmul.pth"
fi

# Each kernel takes a minute or more to compile, so these reach the vector code with few value types.
kernels=tests/product/test_kernels.py
chosen=(
    "$kernels::test_structures_match_scipy"
    "$kernels::test_the_networks_sort_every_length"
    "$kernels::test_words_end_with_their_lines"
    "$kernels::test_sparse_times_dense"
    "$kernels::test_a_result_grows_over_many_batches"
    "$kernels::test_structures_under_their_own_mask"
    tests/formats/test_number_text.py
    "$kernels::test_accumulators_that_select"
    "$kernels::test_filters_on_long_rows"
    "$kernels::test_prepared_structures_match_scipy"
    -k "not float32 and not warming"
)
export MRMUL_CACHE_DIR=$home/kernels
# Compiling one kernel can outlast the time after which a test is taken to hang.
exec "$python" -m pytest -o faulthandler_timeout=0 -p arm.unfused_scipy "${chosen[@]}" "$@"
