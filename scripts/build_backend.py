"""Hatchling, behind a message for an old Python. Python 3.6 must be able to read this file."""

import os
import sys

_TOO_OLD = """
envkit needs Python 3.11 or newer, and {} is Python {}.{}.
Use a newer Python (on a cluster, see `module avail python`), or install with uv, which brings its own:

    uv tool install git+https://example.org/envkit.git

To get uv, see https://docs.astral.sh/uv/getting-started/installation/
"""
# uv builds with any Python to learn `requires-python`, and then picks a newer one by itself.
_IS_PIP = "PIP_BUILD_TRACKER" in os.environ or "PIP_REQ_TRACKER" in os.environ

if sys.version_info < (3, 11) and (_IS_PIP or __name__ == "__main__"):
    sys.exit(_TOO_OLD.format(sys.executable, *sys.version_info))
if __name__ != "__main__":
    from hatchling.build import *  # noqa: F403
