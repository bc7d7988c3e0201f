#!/usr/bin/env bash
# Check the GPU path in under 10 minutes: tests, training on NCCL, a stop and a resume, and the benchmark.
# Runs from a source tree that is not installed. usage: tools/check_gpu.sh [OUT_DIR]
set -uo pipefail
TOOLS=$(dirname "$(realpath "$0")")
source "$TOOLS/_python.sh"
out=$(realpath -m "${1:-work_dirs/check_gpu}")
export PYTHON PYTHONPATH=$TOOLS/..${PYTHONPATH:+:$PYTHONPATH}
mkdir -p "$out"

gpus=$("$PYTHON" -c "import torch; print(min(2, torch.cuda.device_count()))") || exit 1
if ((gpus == 0)); then
    echo "error: torch sees no GPU" >&2
    exit 1
fi

# step NAME SECONDS COMMAND...: leaves NAME.log and one row of the table.
step() {
    local start=$SECONDS result=ok
    timeout --kill-after=5 "$2" "${@:3}" >"$out/$1.log" 2>&1 || result="FAILED ($?)"
    printf '%-12s %-12s %4d s\n' "$1" "$result" $((SECONDS - start)) >"$out/$1.row"
}

generate() {
    "$PYTHON" -c "import pathlib, sys; from mmcyclemlp.data.synthetic import generate
generate(pathlib.Path(sys.argv[1]), sys.argv[2], train=32, val=8, size=256)" "$out/data_$1" "$2"
}

train() {
    generate "$1" "$2"
    step "$1" 170 "$TOOLS/dist_train.sh" "$3" "$gpus" --amp --pretrained none --overwrite \
        --data-root "$out/data_$1" --work-dir "$out/$1" --epochs "$4"
}

# The main job in float32: stop it with SIGTERM once it has saved an epoch, and resume it.
stop_and_resume() {
    generate main_job det
    local folder=$out/main_job
    local job=("$TOOLS/dist_train.sh" retinanet_cyclemlp_b2 "$gpus" --pretrained none --epochs 6
        --data-root "$out/data_main_job" --work-dir "$folder")
    rm -rf "$folder"
    timeout --foreground --preserve-status --kill-after=20 120 "${job[@]}" >"$out/stopped.log" 2>&1 &
    local pid=$!
    while kill -0 $pid 2>/dev/null && [[ ! -e $folder/last_checkpoint ]]; do sleep 0.2; done
    kill -TERM $pid 2>/dev/null
    wait $pid
    step sigterm 5 test $? -eq 143 -a -e "$folder/last_checkpoint"
    step resume 110 "${job[@]}" --resume
}

echo "Tests and training, side by side..."
names=(doctor tests retinanet mask_rcnn fpn classifier sigterm resume benchmark compiled)
rm -f "$out"/*.row
step doctor 170 "$PYTHON" -m mmcyclemlp doctor &
step tests 330 "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider "$TOOLS/../tests" &
train retinanet det retinanet_cyclemlp_b2 1 &
train mask_rcnn det mask_rcnn_cyclemlp_b2 1 &
train fpn seg fpn_cyclemlp_b2 1 &
train classifier cls cyclemlp_b2 2 &
stop_and_resume &
wait

echo "The benchmark, alone..."
step benchmark 80 "$PYTHON" -m mmcyclemlp benchmark --suite inference training kernels --out "$out/benchmark.json"
# torch.compile takes minutes for each shape, so only the first is compared here.
step compiled 150 "$PYTHON" -m mmcyclemlp benchmark --suite generic --rows 1 --out "$out/compiled.json"

grep -h '^|\|^CycleMLP' "$out/benchmark.log" "$out/compiled.log"
echo
status=0
for name in "${names[@]}"; do
    cat "$out/$name.row" && grep -q ' ok ' "$out/$name.row" || status=1
done
echo "Logs: $out"
exit $status
