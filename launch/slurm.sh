#!/usr/bin/env bash
# Usage: launch/slurm.sh [--dry-run] [SBATCH OPTIONS...] -- ARGUMENTS...
# Submits `python -m xflax.launch ARGUMENTS...`, with the python that is on PATH now and one process per GPU.
# The job saves shortly before its time limit and requeues itself. Give GPUs as --gpus-per-node=[TYPE:]N.
set -euo pipefail

most_restarts=50

fail() {
  echo "error: $*" >&2
  exit 2
}

# Slurm runs a copy of this file, so the job can rely on no other.
in_job() {
  local status=0 is_signalled=
  # Only scancel and preemption signal this shell. Slurm itself requeues the second, and nobody should the first.
  trap 'is_signalled=1' TERM
  # In Slurm 22.05 and 23.02, srun does not inherit --cpus-per-task.
  [ -z "${SLURM_CPUS_PER_TASK:-}" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
  srun python -m xflax.launch "$@" || status=$?
  # srun gives the highest status of any task. 143 and 129 are saves on a signal, as before the time limit, 137 is a
  # killed task, and 75 an outage or a lost host. 253, out of memory, would only happen again.
  if [[ $status =~ ^(143|137|129|75)$ ]] && [ -z "$is_signalled" ] && [ "${SLURM_RESTART_COUNT:-0}" -lt "$most_restarts" ]; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
  exit "$status"
}

case ${1:-} in
  --in-job) shift && in_job "$@" ;;
  -h | --help) sed -n '2,4s/^# //p' "$0" && exit ;;
esac

dry_run='' tasks=1
command=(sbatch --job-name=xflax --requeue --signal=TERM@180 --open-mode=append)
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  case $1 in
    --dry-run) dry_run=1 ;;
    --gpus-per-node=*) tasks=${1##*[=:]} && command+=("$1") ;;
    --gpus* | --gres* | -G*) fail "Give GPUs as --gpus-per-node=[TYPE:]N, not $1: each needs a process of its own." ;;
    *) command+=("$1") ;;
  esac
  shift
done
[ $# -gt 1 ] || fail "Give the arguments of xflax.launch after --, as in: $0 --nodes=2 -- --config configs/quickstart.gin"
shift
[[ $tasks =~ ^[1-9][0-9]*$ ]] || fail "--gpus-per-node must end in a number of GPUs, not '$tasks'."
for argument in "$@"; do
  [ "$argument" != --dry-run ] || fail "--dry-run must come before --."
done
command+=("--ntasks-per-node=$tasks" "$0" --in-job "$@")

if [ -n "$dry_run" ]; then
  printf '%q ' "${command[@]}"
  echo
else
  command -v sbatch >/dev/null || fail "sbatch is not on PATH. Run this on the cluster's login node."
  "${command[@]}"
fi
