import re

import pytest

from tests.helpers.registry import running_registry


@pytest.fixture(scope="package")
def server():
    with running_registry() as running:
        yield running


@pytest.fixture
def registry(server, monkeypatch):
    """The registry, logged in, and with no pauses between attempts."""
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("envkit.in_image.common.retry.PAUSES", (0, 0, 0))
    return server


@pytest.fixture
def name(request):
    """A repository that no other test uses."""
    return "tests/" + "-".join(re.findall("[a-z0-9]+", request.node.name.lower()))
