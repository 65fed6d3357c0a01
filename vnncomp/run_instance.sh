#!/usr/bin/env bash
# VNN-COMP's interface: run_instance.sh v1 CATEGORY MODEL QUERY RESULTS TIMEOUT
set -euo pipefail
[[ $# == 6 && $1 == v1 ]] || { echo "usage: $0 v1 CATEGORY MODEL QUERY RESULTS TIMEOUT" >&2; exit 1; }

python=${VERIFIER_PYTHON:-$(dirname "$0")/../.venv/bin/python}
model=$3 query=$4 results=$5 timeout=$6

# Only a query of version 2 declares a network.
network=$(gzip -cdf -- "$query" | sed -En 's/^[^;]*\(declare-network[[:space:]]+([[:alnum:]_]+).*/\1/p' | sed -n 1p) || true
if [[ $network ]]; then
    arguments=(verify "$query" --network "$network=$model")
else
    arguments=(vnnlib "$model" "$query")
fi
"$python" -m verifier "${arguments[@]}" --timeout "$timeout" | sed '1s/timed-out/timeout/' > "$results" || echo error > "$results"
