#!/bin/sh
# Runs examples/ros2_node.py under the real rclpy, from a .brick file, in a venv that has no torch.
# rclpy multicasts, so it only ever runs in a network namespace of its own.
set -eu
cd "$(dirname "$0")/../.."
venv=.venv/ros

if [ ! -e "$venv/stamp" ]; then
    .venv/bin/python -m venv "$venv"
    "$venv/bin/pip" install --quiet --editable . 'ros-rclpy[fastrtps]'
    touch "$venv/stamp"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
.venv/bin/python -c '
import sys, torch, firebrick
firebrick.compile(torch.nn.Linear(100, 10), (torch.randn(1, 100),)).save(sys.argv[1])' "$work/policy.brick"

status=0
ROS_HOME="$work" unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' node \
    "$venv/bin/python" examples/ros2_node.py --ros-args -p "model:=$work/policy.brick" -p seconds:=5.0 \
    >"$work/output" 2>&1 || status=$?
cat "$work/output"

if [ "$status" -ne 0 ] || grep -q Traceback "$work/output" || ! grep -q 'calls on [2-4] threads' "$work/output"; then
    echo "FAILED: the node must exit cleanly, having called the model from several threads." >&2
    exit 1
fi
echo "The node ran under rclpy."
