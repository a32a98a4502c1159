#!/usr/bin/env bash
# Installs xflax and its test tools into .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/environment.sh" requirements-test.txt
# Each process takes a stretch of neighbouring tests, which share fixtures, and at its end a part of the other's.
python -m pytest --numprocesses=2 --dist=worksteal "$@"
