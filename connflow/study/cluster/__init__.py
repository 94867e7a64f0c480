"""SLURM and Grid Engine: the plugins, and the chain of jobs that ``connflow submit`` leaves in the queue."""
