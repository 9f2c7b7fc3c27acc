#!/bin/bash
# The commands of README.md. Options are passed on to each, as in: study.sh --smoke --no-save
set -euo pipefail
cd "$(dirname "$0")"
matrices=(-b from=4MiB:float32 -b to=4MiB:float32 --parameter n=1024 --state flushed --bytes 1x "$@")

set -x
membench kernel naive.c --roofline "${matrices[@]}"
membench kernel blocked.c -D BLOCK=4..128 "${matrices[@]}"
membench kernel naive.c blocked.c --threshold 5% "${matrices[@]}"
membench kernel blocked.c --roofline "${matrices[@]}"
