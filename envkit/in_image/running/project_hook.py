"""Finds the modules that a project's checkout lacks. Each project gets a copy, with a call of `start`."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class _BuiltModules:
    """What the build compiled or generated. It wins over a copy that another tool left in the checkout."""

    def __init__(self, files: "dict[str, str]") -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self._files:
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, self._files[name])


def start(built: "dict[str, str]") -> None:
    """`built` has each module's path under site-packages."""
    site = __file__.rpartition("/")[0]
    sys.meta_path.insert(0, _BuiltModules({name: f"{site}/{path}" for name, path in built.items()}))
