#!/usr/bin/env bash
# Evaluate on N GPUs, or on N CPU processes. Several machines: set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
if [[ $# -lt 3 ]]; then
    echo "usage: $0 CONFIG CHECKPOINT N [flags of 'mmcyclemlp test']" >&2
    exit 2
fi
TOOLS=$(dirname "$(realpath "$0")")
source "$TOOLS/_python.sh"
exec "$PYTHON" "$TOOLS/test.py" "$1" "$2" --nproc "${@:3}"
