"""A Jupyter kernel spec, whose kernel runs in the stack's image and follows the stack's lock."""

import json
import shlex
from pathlib import Path

from envkit.export.request import ENVKIT_COMMAND, Export
from envkit.in_image.common import layout
from envkit.store.holds import hold
from envkit.support.errors import InputError
from envkit.support.files import write_text


def write_kernel(job: Export) -> list[Path]:
    if "ipykernel" not in job.locked.lock.python_versions(job.cpu):
        raise InputError(
            f"A kernel needs ipykernel, and {job.locked.name} does not have it.",
            remedy="Run `envkit add STACK ipykernel`. A shipped stack must be extended first.",
        )
    with job.image.opened():
        pass  # Built now, the kernel starts within Jupyter's time limit.
    spec = {
        "argv": ["/bin/sh", "-c", _script(job), "envkit-kernel", "{connection_file}"],
        "display_name": f"{job.locked.name} (envkit)",
        "language": "python",
        # A signal would have to pass through the container's runner. A message goes straight to the kernel.
        "interrupt_mode": "message",
        "metadata": {"debugger": True},
    }
    write_text(job.out, json.dumps(spec, indent=2) + "\n")
    hold(job.image.cache, job.builder.inputs(), job.out)
    return [job.out]


def _script(job: Export) -> str:
    """Jupyter's server may lack this shell's variables, and may keep the connection file anywhere."""
    cache, lock = (
        shlex.quote(str(it.resolve())) for it in (job.image.cache.config.cache_dir, job.image.reference)
    )
    environment = f"--environment={shlex.quote(name)} " if (name := job.locked.environment) else ""
    script = (
        f"ENVKIT_CACHE_DIR={cache} exec {ENVKIT_COMMAND} run {lock} --platform {job.cpu} {environment}"
        f'--bind "$(dirname "$1")" -- {layout.PYTHON} -m ipykernel_launcher -f "$1"'
    )
    # Jupyter would fill in a {name} in a path. Each brace is inside single quotes, so '' adds nothing to it.
    return script.replace("{", "{''")
