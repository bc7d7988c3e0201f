#!/usr/bin/env bash
# Train under Slurm: one task on each node runs dist_train.sh.
# Reads GPUS (8), GPUS_PER_NODE (8), CPUS_PER_TASK (5, for each GPU), PORT and SRUN_ARGS.
set -euo pipefail
if [[ $# -lt 3 ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG [WORK_DIR] [flags of 'mmcyclemlp train']" >&2
    exit 2
fi
partition=$1 job_name=$2 config=$3
shift 3
if [[ $# -gt 0 && $1 != -* ]]; then set -- --work-dir "$@"; fi

gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-8}
per_node=$((gpus < per_node ? gpus : per_node))
if ((gpus % per_node)); then
    echo "error: GPUS ($gpus) must be a multiple of GPUS_PER_NODE ($per_node)" >&2
    exit 2
fi
export NNODES=$((gpus / per_node))
read -ra srun_args <<<"${SRUN_ARGS:-}"

on_each_node='
if ((NNODES > 1)); then
    export NODE_RANK=$SLURM_NODEID PORT=${PORT:-$((20000 + SLURM_JOB_ID % 10000))}
    export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "${SLURM_STEP_NODELIST:-$SLURM_JOB_NODELIST}" | head -n 1)}
fi
exec "$@"'
exec srun --partition="$partition" --job-name="$job_name" --nodes="$NNODES" --ntasks-per-node=1 \
    --gres="gpu:$per_node" --cpus-per-task=$((per_node * ${CPUS_PER_TASK:-5})) --kill-on-bad-exit=1 \
    ${srun_args[@]+"${srun_args[@]}"} \
    bash -c "$on_each_node" - "$(dirname "$(realpath "$0")")/dist_train.sh" "$config" "$per_node" "$@"
