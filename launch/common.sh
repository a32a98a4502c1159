# shellcheck shell=bash
# Sourced by the TPU scripts. It takes a leading --dry-run or --help off their arguments. Works in macOS's bash 3.2.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
shipped=(xflax configs gin launch pyproject.toml setup.py MANIFEST.in requirements.txt README.md LICENSE)
# Under each worker's home folder.
remote=xflax-launch

note() { echo "$*" >&2; }

fail() {
  note "error: $*"
  exit 2
}

dry_run='' track=''
case ${1:-} in
  --dry-run) dry_run=1 && shift ;;
  -h | --help)
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" | grep -v '^shellcheck'
    echo "docs/scaling.md describes the XFLAX_TPU_* variables that name the TPU."
    exit
    ;;
esac
for argument in "$@"; do
  [ "$argument" != --dry-run ] || fail "--dry-run must be the first argument."
done

name=${XFLAX_TPU_NAME:-}
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || fail "Set XFLAX_TPU_NAME to the TPU's name: lower-case letters, digits and hyphens."
[ -n "${XFLAX_TPU_ZONE:-}" ] || fail "Set XFLAX_TPU_ZONE to the TPU's zone, such as us-west4-a."
place=("--zone=$XFLAX_TPU_ZONE" ${XFLAX_TPU_PROJECT:+"--project=$XFLAX_TPU_PROJECT"})
[ -n "$dry_run" ] || command -v gcloud >/dev/null || fail "gcloud is not on PATH. Install the Google Cloud CLI."

# The arguments as text that bash reads back as the same arguments.
quoted() {
  local text
  text=$(printf '%q ' "$@")
  printf '%s' "${text% }"
}

tpu_vm() {
  local command=(gcloud ${track:+"$track"} compute tpus tpu-vm "$@" "${place[@]}" --quiet)
  if [ -n "$dry_run" ]; then
    printf '%s\n' "$(quoted "${command[@]}")"
  else
    "${command[@]}" </dev/null
  fi
}

# Without keep-alives, ssh would wait for hours on a worker that has been preempted.
on_workers() {
  tpu_vm ssh "$name" --worker=all --ssh-flag=-oServerAliveInterval=15 --ssh-flag=-oConnectTimeout=15 "--command=$1"
}

# Such as READY, or ABSENT. Unlike describe, list tells a missing TPU from a failed request.
tpu_state() {
  local listing
  listing=$(tpu_vm list '--format=value(name.basename(),state)') || return
  awk -v name="$name" '$1 == name { state = $2 } END { print state ? state : "ABSENT" }' <<<"$listing"
}

choose_hardware() {
  local runtime=${XFLAX_TPU_RUNTIME:-}
  [ -n "${XFLAX_TPU_TYPE:-}" ] || fail "Set XFLAX_TPU_TYPE to an accelerator type, such as v5litepod-8."
  [[ ! $XFLAX_TPU_TYPE =~ ^(tpu|TPU|v)[7-9] ]] ||
    fail "These scripts use the Cloud TPU API, which ends at v6e. Create $XFLAX_TPU_TYPE with Compute Engine or GKE."
  if [ -z "$runtime" ]; then
    case $XFLAX_TPU_TYPE in
      v[234]-*) runtime=tpu-ubuntu2204-base ;;
      v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
      v5p-*) runtime=v2-alpha-tpuv5 ;;
      v6e-*) runtime=v2-alpha-tpuv6e ;;
      *) fail "No software version is known for $XFLAX_TPU_TYPE. Check the type, or set XFLAX_TPU_RUNTIME." ;;
    esac
  fi
  hardware=("--accelerator-type=$XFLAX_TPU_TYPE" "--version=$runtime")
  case ${XFLAX_TPU_SPOT:-1} in
    1) hardware+=(--spot) ;;
    0) ;;
    *) fail "XFLAX_TPU_SPOT must be 1 or 0." ;;
  esac
  case ${XFLAX_TPU_AUTOCHECKPOINT:-0} in
    1) hardware+=(--autocheckpoint-enabled) && creation_track=alpha ;; # Only gcloud alpha has the flag.
    0) creation_track= ;;
    *) fail "XFLAX_TPU_AUTOCHECKPOINT must be 1 or 0." ;;
  esac
  [ -z "${XFLAX_TPU_SERVICE_ACCOUNT:-}" ] || hardware+=("--service-account=$XFLAX_TPU_SERVICE_ACCOUNT")
}

create_tpu() { track=$creation_track tpu_vm create "$name" "${hardware[@]}"; }

delete_tpu() { tpu_vm delete "$name"; }

# Takes a copy of the checkout, so that later edits cannot reach a run that is restarted.
pack_checkout() {
  local entry
  for entry in "${shipped[@]}"; do
    [ -e "$checkout/$entry" ] || fail "$checkout has no $entry. Run this script from a whole checkout of xflax."
  done
  packed=$(mktemp -d)
  trap 'rm -rf "$packed"' EXIT
  COPYFILE_DISABLE=1 tar -C "$checkout" --exclude=__pycache__ -czf "$packed/xflax.tar.gz" "${shipped[@]}"
}

set_up_workers() {
  local unpack="rm -rf $remote/incoming && mkdir -p $remote/incoming && tar -C $remote/incoming -xzf $remote.tar.gz"
  # Exit status 2 is kept for the workers' own refusals.
  tpu_vm scp "$packed/xflax.tar.gz" "$name:$remote.tar.gz" --worker=all || return 1
  on_workers "{ $unpack || exit 1; } && bash $remote/incoming/launch/worker.sh install"
}

# When a connection drops, gcloud sends the command again. The token tells a worker that it is the same request.
run_on_workers() {
  on_workers "bash $remote/code/launch/worker.sh run $(date +%s)-$$-$RANDOM $(quoted "$@")"
}
