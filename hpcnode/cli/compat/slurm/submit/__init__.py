"""sbatch, srun and salloc: from Slurm's options to a job or a step."""
