#!/bin/bash
# One run on several machines. The arguments are the run's settings:
#
#   sbatch experiments/slurm.sbatch experiment=uno_byop data=tiny_imagenet ir=100 data.root=DIR
#
# With MODULE=byop_lightning.embed in the environment, they are those of that command.
#
# Submit it from an environment that has byop-lightning. Options on the command line, such as
# --nodes=4 or --partition=NAME, override those below.
#SBATCH --job-name=byop
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# This script runs on the first machine. Jobs that share one must not share a port.
first=$(hostname)
port=$((20000 + SLURM_JOB_ID % 10000))

# A requeued job keeps its id, and so resumes from its last checkpoint.
if [ -z "${MODULE:-}" ]; then
    set -- hydra.run.dir="runs/$SLURM_JOB_ID" "$@"
fi
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend=c10d --rdzv-endpoint="${MASTER_ADDR:-$first}:$port" --rdzv-id="$SLURM_JOB_ID" \
    -m "${MODULE:-byop_lightning}" "$@"
