#!/usr/bin/env bash
# VNN-COMP's interface: prepare_instance.sh v1 CATEGORY MODEL QUERY
set -euo pipefail
[[ $# == 4 && $1 == v1 ]] || { echo "usage: $0 v1 CATEGORY MODEL QUERY" >&2; exit 1; }

python=${VERIFIER_PYTHON:-$(dirname "$0")/../.venv/bin/python}
"$python" -c "from verifier.compiling import compile_prover; compile_prover()"
