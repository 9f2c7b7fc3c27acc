#!/bin/bash
# The commands of README.md. Options are passed on to each, as in: study.sh --smoke --no-save
set -euo pipefail
cd "$(dirname "$0")"
matrices=(-b from=4MiB:float32 -b to=4MiB:float32 --parameter n=1024 --state warm "$@")

set -x
membench kernel naive.c --explain "${matrices[@]}"
membench kernel blocked.c --explain "${matrices[@]}"
membench kernel tiled.c --explain "${matrices[@]}"
membench kernel naive.c blocked.c tiled.c --threshold 5% "${matrices[@]}"
