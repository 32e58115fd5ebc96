#!/bin/bash
# Checks `edm-train sweep --slurm` on a real Slurm: scripts/with-slurm.sh scripts/slurm-trial.sh
# Of an array of three runs, one is pre-empted, one is warned of its time limit and one is
# cancelled. Each must resume, and end exactly as it does when trained here without a break.
set -euo pipefail
export OMP_NUM_THREADS=1
work=$(mktemp -d)
trap '(($?)) && tail -n 20 runs/slurm/*.out; rm -rf "$work"' EXIT
cd "$work"
cat >trial.toml <<SWEEP
data = "digits"
preset = "demo"
target = "faded"
augment = ["none", "inter", "edm"]
steps = 400
image_size = 16

[slurm]
time = 30
SWEEP

await() {
    local deadline=$((SECONDS + 600))
    until "${@:2}"; do
        ((SECONDS < deadline)) || { echo "FAILED while waiting until $1" >&2; exit 1; }
        sleep 0.2
    done
    echo "ok: $1"
}
logged() { grep --quiet --no-messages "$2" runs/slurm/"$1"_0_log.out; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }

edm-train sweep trial.toml --slurm
array=$(squeue --noheader --format %F | sort -u)
[[ $(edm-train sweep trial.toml --slurm) == "3 runs: "* ]]
[[ $(squeue --noheader --array | wc -l) == 3 ]]
echo "ok: one array of three tasks, and a second launch added none"

await "task 0 trains" logged "${array}_0" "Step 100/"
sbatch --quiet --partition urgent --output /dev/null --wrap true
await "task 0, pre-empted, has saved" logged "${array}_0" "Saved at step"

await "task 1 trains" logged "${array}_1" "Step 100/"
scancel --signal USR2 "${array}_1"
await "task 1, warned of its time limit, has saved" logged "${array}_1" "Saved at step"

await "task 2 trains" logged "${array}_2" "Step 100/"
scancel "${array}_2"
await "the queue is empty" queue_is_empty
for task in 0 1; do logged "${array}_$task" "Resuming from step"; done
[[ $(find runs -name result.json | wc -l) == 2 ]]
echo "ok: tasks 0 and 1 were requeued and resumed; the cancelled task was not"

edm-train sweep trial.toml --slurm
await "the cancelled run, submitted again, has left the queue" queue_is_empty
edm-train sweep trial.toml --out unbroken
for metrics in unbroken/*/*/*/metrics.jsonl; do cmp "$metrics" "runs/${metrics#unbroken/}"; done
echo "ok: every evaluation equals that of an unbroken run"
edm-train results runs
