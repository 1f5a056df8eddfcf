#!/bin/sh
# Builds SuperNNova's own environment in DIR (default .cache/peer) and prints the path of its Python.
# SuperNNova pins a NumPy and a pandas that firstlight cannot share.
set -eu
dir=${1:-$(dirname "$0")/../.cache/peer}
if [ ! -e "$dir/.complete" ]; then
    {
        if command -v micromamba; then
            micromamba create -y -q -p "$dir" -c conda-forge python=3.11 pip pytorch-cpu
        else
            # On Linux pip's torch brings gigabytes of CUDA libraries, which are never used.
            "${PYTHON:-python3.11}" -m venv "$dir"
        fi
        "$dir/bin/python" -m pip install -q supernnova==3.0.51 torch confluent-kafka fastavro
    } >&2
    touch "$dir/.complete"
fi
echo "$(cd "$dir" && pwd)/bin/python"
