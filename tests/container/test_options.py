from pathlib import Path

import pytest

from envkit.container.options import editable_variable, parse_binds, parse_variables
from envkit.sandbox.runner import Bind
from envkit.sandbox.skeleton import make_skeleton
from envkit.support.errors import InputError
from tests.helpers import envkit


def test_binds_are_spelled_as_in_apptainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert parse_binds(["data,data:/in/:ro", f"{tmp_path}:/out:rw"]) == (
        Bind(tmp_path / "data", f"{tmp_path}/data", True),
        Bind(tmp_path / "data", "/in", False),
        Bind(tmp_path, "/out", True),
    )


def test_a_comma_separates_variables_only_where_it_can_mean_nothing_else():
    assert parse_variables(["A=1,B=2", "GPUS=0,1", "OPTS=a=1,b=2", "EMPTY="]) == {
        **{"A": "1", "B": "2"},
        **{"GPUS": "0,1", "OPTS": "a=1,b=2", "EMPTY": ""},
    }


def test_a_checkout_with_a_src_folder_is_imported_from_there(tmp_path):
    for file in ("bridge/src/space/pkg/__init__.py", "flat/flat/__init__.py", "flat/src/generate.py"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    found = editable_variable([tmp_path / "bridge", tmp_path / "flat"])
    assert found == {"ENVKIT_EDITABLE": f"{tmp_path}/bridge/src:{tmp_path}/flat"}


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("--bind", "/no/such/folder", "no such file or folder"),
        ("--bind", "/tmp:relative", "absolute path"),
        ("--bind", "/tmp:/x:readonly", "SOURCE[:TARGET[:ro]]"),
        ("--env", "NO NAME", "NAME=VALUE"),
        ("--editable", "/no/such/folder", "no such folder"),
        ("--runner", "podmen", "Did you mean 'podman'?"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_built(option, value, said):
    assert said in envkit("run", "no-such-stack", option, value, "--", "true", status=2).stderr


def test_an_absolute_link_in_the_image_never_leads_a_mount_point_to_the_host(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir()
    outside.mkdir()
    (root / "data").symlink_to(outside)
    (root / "loop").symlink_to("loop")
    mounts = make_skeleton(root, [Bind(Path("/usr"), "/data/new")], tmp_path / "skeleton")
    assert [bind.inside for bind in mounts] == [f"{outside}/new"]
    assert list(outside.iterdir()) == []
    with pytest.raises(InputError, match="loop"):
        make_skeleton(root, [Bind(Path("/usr"), "/loop/x")], tmp_path / "other")
