"""How much of a CUDA toolkit's code a driver runs. The check runner holds a copy of this file."""


def driver_fit(driver_cuda: str, toolkit: str) -> str:
    """`all`, `no PTX` or `none`. `driver_cuda` is the CUDA version that nvidia-smi shows."""
    has, wanted = (tuple(map(int, version.split("."))) for version in (driver_cuda, toolkit))
    if has >= wanted:
        return "all"
    return "no PTX" if has[0] == wanted[0] else "none"
