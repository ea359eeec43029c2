"""Decides whether a host gets the image's copy of NVIDIA's forward-compatibility libraries.

An image that has them also has this file, and runs it whenever its Python starts. So it imports little.
"""

import os

PREFIX = "/usr/local/compat"
"""Not /usr/local/cuda/compat, which NVIDIA's container hooks also load on hosts that it does not support."""
LIBRARIES = f"{PREFIX}/cuda-compat"
DRIVERS = "ENVKIT_COMPAT_DRIVERS"
"""The image's variable that lists the driver branches which need the libraries and can use them."""
SCRIPT = "/opt/envkit/inside/compat.py"
FOR_A_SHELL = f'export LD_LIBRARY_PATH="$(/opt/venv/bin/python -I -S {SCRIPT})"'


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def kernel_module(top: str = "") -> str:
    """The version of NVIDIA's kernel module, such as `565.57.01`. `top` holds /proc and /sys."""
    text = _text(f"{top}/proc/driver/nvidia/version") or _text(f"{top}/sys/module/nvidia/version")
    return next((word for word in text.split() if word[3:4] == "." and word.replace(".", "").isdigit()), "")


def gpu_names(top: str = "") -> list[str]:
    folder = f"{top}/proc/driver/nvidia/gpus"
    slots = sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []
    lines = (line for slot in slots for line in _text(f"{folder}/{slot}/information").splitlines())
    return [line.removeprefix("Model:").strip() for line in lines if line.startswith("Model:")]


def serves(branches: str, module: str, gpus: list[str]) -> bool:
    """On a consumer's GPU the libraries refuse to start, where the host's own might have worked."""
    is_consumers = any(brand in name.upper() for name in gpus for brand in ("GEFORCE", "TITAN"))
    return module.partition(".")[0] in branches.split() and not is_consumers


def search_path(path: str, branches: str) -> str:
    """A value of LD_LIBRARY_PATH, with the libraries first if this host needs them."""
    if not branches or not serves(branches, kernel_module(), gpu_names()):
        return path
    return ":".join([LIBRARIES, *(folder for folder in path.split(":") if folder not in ("", LIBRARIES))])


def load() -> None:
    """For a Python that nothing has prepared, as under Docker. Its loader has already read the path."""
    path = os.environ.get("LD_LIBRARY_PATH", "")
    if (wanted := search_path(path, os.environ.get(DRIVERS, ""))) != path:
        import ctypes

        os.environ["LD_LIBRARY_PATH"] = wanted
        # libcuda opens its compilers by name, and would find the host's.
        for name in sorted(os.listdir(LIBRARIES)):
            if name.startswith(("libcuda.", "libnvidia-")) and name.partition(".so.")[2].isdigit():
                ctypes.CDLL(f"{LIBRARIES}/{name}")


if __name__ == "__main__":
    print(search_path(os.environ.get("LD_LIBRARY_PATH", ""), os.environ.get(DRIVERS, "")))
