# shellcheck shell=bash
# Sourced by the other scripts: enters the checkout's .venv, creating it and installing "$1" if needed.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "xflax needs Python 3.11 or newer. Name one, as in: PYTHON=python3.12 bash $0" >&2
  exit 2
fi
[ -x .venv/bin/pip ] || "$python" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE # Modules are compiled at their first import, not when they are installed.
wanted=$(cat pyproject.toml requirements*.txt | cksum)
if [ "$(cat ".venv/$1.installed" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing $1 into .venv; this takes a few minutes, once." >&2
  # seqeval has no wheel, and an old pip's own way of building it fails beside a new setuptools or wheel.
  python -m pip install --quiet --no-compile --use-pep517 --requirement "$1"
  python -m pip install --quiet --no-deps --editable .
  echo "$wanted" >".venv/$1.installed"
fi
