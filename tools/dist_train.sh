#!/usr/bin/env bash
# Train on N GPUs, or on N CPU processes. Several machines: set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
if [[ $# -lt 2 ]]; then
    echo "usage: $0 CONFIG N [flags of 'mmcyclemlp train']" >&2
    exit 2
fi
TOOLS=$(dirname "$(realpath "$0")")
source "$TOOLS/_python.sh"
exec "$PYTHON" "$TOOLS/train.py" "$1" --nproc "${@:2}"
