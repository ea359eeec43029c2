"""The GPUs that a task has, learnt without starting CUDA."""

import os
import subprocess
from collections.abc import Mapping


def gpu_models(env: Mapping[str, str]) -> list[str]:
    """The name and compute capability of each."""
    if not os.path.exists("/dev/nvidiactl"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    asked = subprocess.run(
        query, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    if "No devices were found" in asked.stdout:
        return []
    asked.check_returncode()
    return asked.stdout.splitlines()
