import io
import tarfile

import pytest
import zstandard

from envkit.in_image.common import layout
from envkit.in_image.root import bytecode
from envkit.in_image.root.archives import ArchiveError, unpack_source
from envkit.in_image.root.unpack import Placement, unpack
from tests.helpers.index import wheel


@pytest.mark.parametrize(
    "entries",
    [
        [("../outside", "")],
        [("/outside", "")],
        [("link", ".."), ("link/outside", "")],
        [("a/" * 200 + "deep", "")],
    ],
)
def test_no_entry_is_written_outside_its_folder(tmp_path, entries):
    with tarfile.open(tmp_path / "source.tar", "w") as archive:
        for name, target in entries:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE if target else tarfile.REGTYPE, target
            archive.addfile(member, io.BytesIO())
    with pytest.raises(ArchiveError):
        unpack_source(tmp_path / "source.tar", tmp_path / "source")
    assert not (tmp_path / "outside").exists()


def test_a_wheels_scripts_data_and_entry_points_are_installed_and_recorded(tmp_path):
    files = {
        "tool.py": "",
        "tool-1.data/scripts/old": "#!python\nprint(1)\n",
        "tool-1.data/data/share/x": "x",
        "tool-1.dist-info/entry_points.txt": "[console_scripts]\nTool = tool:App.main [extra]\n",
    }
    (tmp_path / "wheel").write_bytes(wheel("tool", "1", files=files)[1])
    unpack(Placement("wheel", layout.site_packages("3.12")), tmp_path / "wheel", tmp_path)
    venv, site = tmp_path / "opt/venv", tmp_path / layout.site_packages("3.12")[1:]
    assert (venv / "bin/old").read_text() == "#!/opt/venv/bin/python\nprint(1)\n"
    assert "sys.exit(App.main())" in (venv / "bin/Tool").read_text()
    recorded = {
        (site / line.split(",")[0]).resolve()
        for line in (site / "tool-1.dist-info/RECORD").read_text().split()
    }
    assert recorded | {site / "tool-1.dist-info/RECORD"} == {
        path for path in venv.rglob("*") if path.is_file()
    }


def test_bytecode_records_the_time_that_files_are_given():
    assert bytecode.EPOCH == layout.EPOCH


def test_a_pattern_leaves_files_out_of_a_wheel_and_of_its_record(tmp_path):
    (tmp_path / "wheel").write_bytes(wheel("tool", "1", files={"tool/arm/cbc": "", "tool/x86/cbc": ""})[1])
    unpack(Placement("wheel", layout.site_packages("3.12"), "(?!tool/x86/).*"), tmp_path / "wheel", tmp_path)
    assert [path.parent.name for path in tmp_path.rglob("cbc")] == ["arm"]
    assert "x86" not in next(tmp_path.rglob("RECORD")).read_text()


def write_deb(path, files, links=None, compression=""):
    def tar(files, links):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(f"./{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
            for name, target in links.items():
                member = tarfile.TarInfo(f"./{name}")
                member.type, member.linkname = tarfile.SYMTYPE, target
                archive.addfile(member)
        return zstandard.compress(data.getvalue()) if compression else data.getvalue()

    members = {"control": tar({"control": "Package: tool\n"}, {}), "data": tar(files, links or {})}
    with path.open("wb") as out:
        out.write(b"!<arch>\n")
        for name, data in members.items():
            out.write(f"{f'{name}.tar{compression}':48}{len(data):<10}`\n".encode())
            out.write(data + b"\n" * (len(data) % 2))
    return path


def test_a_package_that_was_compressed_with_zstd_unpacks(tmp_path):
    unpack(Placement("deb"), write_deb(tmp_path / "deb", {"bin/tool": "x"}, compression=".zst"), tmp_path)
    assert (tmp_path / "usr/bin/tool").read_text() == "x"


def test_the_links_into_usr_that_debian_13_ships_replace_no_folder(tmp_path):
    links = {"bin": "usr/bin", "lib64": "usr/lib64", "usr/bin/other": "tool"}
    unpack(Placement("deb"), write_deb(tmp_path / "deb", {"usr/bin/tool": "x"}, links), tmp_path)
    assert (tmp_path / "usr/bin/other").read_text() == "x"
    assert not (tmp_path / "usr/lib64").is_symlink()
