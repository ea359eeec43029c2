"""Slurm's variables that must not pass from one job or step to the next."""

import re
from collections.abc import Iterable

SIZES_TASKS = re.compile(r"SLURM_(CPU_BIND|GPU_BIND|GPUS_PER_TASK|TRES_PER_TASK|TRES_BIND|NTASKS|NPROCS).*")
"""They describe the tasks of an allocation or a step, and would size those of another step."""
_NOT_OF_A_JOB = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|CLUSTERS|TIME_FORMAT|EXIT_ERROR|DEBUG_FLAGS)")
_OF_A_JOB = re.compile(
    r"(SLURM|SLURMD|SRUN_CPUS|PMI|PMIX(?!_MCA))_\w+|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def of_this_job(names: Iterable[str]) -> list[str]:
    """sbatch would hand these to the new job, whose steps would take their sizes from them."""
    return [name for name in names if _OF_A_JOB.fullmatch(name) and not _NOT_OF_A_JOB.fullmatch(name)]
