import pytest

from tests.helpers.engines import ENGINES, OLD_RUNTIMES, old_runtime
from tests.helpers.hello import hello_image
from tests.helpers.opening import open_image


@pytest.fixture(
    scope="package", params=[*ENGINES, *(pytest.param(name, marks=pytest.mark.slow) for name in OLD_RUNTIMES)]
)
def engine(request):
    """The variables that make envkit use one real engine."""
    name = request.param
    with ENGINES[name]() if name in ENGINES else old_runtime(name) as env:
        yield env | {"ENVKIT_RUNNER": name if name in ENGINES else "apptainer"}


@pytest.fixture(scope="package")
def root(warm_cache):
    return open_image("hello-cuda", warm_cache).root


@pytest.fixture
def image(engine, root):
    """Each engine gets the form that is its own."""
    format = {"apptainer": "sif", "docker": "oci"}.get(engine["ENVKIT_RUNNER"])
    return hello_image(format) if format else root
