"""Starts `inside.rendered` in a Python that reads no variables, so that the host's cannot reach it."""

import runpy
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent))
runpy.run_module("inside.rendered", run_name="__main__")
