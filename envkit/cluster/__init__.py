"""Jobs for Slurm and PBS. The scheduler does the scheduling."""

from envkit.cluster.build import build_on_slurm

__all__ = ["build_on_slurm"]
