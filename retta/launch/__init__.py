"""Where jobs run: in this process, side by side on this machine, or on Slurm."""
