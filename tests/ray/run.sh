#!/bin/sh
# Runs examples/ray_batches.py under the real Ray, in a venv that has no torch, and kills a worker midway.
# Ray asks cloud metadata addresses when it starts, so it only ever runs in a network namespace of its own.
set -eu
cd "$(dirname "$0")/../.."
venv=$PWD/build/ray

if [ ! -e "$venv/stamp" ]; then
    .venv/bin/python -m venv "$venv"
    "$venv/bin/pip" install --quiet --editable '.[ray]'
    touch "$venv/stamp"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo '{}' >"$work/ray_bootstrap_config.yaml"
.venv/bin/python -c '
import sys, torch, firebrick
from examples.demo import policy
firebrick.compile(policy(), [(torch.randn(1, 48),), (torch.randn(64, 48),)]).save(sys.argv[1])' "$work/policy.brick"

# With a namespace of processes too, none of Ray's can outlive the run.
isolated() {
    HOME="$work" RAY_TMPDIR="$work" PYTHONPATH="$PWD" RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 \
        unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
        sh -c 'ip link set lo up && "$@"' cluster "$venv/bin/python" "$@" "$work/policy.brick"
}
isolated examples/ray_batches.py
isolated -m tests.ray.cluster
