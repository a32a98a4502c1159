#!/usr/bin/env bash
# Usage: launch/keep_running.sh [--dry-run] ARGUMENTS...
# Creates, sets up and runs, and does so again after each preemption, until the run ends.
# ARGUMENTS go to xflax.launch and need --out gs://... A TPU that this script created is deleted at the end.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

attempts=${XFLAX_TPU_ATTEMPTS:-200}
pause=${XFLAX_TPU_PAUSE:-60}
# Failures in a row on a healthy TPU are a fault of the run, which restarting will not mend.
most_failures=3
[[ $attempts =~ ^[1-9][0-9]*$ && $pause =~ ^[0-9]+$ ]] || fail "XFLAX_TPU_ATTEMPTS and XFLAX_TPU_PAUSE must be whole numbers."

out='' previous=''
for argument in "$@"; do
  [ "$previous" != --out ] || out=$argument
  [[ $argument != --out=* ]] || out=${argument#--out=}
  previous=$argument
done
[[ $out == gs://* ]] || fail "Give --out gs://BUCKET/FOLDER: a preempted TPU's disks are lost, with any checkpoints on them."

choose_hardware
pack_checkout
if [ -n "$dry_run" ]; then
  create_tpu && set_up_workers && run_on_workers "$@" && delete_tpu
  exit
fi

is_ours='' failures=0
reminder="$name may still exist and be billed; launch/delete.sh deletes it."
trap 'note "Interrupted. Any run goes on. $reminder"; exit 130' INT TERM

finish() {
  if [ -z "$is_ours" ] || { [ "$(tpu_state)" != ABSENT ] && ! delete_tpu; }; then
    note "$reminder"
  fi
  exit "$1"
}

for ((attempt = 1; attempt <= attempts; attempt++)); do
  [ "$attempt" -eq 1 ] || sleep "$pause"
  if ! state=$(tpu_state); then
    [ "$attempt" -gt 1 ] || fail "gcloud cannot list the TPUs in $XFLAX_TPU_ZONE. Check the login, project and zone."
    continue
  fi
  case $state in
    READY) ;;
    ABSENT | PREEMPTED | TERMINATED | UNKNOWN)
      note "$name is $state; creating it (attempt $attempt of $attempts)."
      # A preempted TPU cannot be started again, only replaced. Nor can one whose repair failed, which is UNKNOWN.
      [ "$state" = ABSENT ] || delete_tpu || continue
      is_ours=1 failures=0
      create_tpu || continue
      ;;
    STOPPED) fail "$name has been stopped. Start it, or delete it with launch/delete.sh." ;;
    *)
      note "$name is $state; waiting."
      failures=0
      continue
      ;;
  esac

  status=0
  set_up_workers && run_on_workers "$@" || status=$?
  [ "$status" -ne 0 ] || finish 0
  # An outage, SIGTERM and a lost connection say nothing about the run. Nor does any error of a TPU that is going away.
  if [[ ! $status =~ ^(75|143|255)$ ]] && [ "$(tpu_state)" = READY ]; then
    failures=$((failures + 1))
    if [ "$status" -eq 2 ] || [ "$failures" -eq "$most_failures" ]; then
      note "Not restarting: exit status $status on a healthy TPU."
      finish "$status"
    fi
  fi
  note "Ended with exit status $status; trying again in $pause s."
done
note "Giving up after $attempts attempts. The same command resumes the run."
finish 1
