#!/bin/bash
#SBATCH --job-name=pi
#SBATCH --array=0-3%2
#SBATCH --time=5
#SBATCH --mem=256M
#SBATCH --output=logs/%x-%A_%a.out

echo "task $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT on $SLURMD_NODENAME"
srun python3 pi.py 200000
