"""A container's description as a shell script and its files, for hosts that have no envkit."""

import functools
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from envkit.container.description import PATH_VARIABLES, Container
from envkit.container.folders import hides_the_image
from envkit.in_image.common import layout
from envkit.in_image.running import task
from envkit.in_image.running.context import Start
from envkit.model.lock_file import toml_value
from envkit.sandbox.engines import mount_option
from envkit.sandbox.runner import Bind
from envkit.sandbox.skeleton import parents_first
from envkit.support import shipped

FOR_THE_RUNTIME = ("APPTAINER", "SINGULARITY", "ENROOT_", "NVIDIA_", "MELLANOX_")
"""The runtime and its hooks read the variables that start like this, so they are not hidden from it."""
_MAIN = "import sys\n\nfrom inside.running.task import main\n\nsys.exit(main())\n"


def task_code() -> dict[str, str]:
    """The program that the image's Python runs. It is mounted, so that it works in an image of any age."""
    modules = shipped.inside_modules("common", "running")
    return {"__main__.py": _MAIN} | {f"inside/{name}": path.read_text() for name, path in modules.items()}


def start_settings(container: Container) -> Start:
    return Start(
        image_id=container.image_env["ENVKIT_IMAGE_ID"],
        image_env=dict(container.image_env),
        env=dict(container.env),
        passed=list(container.passed),
    )


def task_json(settings: Start) -> str:
    return json.dumps(settings, indent=1) + "\n"


def script_values(
    container: Container, runtime: str, code: Path, settings: Path, more: Sequence[Bind] = ()
) -> dict[str, Any]:
    """What the templates need. The folder `code` holds `task_code`, and the file `settings` `task_json`."""
    binds = parents_first([*more, *container.binds_for(runtime)])
    return {
        "container": container,
        "runtime": runtime,
        "binds": [*binds, Bind(code, f"{layout.TASK}/code"), Bind(settings, f"{layout.TASK}/task.json")],
        "bound": [bind.inside for bind in binds if not hides_the_image(Path(bind.inside))],
        "path_variables": PATH_VARIABLES,
        "more_folders": (),
        "handed_in": dict.fromkeys((*task.SEARCH_PATHS, *task.RESTORED, *container.passed)),
        "from_the_host": task.FROM_THE_HOST,
        "for_the_runtime": (*task.SEARCH_PATHS, *(f"{start}*" for start in FOR_THE_RUNTIME)),
        "start": (layout.PYTHON, "-I", "-S", "-B", f"{layout.TASK}/code"),
        "runtime_options": (),
        "on_node": (),
    }


def render(name: str, values: Mapping[str, Any]) -> str:
    return _templates().get_template(name).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped.TEMPLATES / "jobs"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # Bash has `${#name}`, so comments get other marks.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    templates.filters.update(
        quote=quote,
        words=lambda words: " ".join(map(quote, words)),
        mount_option=mount_option,
        # The Container Engine expands `${NAME}` in its file, unless the dollar sign is doubled.
        toml=lambda value: toml_value(str(value).replace("${", "$${")),
    )
    return templates


def quote(value: object) -> str:
    """Always one line: sbatch refuses a script with a carriage return, and reads directives line by line."""
    text = str(value)
    if text.isprintable():
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 31 < b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in data) + "'"
