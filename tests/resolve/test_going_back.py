"""Pins that are not the newest: which are refused, which move, and what is said of the rest."""

import logging

import pytest

from envkit.model.platforms import host_cpu
from envkit.support.errors import InputError
from tests.helpers.index import sdist, wheel

CPU = host_cpu()


@pytest.fixture(autouse=True)
def _notes(caplog):
    caplog.set_level(logging.INFO)


@pytest.fixture
def dodger(index):
    """Only lib's release of 2019 accepts dep 1."""
    index.add(wheel("lib", "0.1"), date="2019-01-01")
    index.add(*(wheel("lib", f"{n}.0", ["dep>=2"]) for n in (1, 2, 3)), date="2026-01-01")
    index.add(wheel("dep", "1.0"), wheel("dep", "2.0"), wheel("app", "1", ["lib"]), date="2026-01-01")


@pytest.mark.parametrize("requirement", ["lib", "lib>=0.1", "app"])
def test_going_years_back_to_dodge_a_conflict_is_refused_with_the_conflict(dodger, resolve, requirement):
    with pytest.raises(InputError, match=r"(?s)lib would go back to 0\.1 of 2019-01-01.*dep>=2") as caught:
        resolve(dependencies=[requirement, "dep<2"])
    assert "lib==0.1" in caught.value.remedy


def test_an_old_release_that_is_asked_for_or_locked_stays(dodger, index, resolve):
    old = resolve(dependencies=["app", "dep<2"], constraint_dependencies=["lib==0.1"])
    assert resolve(old, dependencies=["app", "dep<2"]).python_versions(CPU)["lib"] == "0.1"
    assert resolve(dependencies=["lib<1", "dep<2"]).python_versions(CPU)["lib"] == "0.1"
    index.add(wheel("parser", "1", ["lib<1"]), date="2026-01-01")
    assert resolve(dependencies=["parser"]).python_versions(CPU)["lib"] == "0.1"


def test_a_package_goes_back_with_an_old_one_that_the_user_pins(dodger, index, resolve):
    index.add(wheel("dep", "0.5"), date="2019-06-01")
    assert resolve(dependencies=["lib", "dep==0.5"]).python_versions(CPU)["lib"] == "0.1"


def test_a_package_is_no_excuse_for_the_one_that_makes_it_old(index, resolve):
    index.add(wheel("client", "0.1", ["core==0.1"]), wheel("core", "0.1"), date="2019-01-01")
    for n in (1, 2, 3):
        index.add(wheel("client", n, [f"core=={n}"]), wheel("core", n, ["http<2"]), date="2026-01-01")
    index.add(wheel("http", "1"), wheel("http", "2"), date="2026-01-01")
    with pytest.raises(InputError, match="client would go back"):
        resolve(dependencies=["client", "http>=2"])


def test_another_pin_moves_where_that_spares_a_package_from_going_back(dodger, resolve):
    old = resolve(dependencies=["dep<2"])
    assert resolve(old, dependencies=["dep", "lib"]).python_versions(CPU) == {"dep": "2.0", "lib": "3.0"}


@pytest.mark.parametrize(
    ("newest", "others", "reason"),
    [
        (wheel("lib", "2", ["dep>=2"]), ["dep<2"], "2 requires dep>=2, and the stack has 1"),
        (
            sdist("lib", "2", {"setup.py": "setup(install_requires=['dep>=2'])"}),
            ["dep<2"],
            "2 requires dep>=2",
        ),
        (wheel("lib", "2", ["dep>=3"]), ["dep"], "2 requires dep>=3, which its index lacks"),
        (wheel("lib", "2"), ["app"], "app 1 requires lib<2"),
        (wheel("lib", "2", tag="py3-none-win_amd64"), [], f"2 has no file for {CPU}"),
        (wheel("lib", "2", ["absent"]), [], "to see the conflict, require lib==2"),
    ],
)
def test_a_direct_dependency_that_is_held_back_is_named(index, resolve, caplog, newest, others, reason):
    index.add(wheel("lib", "1"), newest, wheel("dep", "1"), wheel("dep", "2"), wheel("app", "1", ["lib<2"]))
    resolve(dependencies=["lib", *others])
    assert f"lib 1 in place of 2: {reason}" in caplog.text
    assert "dep 1 in place" not in caplog.text


def test_an_upgrade_says_what_blocks_it(index, resolve, caplog):
    index.add(wheel("lib", "1"), wheel("lib", "2"), wheel("dep", "1"), wheel("app", "1", ["dep"]))
    index.add(wheel("dep", "2"), date="2026-08-01")
    old = resolve(dependencies=["app", "lib==1"])
    assert "in place of" not in caplog.text
    resolve(old, ["lib", "dep"], dependencies=["app", "lib==1"])
    assert "lib 1 in place of 2: the definition requires lib==1." in caplog.text
    assert "dep 1 in place of 2: 2 is later than `exclude-newer`." in caplog.text


def test_a_misspelt_extra_is_pointed_out(index, resolve, caplog):
    index.add(wheel("lib", "1"))
    resolve(dependencies=["lib[fsat]"])
    assert "lib 1 has no extra 'fsat'" in caplog.text
