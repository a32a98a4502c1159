#!/usr/bin/env bash
# The other scripts run this on each TPU worker: worker.sh install | run TOKEN ARGUMENTS... | stop
set -euo pipefail

home=$(cd "$(dirname "$0")/../.." && pwd)
job=$home/job
mkdir -p "$job"
# The run holds this lock for as long as it lives, so no record of it can go stale.
exec 9>>"$job/lock"

refuse() {
  echo "error: $(uname -n): $*" >&2
  exit 2
}

install() {
  local entry wanted
  cd "$home/incoming"
  wanted=$(find . -type f -exec cksum {} + | sort | cksum)
  [ "$wanted" != "$(cat "$home/installed" 2>/dev/null)" ] || return 0
  flock -n 9 || refuse "A run is using other code. Stop it first with launch/stop.sh."
  rm -f "$home/installed"
  mkdir -p "$home/code"
  # Whatever else lies in code/, such as runs/, stays.
  for entry in *; do
    rm -rf "$home/code/$entry"
    cp -R "$entry" "$home/code/"
  done
  cd "$home/code"
  # The TPU images' own Python is too old, and uv can fetch another.
  # It gets a folder of its own, since Ubuntu 24.04 refuses `pip install --user`.
  python3 -m pip install --quiet --upgrade --target "$home/uv" uv || exit 1
  [ -x "$home/venv/bin/python" ] || "$home/uv/bin/uv" venv --python 3.11 "$home/venv" || exit 1
  "$home/uv/bin/uv" pip install --python "$home/venv/bin/python" --requirement requirements.txt --editable '.[tpu]' || exit 1
  echo "$wanted" >"$home/installed"
}

run() {
  local token=$1 arguments lines=20
  shift
  arguments=$(printf '%q ' "$@")
  [ -e "$home/installed" ] || refuse "xflax is not installed. Run launch/setup.sh."
  if ! flock -n 9; then
    [ "$arguments" = "$(cat "$job/arguments")" ] || refuse "Another run is going on. Stop it first with launch/stop.sh."
  elif [ "$token" != "$(cat "$job/token" 2>/dev/null)" ]; then
    rm -f "$job/status" "$job/pid"
    printf '%s' "$arguments" >"$job/arguments"
    : >"$job/log"
    lines=+1
    cd "$home/code"
    # Detached, so that a lost connection does not end it. `auto` has JAX ask the slice for its other workers.
    # At shutdown, systemd follows SIGTERM with SIGHUP at once.
    # shellcheck disable=SC2016
    XFLAX_COORDINATOR=auto PYTHONUNBUFFERED=1 setsid bash -c '
      trap : TERM
      trap "" HUP
      (echo "$BASHPID" >"$0/pid" && exec "$@" 9>&-)
      echo $? >"$0/status"' "$job" "$home/venv/bin/python" -m xflax.launch "$@" >>"$job/log" 2>&1 </dev/null &
  fi
  echo "$token" >"$job/token"
  exec 9>&-
  flock "$job/lock" true >/dev/null 2>&1 &
  tail --lines="$lines" --follow --sleep-interval=0.2 --pid=$! "$job/log"
  # With no status, the run was killed along with its watcher.
  exit "$(cat "$job/status" 2>/dev/null || echo 137)"
}

stop() {
  if ! flock -n 9; then
    kill -TERM "$(cat "$job/pid")" 2>/dev/null || true
    flock 9
  fi
}

case ${1:-} in
  install | run | stop) "$@" ;;
  *) refuse "Usage: worker.sh install | run TOKEN ARGUMENTS... | stop" ;;
esac
