#!/bin/sh
# Traces detectron2's full-size detectors, compiles each, and compares it with TorchScript.
# Detectron2 needs an older torch, so micromamba gives it an environment of its own. Both are kept in build/.
set -eu
cd "$(dirname "$0")/../.."
environment=build/detectors/env

if [ ! -e "$environment/stamp" ]; then
    micromamba create --yes --prefix "$PWD/$environment" --override-channels --channel conda-forge \
        'detectron2=*=cpu*' 'setuptools<80'
    touch "$environment/stamp"
fi

"$environment/bin/python" -W ignore -m tests.detectors.trace
exec .venv/bin/python -m tests.detectors "$@"
