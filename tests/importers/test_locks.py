import pytest

from envkit.model.config import Config
from envkit.support.errors import InputError
from envkit.support.public_index import default_index

MIRROR = "https://mirror.example/simple"
CONFIG = Config(mirrors={"pypi": MIRROR})
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def package(name, version, more="", source=f'registry = "{MIRROR}"'):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = {{ {source} }}\n{more}\n'


UV_LOCK = "".join(
    [
        """version = 1
        requires-python = ">=3.11"
        [manifest]
        overrides = [
            { name = "torch", marker = "sys_platform == 'never'" },
            { name = "triton", marker = "sys_platform == 'never'" },
            { name = "numpy", specifier = ">=2" },
        ]
        """,
        package(
            "trainer",
            "0.1",
            """dependencies = [
                { name = "data", extra = ["s3"] }, { name = "kernels" },
                { name = "torch", marker = "sys_platform == 'never'" },
            ]
            [package.optional-dependencies]
            plots = [{ name = "plots" }]
            [package.dev-dependencies]
            dev = [{ name = "pytest" }]
            """,
            'editable = "."',
        ),
        package(
            "data",
            "1.0",
            """dependencies = [
                { name = "colorama", marker = "sys_platform == 'win32'" },
                { name = "numpy", version = "2.2.0", marker = "python_full_version < '3.12'" },
                { name = "numpy", version = "2.3.0", marker = "python_full_version >= '3.12'" },
                { name = "simd", marker = "platform_machine == 'x86_64'" },
                { name = "triton", marker = "sys_platform == 'never'" },
            ]
            [package.optional-dependencies]
            s3 = [{ name = "private" }]
            """,
        ),
        package(
            "kernels", "2.0", source=f'git = "https://git.example/k.git?subdirectory=py&tag=v2#{COMMIT}"'
        ),
        package("private", "3.0", source='registry = "https://pkgs.corp.example/simple"'),
        package("numpy", "2.2.0"),
        package("numpy", "2.3.0"),
        package("torch", "2.10.0"),
        package("triton", "3.7.0"),
        *(package(name, "1.0") for name in ("colorama", "plots", "pytest", "simd")),
    ]
)


def test_a_uv_lock_keeps_the_versions_that_uv_would_install(imported):
    result = imported({"uv.lock": UV_LOCK}, config=CONFIG)
    assert result.dependencies == ("data[s3]==1.0", "kernels", "torch==2.10.0")
    assert result.constraint_dependencies == ("numpy==2.3.0", "private==3.0", "simd==1.0")
    assert (result.override_dependencies, result.cuda) == (("numpy>=2",), None)
    assert result.sources["kernels"].plain() == {
        "git": "https://git.example/k.git",
        "rev": COMMIT,
        "subdirectory": "py",
    }
    assert [(index.url, index.explicit) for index in result.index] == [
        ("https://pkgs.corp.example/simple", True)
    ]


def test_a_uv_lock_is_followed_for_the_chosen_python_cpus_extras_and_groups(imported):
    options = {"python": "3.11", "platforms": ["x86_64", "aarch64"], "all_extras": True, "groups": ["dev"]}
    result = imported({"uv.lock": UV_LOCK}, config=CONFIG, **options)
    assert result.constraint_dependencies == (
        "numpy==2.2.0",
        "private==3.0",
        'simd==1.0; platform_machine == "x86_64"',
    )
    assert {"plots==1.0", "pytest==1.0"} < set(result.dependencies)


def test_the_public_index_is_no_index_of_the_definition(imported):
    result = imported({"uv.lock": UV_LOCK.replace(MIRROR, default_index())})
    assert [index.name for index in result.index] == ["corp"]


def test_a_masked_torch_that_uv_left_out_of_the_graph_is_restored(imported):
    declared = """metadata.requires-dist = [{ name = "torch", marker = "sys_platform == 'never'" }]"""
    result = imported({"uv.lock": "version = 1\n" + package("p", "0", declared, 'virtual = "."')})
    assert result.dependencies == ("torch",)


def test_conflicting_extras_choose_their_side_of_a_uv_lock(imported):
    edges = """dependencies = [
        { name = "n", version = "1", marker = "extra == 'extra-1-p-old'" },
        { name = "n", version = "2", marker = "extra == 'extra-1-p-new' or extra != 'extra-1-p-old'" },
    ]
    optional-dependencies = { old = [], new = [] }"""
    files = {
        "uv.lock": "version = 1\n"
        + package("p", "0", edges, 'virtual = "."')
        + package("n", 1)
        + package("n", 2)
    }
    assert imported(files, config=CONFIG, extras=["old"]).dependencies == ("n==1",)
    assert imported(files, config=CONFIG).dependencies == ("n==2",)


PYLOCK = f"""
lock-version = "1.0"
requires-python = ">=3.10"
extras = ["plots"]

[[packages]]
name = "numpy"
version = "2.3.0"
wheels = [{{ url = "https://cdn.example/ab/cd/{"e" * 60}/numpy-2.3.0-cp311-cp311-linux_aarch64.whl" }}]

[[packages]]
name = "six"
version = "1.17.0"
index = "{MIRROR}/"

[[packages]]
name = "torch"
version = "2.9.0+cu129"
[[packages.wheels]]
url = "https://download-r2.pytorch.org/whl/cu129/torch-2.9.0%2Bcu129-cp311-cp311-linux_aarch64.whl"

[[packages]]
name = "private"
version = "1.0"
wheels = [{{ url = "https://corp.example/private-1.0-py3-none-any.whl" }}]

[[packages]]
name = "kernels"
vcs = {{ type = "git", url = "https://ada:s3cret@git.example/k", commit-id = "{COMMIT}" }}

[[packages]]
name = "plots"
version = "1.0"
marker = "'plots' in extras"

[[packages]]
name = "colorama"
version = "0.4.6"
marker = "sys_platform == 'win32'"
"""


def test_a_pylock_keeps_versions_origins_python_and_cpu(imported):
    result = imported({"pylock.toml": PYLOCK}, config=CONFIG, platforms=())
    assert (result.python, result.cuda, result.platforms) == ("3.11", "12.9", ("aarch64",))
    assert result.dependencies == ("kernels", "numpy==2.3.0", "private", "six==1.17.0", "torch==2.9.0+cu129")
    assert {name: source.plain() for name, source in result.sources.items()} == {
        "kernels": {"git": "https://git.example/k", "rev": COMMIT},
        "private": {"url": "https://corp.example/private-1.0-py3-none-any.whl"},
        "torch": {"index": "pytorch-cu129"},
    }
    assert "s3cret" not in result.text


def test_a_pylocks_extra_is_included_on_request(imported):
    assert "plots==1.0" in imported({"pylock.toml": PYLOCK}, extras=["plots"]).dependencies


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("uv.lock", UV_LOCK.replace("version = 1\n", "version = 2\n"), "not 2"),
        ("uv.lock", UV_LOCK.replace('name = "simd"\n', 'name = "other"\n'), "simd is needed"),
        ("pylock.toml", 'lock-version = "2.0"', "lock-version"),
        ("poetry.lock", '[[package]]\nname = "a"', "no project or lock"),
    ],
    ids=["newer", "incomplete", "newer-pylock", "poetry"],
)
def test_a_lock_that_cannot_be_read_is_refused(imported, name, text, message):
    with pytest.raises(InputError, match=message):
        imported({name: text})
