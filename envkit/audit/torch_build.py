"""What a torch says about its own build, in `torch/version.py`."""

import re
from typing import NamedTuple

VERSION_FILE = "torch/version.py"


class TorchBuild(NamedTuple):
    cuda: str
    """Empty for a build without CUDA."""


def read_torch_build(text: str) -> TorchBuild | None:
    found = re.search(r"""^cuda\b[^=\n]*=\s*(?:None|['"](\d+\.\d+)[.\d]*['"])""", text, re.MULTILINE)
    return TorchBuild(found[1] or "") if found else None
