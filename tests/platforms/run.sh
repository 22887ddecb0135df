#!/usr/bin/env bash
# The slow checks that Firebrick installs and runs elsewhere. docs/platforms.md describes each part.
#
#   tests/platforms/run.sh [install] [nixos] [sse2] [avx2] [arm] [oldest]     with none, all of them
#
# TESTS replaces the test paths that a part gives pytest, and MODELS the names of the models that it packs.
# Environments are kept under build/platforms; delete one to have it made again.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD
kept=$root/build/platforms
here=$root/tests/platforms
python=$root/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$kept"
export PYTHONPATH=$root/src:$root OMP_NUM_THREADS=1 XDG_CACHE_HOME=$work/cache

# These use every kind of schedule, and are quick to build.
SMALL="recurrent_policy history_policy rollout unet vocoder nested_inputs_and_outputs buffer_state_across_calls"
OPERATORS="tests/ops tests/test_cases.py"

needs() { # COMMAND DEBIAN-PACKAGE
    command -v "$1" >/dev/null || { echo "This part needs $1: apt-get install $2" >&2; exit 1; }
}

make_venv() { # VERSION DIRECTORY. The variable lets pyenv's shims find that version.
    PYENV_VERSION=$1 "python$1" -m venv "$2"
}

pack() { # PYTHON DIRECTORY NAMES
    "$1" -m tests.platforms.pack "$2" ${MODELS:-$3}
}

wheel() {
    [ -d "$work/wheel" ] || "$python" -m pip wheel --quiet --no-deps --wheel-dir "$work/wheel" . >&2
    echo "$work"/wheel/*.whl
}

installed_without_torch() ( # VERSION REQUIREMENTS...
    unset PYTHONPATH
    cd "$work"
    make_venv "$1" "venv$1"
    "venv$1/bin/pip" install --quiet "${@:2}"
    "venv$1/bin/python" -c 'import importlib.util as u; assert not u.find_spec("torch")'
    "venv$1/bin/firebrick" doctor --device cpu
    "venv$1/bin/python" "$here/replay.py" small/*.brick
)

part_install() {
    pack "$python" "$work/small" "$SMALL"
    installed_without_torch 3.10 "$(wheel)" 'numpy==1.25.*' 'llvmlite==0.45.*' 'ml-dtypes==0.4.*'
    installed_without_torch 3.13 "git+file://$root"
}

# Runs Python as a user with no name and no home. The root is read-only, and holds only /nix/store, /proc and
# /dev: no /bin, /etc, /lib or /usr, and so no shell, compiler, ldconfig or ld.so.cache.
in_nixos() { # BWRAP-OPTIONS... -- PYTHON-ARGUMENTS...
    local store=/nix/store options=() executable stdlib libpython packages libraries loader package
    while [ "$1" != -- ]; do options+=("$1"); shift; done
    { read -r executable; read -r stdlib; read -r libpython; read -r packages; } < <("$python" -c '
import os, sys, sysconfig as s
print(os.path.realpath(sys.executable), s.get_path("stdlib"), s.get_config_var("LIBDIR"), s.get_path("purelib"), sep="\n")')
    libraries=$(dirname "$(ldd "$executable" | awk '$1 == "libc.so.6" {print $3}')")
    loader=$(basename "$(ldd "$executable" | awk '$1 ~ /ld-linux/ {print $1}')")
    for package in "$packages"/*; do
        case ${package##*/} in
            triton* | *firebrick*) ;;
            *) options+=(--ro-bind "$package" "$store/packages/${package##*/}") ;;
        esac
    done
    bwrap --unshare-all --uid 30001 --gid 30001 --clearenv --proc /proc --dev /dev \
        --ro-bind "$libraries" $store/libraries --ro-bind "$libpython" $store/libpython \
        --ro-bind "$executable" $store/python/bin/python --ro-bind "$stdlib" "$store/python/lib/${stdlib##*/}" \
        --ro-bind "$work/firebrick" $store/firebrick --ro-bind "$here" $store/checks \
        --setenv PYTHONHOME $store/python --setenv PYTHONPATH $store/firebrick:$store/packages \
        "${options[@]}" --remount-ro / \
        "$store/libraries/$loader" --library-path $store/libpython:$store/libraries $store/python/bin/python -S "${@:2}"
}

part_nixos() {
    needs bwrap bubblewrap
    "$python" -m pip install --quiet --no-deps --target "$work/firebrick" "$(wheel)"
    pack "$python" "$work/files" "history_policy boolean_mask_selection"
    mkdir "$work/triton"
    echo 'raise ImportError("libtriton.so: undefined symbol")' >"$work/triton/__init__.py"
    # Torch itself needs a temporary directory. Loading a file does not.
    local scratch=(--tmpfs /tmp --chdir /tmp)
    in_nixos --ro-bind "$work/files" "$work/files" -- /nix/store/checks/replay.py "$work"/files/*.brick
    in_nixos "${scratch[@]}" -- -m firebrick doctor --device cpu
    in_nixos "${scratch[@]}" -- /nix/store/checks/main_job.py
    in_nixos "${scratch[@]}" --ro-bind "$work/triton" /nix/store/packages/triton -- /nix/store/checks/main_job.py
}

# Eager is held to the same instructions, since it too rounds differently without fused multiply-adds.
on_cpu() { # LLVM'S-NAME TORCH'S-NAME
    ATEN_CPU_CAPABILITY=$2 "$python" -m pytest -q -p tests.platforms.plugin --cpu "$1" \
        ${TESTS:-$OPERATORS tests/test_workloads.py}
}

part_sse2() { on_cpu x86-64 default; }

part_avx2() { on_cpu haswell avx2; }

part_arm() {
    needs qemu-aarch64-static qemu-user-static
    needs mmdebstrap mmdebstrap
    [ -x "$kept/arm-root/usr/bin/python3" ] ||
        mmdebstrap --variant=extract --architectures=arm64 --include=python3,libstdc++6 bookworm "$kept/arm-root"
    [ -d "$kept/arm-packages" ] ||
        "$python" -m pip install --quiet --target "$kept/arm-packages" --only-binary :all: --python-version 3.11 \
            --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "$(wheel)"
    pack "$python" "$work/arm" ""
    "$python" -m pytest -q -p tests.platforms.plugin --keep "$work/arm" ${TESTS:-tests/ops}
    # A Raspberry Pi 4's core, which has nothing beyond Armv8.0. The checkout's source comes first.
    local arm=(env "PYTHONPATH=$root/src:$kept/arm-packages" "PYTHONPYCACHEPREFIX=$kept/arm-bytecode"
        PYTHONDONTWRITEBYTECODE= qemu-aarch64-static -cpu cortex-a72 -L "$kept/arm-root" "$kept/arm-root/usr/bin/python3")
    "${arm[@]}" -m firebrick doctor --device cpu
    "${arm[@]}" "$here/replay.py" "$work"/arm/*.brick
}

part_oldest() {
    local oldest=$kept/oldest/bin/python
    if [ ! -e "$kept/oldest/stamp" ]; then
        make_venv 3.12 "$kept/oldest"
        "$oldest" -m pip install --quiet --editable '.[dev]' 'torch==2.11.*'
        touch "$kept/oldest/stamp"
    fi
    pack "$oldest" "$work/old" "$SMALL"
    "$python" "$here/replay.py" "$work"/old/*.brick
    pack "$python" "$work/new" "$SMALL"
    "$oldest" "$here/replay.py" "$work"/new/*.brick
    "$oldest" -m pytest -q ${TESTS:-tests}
}

for part in ${*:-install nixos sse2 avx2 arm oldest}; do
    declare -F "part_$part" >/dev/null || { echo "There is no part called $part." >&2; exit 2; }
    echo "== $part"
    "part_$part"
done
echo "All parts passed."
