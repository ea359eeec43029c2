import pytest

from tests.helpers.index import running_index, wheel
from tests.helpers.stacks import configured


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """It stands in for the public index. Its setuptools is enough to lock a project, and not to build one."""
    with running_index() as running:
        running.add(wheel("setuptools", "80.0"), wheel("wheel", "0.45"), wheel("packaging", "25.0"))
        config = configured(tmp_path_factory.mktemp("config"), mirrors={"pypi": running.url})
        monkeypatch.setenv("ENVKIT_CONFIG", str(config["ENVKIT_CONFIG"]))
        yield running
