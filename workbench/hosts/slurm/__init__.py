"""A partition that Slurm runs. To the rest of Workbench it is one more link."""
