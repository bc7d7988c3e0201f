#!/usr/bin/env bash
# Evaluate on N GPUs, or on N CPU processes. Several machines: set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
files=2
if [[ ${2:-} =~ ^[0-9]+$ ]]; then files=1; fi
if (($# <= files)); then
    echo "usage: $0 [CONFIG] CHECKPOINT N [flags of 'mmcyclemlp test']" >&2
    exit 2
fi
TOOLS=$(dirname "$(realpath "$0")")
source "$TOOLS/_python.sh"
exec "$PYTHON" "$TOOLS/test.py" "${@:1:files}" --nproc "${@:files+1}"
