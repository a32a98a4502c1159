#!/usr/bin/env bash
# Installs xflax and its test tools into .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$0")/environment.sh" requirements-test.txt
# By default the files with the fewest tests would go last, and here those are the slowest.
python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder "$@"
