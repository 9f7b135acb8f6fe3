#!/usr/bin/env bash
# Train on N processes of this node: over NCCL on GPUs, or gloo on CPUs.
# For several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
if (($# < 2)); then
    echo "usage: $0 CONFIG N [flags of train.py]" >&2
    exit 2
fi
exec python3 "$(dirname "$0")/train.py" "$1" --nproc "$2" "${@:3}"
