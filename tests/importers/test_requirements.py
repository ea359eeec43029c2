import pytest

from envkit.support.errors import InputError

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def test_includes_and_constraints_are_relative_to_their_file(imported):
    result = imported(
        {
            "requirements.txt": "-r sub/base.txt\n-c sub/limits.txt\nEinops==0.8.1  # why\n",
            "sub/base.txt": "--requirement=more.txt\nnumpy>=2 ; python_version >= '3.10'\n",
            "sub/more.txt": "rich[Jupyter]\n",
            "sub/limits.txt": "torch==2.8.0\n",
        }
    )
    assert result.dependencies == ("einops==0.8.1", 'numpy>=2; python_version >= "3.10"', "rich[jupyter]")
    assert result.constraint_dependencies == ("torch==2.8.0",)


def test_hashed_and_continued_lines_keep_their_versions(imported):
    result = imported(
        {"r.txt": "six==1.17.0 \\\n    --hash=sha256:aa \\\n    --hash=sha256:bb\n    # via x\n"}
    )
    assert result.dependencies == ("six==1.17.0",)
    assert "hashes" in result.notes


@pytest.mark.parametrize(
    "line",
    [
        f"kernels @ git+https://git.example/team/repo.git@{COMMIT}#subdirectory=py",
        f"git+https://git.example/team/repo.git@{COMMIT}#egg=kernels&subdirectory=py",
        f"-e git+https://git.example/team/repo.git@{COMMIT}#subdirectory=py&egg=Kernels",
    ],
)
def test_every_spelling_of_a_git_url_becomes_a_source(imported, line):
    result = imported({"r.txt": line})
    assert result.dependencies == ("kernels",)
    assert result.sources["kernels"].plain() == {
        "git": "https://git.example/team/repo.git",
        "rev": COMMIT,
        "subdirectory": "py",
    }


def test_a_local_folder_is_named_by_its_project_and_found_from_the_definition(imported):
    result = imported({"r.txt": "-e ./my ext[fast]", "my ext/pyproject.toml": '[project]\nname = "My_Ext"'})
    assert result.dependencies == ("my-ext[fast]",)
    assert result.sources["my-ext"].path == "../project/my ext"


def test_a_wheel_url_gives_its_name_python_and_cpu(imported):
    url = "https://example.org/kern-1.0%2Bcu12-cp311-cp311-linux_aarch64.whl"
    result = imported({"r.txt": url}, platforms=())
    assert (result.sources["kern"].url, result.python, result.platforms) == (url, "3.11", ("aarch64",))


def test_of_the_frozen_paths_of_another_machine_only_condas_come_from_the_index(imported):
    result = imported({"r.txt": "six @ file:///croot/six_1/work\nb @ file:///gone/b-2.1-py3-none-any.whl\n"})
    assert (result.dependencies, result.sources) == (("six",), {})
    assert "six: conda built it" in result.notes


def test_options_without_a_counterpart_are_listed(imported):
    lines = "--pre\n--no-binary x\n-f https://example.org/w/\nx --config-settings=a=b\n-r https://example.org/r.txt"
    result = imported({"r.txt": lines})
    assert result.prerelease == "allow"
    for item in ("--no-binary x", "--find-links", "--config-settings of x", "https://example.org/r.txt"):
        assert item in result.notes and item in result.text


@pytest.mark.parametrize(
    "line",
    [
        "--index-url https://ada:s3cret@example.org/simple",
        "--extra-index-url=https://s3cret@example.org/simple",
        "-i https://ada:s3cret/s3cret#s3cret@example.org/simple",
        "-f https://ada:s3cret@example.org/wheels",
        "-r https://ada:s3cret@example.org/r.txt",
        "a @ git+https://ada:s3cret@s3cret@example.org/a.git@v1",
        "a @ git+ssh://git:s3cret@example.org/a.git",
        "git+https://s3cret@example.org/a.git",
        "a @ https://example.org/a-1.0.tar.gz?token=s3cret",
        "a @ hg+https://ada:s3cret@example.org/a",
    ],
)
def test_credentials_reach_neither_the_file_nor_the_notes(imported, line):
    result = imported({"r.txt": f"{line}\nsix\n"})
    assert "s3cret" not in result.text + result.notes
    assert "example.org" in result.text


def test_an_ssh_user_is_no_credential(imported):
    result = imported({"r.txt": "a @ git+ssh://git@example.org/a.git@v1"})
    assert result.sources["a"].plain() == {"git": "ssh://git@example.org/a.git", "rev": "v1"}
    assert not result.left_out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r.txt": "six\n\nnumpy=1.26=py311\n"}, "line 3"),
        ({"r.txt": "-r b.txt", "b.txt": "-r r.txt"}, "r.txt -> b.txt -> r.txt"),
        ({"r.txt": "-r gone.txt"}, "gone.txt does not exist"),
        ({"r.txt": "six  # é".encode("latin-1")}, "not UTF-8"),
        ({"r.txt": "# nothing\n"}, "names no packages"),
        ({"r.txt": "a" * 5000}, "limit"),
        ({f"{n}.txt": f"-r {n + 1}.txt" for n in range(20)}, "limit of 16"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_written(imported, tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        imported(files)
    assert not (tmp_path / "out").exists()
