DEFINITION = """\
BootStrap: docker
From: nvidia/cuda:{{ CUDA }}-base-ubuntu24.04

%arguments
    CUDA=12.6.3

%environment
    export PYTHONHASHSEED=0
    export "PATH=/opt/tools/bin:$PATH"
    . /opt/site.sh

%post -c /bin/bash
    export BUILD_ONLY=1
    apt-get update && apt-get install -y pdsh
    pip install torch==2.7.1 \\
        -r /opt/requirements.txt
    echo 'export SAVED=yes' >> $APPTAINER_ENVIRONMENT
    make install

%files
    requirements.txt /opt
    tools /opt/tools
    /nowhere/data /data

%runscript
    exec python /opt/tools/train.py "$@"

%test
    python -c "import torch"
"""
FILES = {"train.def": DEFINITION, "requirements.txt": "hjson==3.1.0", "tools/train.py": ""}


def test_a_definition_is_carried_over_and_the_rest_is_named_by_line(imported):
    result = imported(FILES)
    assert (result.python, result.cuda, result.system_packages) == ("3.12", None, ("pdsh",))
    assert result.dependencies == ("hjson==3.1.0", "torch==2.7.1")
    assert result.env == {"PYTHONHASHSEED": "0", "SAVED": "yes"}
    assert result.prepend_env == {"PATH": ("/opt/tools/bin",)}
    assert result.files == {"/opt/tools": "../project/tools/"}
    assert (result.entrypoint, result.command) == (("python", "/opt/tools/train.py"), ())
    assert result.left_out == {
        "the command .": "train.def:10",
        "the command make": "train.def:18",
        "/nowhere/data": "train.def:23",
        "%test": "train.def:28",
    }


def test_a_runscript_of_several_steps_is_named(imported):
    result = imported(
        FILES | {"train.def": DEFINITION.replace("    exec python", "    prepare\n    exec python")}
    )
    assert (result.entrypoint, result.left_out["%runscript"]) == ((), "train.def:25")


def test_an_earlier_stage_and_an_unknown_base_are_named(imported):
    text = "Bootstrap: docker\nFrom: a\n%post\npip install a\nBootstrap: localimage\nFrom: old.sif\n"
    result = imported({"two.def": text})
    assert result.dependencies == ()
    assert result.left_out == {"an earlier stage": "two.def:1", "the base image old.sif": "two.def:6"}
