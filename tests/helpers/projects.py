"""Projects for tests."""

from envkit.model.lock_file import toml_value
from tests.helpers.stacks import DEFAULTS, write_files

SETUPTOOLS = '[build-system]\nrequires = ["setuptools>=77"]\nbuild-backend = "setuptools.build_meta"\n'
TABLE = "[tool.envkit]\n" + "".join(f"{key} = {toml_value(value)}\n" for key, value in DEFAULTS.items())


def pyproject(name="lab", dependencies=(), more="", build=SETUPTOOLS):
    listed = toml_value(dependencies)
    return f'{build}[project]\nname = "{name}"\nversion = "0.1"\ndependencies = {listed}\n{more}\n'


def write_project(folder, dependencies=(), more="", table="", build=SETUPTOOLS):
    """`more` follows the keys of [project], and `table` those of [tool.envkit]."""
    write_files(folder, {"pyproject.toml": pyproject("lab", dependencies, more, build) + TABLE + table})
    return folder / "pyproject.toml"


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
