"""The address of the public Python index."""

import functools
import os
import re
import sys

import uv

from envkit.support import process
from envkit.support.errors import FetchError


@functools.cache
def default_index() -> str:
    """The public index, as uv knows it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-config", "--no-cache"]
    output = process.capture([*command, "--offline", "--python", sys.executable], env=env)
    if found := re.search(r"^--index-url (\S+)", output.stdout, re.MULTILINE):
        return found[1]
    raise FetchError(f"uv did not name its default index: {output.stderr}")
