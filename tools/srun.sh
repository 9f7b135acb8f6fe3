#!/usr/bin/env bash
# srun.sh TOOL PARTITION JOB_NAME ARGUMENTS: one Slurm task for each GPU.
tasks=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((tasks < 8 ? tasks : 8))}
read -ra extra <<<"${SRUN_ARGS:-}"
export MASTER_PORT=${MASTER_PORT:-${PORT:-29500}} PYTHONUNBUFFERED=1
# Without --disable-status, srun keeps the first Ctrl-C to itself.
exec srun --partition="$2" --job-name="$3" \
    --kill-on-bad-exit=1 --disable-status \
    --ntasks="$tasks" --ntasks-per-node="$per_node" --gres="gpu:$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" "${extra[@]}" \
    python3 "$(dirname "$0")/$1.py" "${@:4}" --launcher=slurm
