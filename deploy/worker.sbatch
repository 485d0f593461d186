#!/bin/bash
# One ftml worker for each task: sbatch [OPTIONS] deploy/worker.sbatch SETTINGS_FILE [IDLE_SECONDS]
#SBATCH --job-name=ftml-worker
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@30
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# Passwords come from a private file, since Slurm stores a job's environment.
set -a
source "${1:?give the file that sets FTML_DATABASE_URL, FTML_BROKER_URL and FTML_STORE_URL}"
set +a

export FTML_THREADS=$SLURM_CPUS_PER_TASK
# Slurm signals the tasks of a step, so the workers hear of pre-emption and of the time limit.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ftml worker --exit-when-idle "${2:-300}"
