"""`[files]`, `[programs]`, `conda-packages` and `command`, from the definition to a running image."""

import json
import os
import re
import uuid

import pytest

from envkit import InputError, Stack
from envkit.formats.oci_layout import Layout
from envkit.model.lock_file import read_lock
from envkit.model.platforms import CPUS, host_cpu
from envkit.plan import make_plan
from envkit.plan.diff import diff_locks
from envkit.store import kinds
from tests.helpers import envkit, envkit_json
from tests.helpers.extras import OUTPUT, example
from tests.helpers.opening import open_image
from tests.helpers.stacks import define, write_files

TOOL = {
    "tool/tool.c": '#include <stdio.h>\nint main(void) { puts("tool " WORD); }\n',
    "tool/Makefile": "tool: tool.c\n\t$(CC) -DWORD='\"$(WORD)\"' -o $@ $<\n"
    "install:\n\tinstall -D tool $(DESTDIR)$(PREFIX)/bin/tool\n",
}


def stack(folder, **keys):
    """It starts from a shipped lock, so only what it adds is resolved."""
    keys = {"platforms": [host_cpu()], "exclude_dependencies": ["hello-cuda"]} | keys
    return define(folder, extends="hello-cuda-slim", **keys)


def forget_programs(definition, cpu, cache):
    for job in make_plan(read_lock(definition.with_suffix(".lock")), cpu, host_cpu()).programs:
        cache.discard(cache.root / "wheels" / job.key)
        cache.discard(cache.path(kinds.CCACHE) / f"{job.name}-{cpu}")


def build_twice(definition, cpu, cache):
    """Compiles the programs both times, and returns what the build reports."""
    envkit("lock", definition)
    results = []
    for name in ("first", "second"):
        forget_programs(definition, cpu, cache)
        # Without its record, the build assembles again.
        for record in (cache.root / "assembled").glob("*"):
            if b'"program.' in record.read_bytes():
                record.unlink()
        results.append(envkit_json("build", definition, "--platform", cpu, "--out", definition.parent / name))
    first, second = results
    assert first["compiled"] == second["compiled"] != []
    assert first["images"][0]["digest"] == second["images"][0]["digest"]
    return first


def test_a_program_and_files_are_built_cached_compared_and_run(tmp_path, warm_cache):
    word = uuid.uuid4().hex
    write_files(tmp_path, TOOL | {"start": "#!/bin/sh\ntool\n", "data/a/b.txt": "b", "profile": "# mine\n"})
    (tmp_path / "start").chmod(0o700)
    files = {"/bin/start": "start", "/etc": "data", "/etc/bash.bashrc": "profile", "/etc/hosts": "profile"}
    program = {"path": "tool", "build": "make", "options": [f"WORD={word}"]}
    path = stack(tmp_path, files=files, programs={"tool": program}, command=["start"])

    done = envkit("build", path, "--out", tmp_path / "out", "--json")
    built = json.loads(done.stdout)
    assert built["compiled"] == ["program.tool"]
    assert re.findall(r"\S+ replaces .*", done.stderr) == [
        'files."/etc/bash.bashrc" replaces /etc/bash.bashrc of bash.'
    ]
    layout = Layout(tmp_path / "out" / f"stack-{host_cpu()}.oci")
    assert json.loads(layout.read(layout.manifest(layout.image()).config))["config"]["Cmd"] == ["start"]
    assert envkit("run", path).stdout == f"tool {word}\n"
    root = open_image(str(path), warm_cache).root
    assert [(root / name).read_text() for name in ("etc/a/b.txt", "etc/hosts")] == ["b", "# mine\n"]
    assert os.access(root / "usr/bin/start", os.X_OK) and not os.access(root / "etc/hosts", os.X_OK)

    old = read_lock(path.with_suffix(".lock"))
    (tmp_path / "data/a/b.txt").write_text("c")
    difference = diff_locks(old, Stack.open(path).lock())
    assert ([setting.name for setting in difference.settings], difference.recompiles) == (
        ['files."/etc"'],
        (),
    )
    assert envkit_json("build", path, "--out", tmp_path / "out")["cached"] == ["program.tool"]

    changed = old.model_copy(update={"programs": (old.programs[0].model_copy(update={"options": ()}),)})
    (recompile,) = diff_locks(old, changed).recompiles
    assert (recompile.name, recompile.reasons) == ("program.tool", ("options changed",))
    wanted = {old.programs[0].archive.sha256, *(added.file.sha256 for added in old.added_files)}
    assert wanted <= {file.sha256 for file in make_plan(old, host_cpu(), host_cpu()).downloads()}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("/usr/share", "makes /usr/share a file, but it is a folder of"),
        ("/opt/venv/lib64/x", "makes /opt/venv/lib64 a folder, but it is a link of envkit"),
        ("/opt/venv/bin/python", "cannot replace /opt/venv/bin/python, which envkit writes itself"),
    ],
)
def test_a_file_that_would_break_the_image_or_be_lost_is_refused(tmp_path, target, message):
    write_files(tmp_path, {"mine": "text"})
    with pytest.raises(InputError, match=message):
        Stack.open(stack(tmp_path, files={target: "mine"})).build(out=tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_a_failing_make_is_explained_and_its_tree_can_be_mended_in_the_sandbox(tmp_path):
    write_files(tmp_path, TOOL | {"tool/tool.c": f"// {uuid.uuid4()}\nint main(void) {{ return lost; }}\n"})
    path = stack(tmp_path, programs={"broken": {"path": "tool", "build": "make"}})
    said = envkit("build", path, "--out", tmp_path / "out", status=1).stderr
    assert re.search(r"tool.c:2:\d+: error: .lost. undeclared", said) and "--build broken" in said
    assert not list(tmp_path.glob("out/*"))

    def in_sandbox(script, status=0):
        return envkit("shell", path, "--build", "broken", "--", "sh", "-c", script, status=status)

    assert in_sandbox('echo "$CC $PWD"; sed -i s/lost/0/ tool.c').stdout == "gcc /build/source\n"
    in_sandbox("/build/compile && /build/stage/usr/local/bin/tool")
    ignoring = in_sandbox("rm -r /build/stage; echo install: >Makefile; /build/compile", status=1)
    assert "put no file under DESTDIR" in ignoring.stderr


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPUS)
def test_the_example_of_the_docs_builds_twice_to_one_digest_and_runs(cpu, tmp_path, warm_cache):
    with example(tmp_path) as definition:
        (image,) = build_twice(definition, cpu, warm_cache)["images"]
    assert re.fullmatch(OUTPUT, envkit("run", image["path"]).stdout)
    envkit("run", image["path"], "--", "sh", "-c", "zstd --version && test -f /usr/share/site-tools/version")


@pytest.mark.slow
def test_the_example_builds_from_a_bundle_alone(tmp_path):
    (tmp_path / "stack").mkdir()
    with example(tmp_path / "stack") as definition:
        (wanted,) = envkit_json("build", definition, "--out", tmp_path / "out")["images"]
        envkit("bundle", definition, "--out", tmp_path / "bundle")
    (tmp_path / "stack").rename(tmp_path / "gone")
    env = {"ENVKIT_CACHE_DIR": tmp_path / "cache"}
    (found,) = envkit_json("build", "--bundle", tmp_path / "bundle", "--out", tmp_path, env=env)["images"]
    assert found["digest"] == wanted["digest"]


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPUS)
def test_a_makefile_links_to_the_images_nccl_with_nvcc(cpu, tmp_path, warm_cache):
    main = """#include <cstdio>
#include <nccl.h>
template <int N> __global__ void kernel() {}
int main(int count, char**) {
    if (count > 1) kernel<1><<<1, 1>>>();
    int version;
    ncclGetVersion(&version);
    printf("%d\\n", version == NCCL_VERSION_CODE);
}
"""
    makefile = """NVCC := $(shell which nvcc)
FLAGS := -ccbin $(CXX) -O3 -g -gencode=arch=compute_60,code=sm_60
all: out/one_perf out/two_perf
out/one_perf: main.cu
\tmkdir -p out && $(NVCC) $(FLAGS) -o $@ $< -lcudart -lnccl
out/two_perf: main.cu
\tmkdir -p out && $(NVCC) $(FLAGS) -o out/main.o -c $< && $(NVCC) $(FLAGS) -o $@ out/main.o -lcudart -lnccl
"""
    # Other process ids in each build must not show in the result.
    makefile += "IGNORED := $(shell for n in $$(seq $$(shuf -i 1-200 -n 1)); do /bin/true; done)\n"
    write_files(tmp_path, {"perf/main.cu": main, "perf/Makefile": makefile})
    program = {"path": "perf", "build": "make", "install": {"out/*_perf": "bin"}}
    path = stack(
        tmp_path, platforms=[cpu], dependencies=["nvidia-nccl-cu13==2.28.9"], programs={"perf": program}
    )
    build_twice(path, cpu, warm_cache)
    assert envkit("run", path, "--", "sh", "-c", "one_perf && two_perf").stdout == "1\n1\n"


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPUS)
def test_an_autotools_project_builds_against_another(cpu, tmp_path, warm_cache):
    def configure(*checks):
        lines = ("AC_INIT([p], [1])", "AM_INIT_AUTOMAKE([foreign])", "AC_PROG_CC", "LT_INIT", *checks)
        return "\n".join((*lines, "AC_CONFIG_FILES([Makefile])", "AC_OUTPUT", ""))

    files = {
        "lib/configure.ac": configure(),
        "lib/Makefile.am": "lib_LTLIBRARIES = libanswer.la\ninclude_HEADERS = answer.h\n",
        "lib/answer.h": "int answer(void);\n",
        "lib/libanswer.c": "int answer(void) { return 42; }\n",
        "app/configure.ac": configure(
            "AC_SEARCH_LIBS([answer], [answer], [], [AC_MSG_ERROR([no answer])])",
            "PKG_CHECK_MODULES([ZLIB], [zlib])",
        ),
        "app/Makefile.am": "bin_PROGRAMS = app\napp_LDADD = $(ZLIB_LIBS)\n",
        "app/app.c": "#include <answer.h>\n#include <zlib.h>\n"
        "int main(void) { return answer() + !zlibVersion(); }\n",
    }
    write_files(tmp_path, files)
    app = {"path": "app", "build": "autotools", "needs": ["lib"], "build-packages": ["zlib1g-dev"]}
    path = stack(
        tmp_path, platforms=[cpu], programs={"app": app, "lib": {"path": "lib", "build": "autotools"}}
    )
    assert envkit_json("build", path, "--out", tmp_path)["compiled"] in (["program.app", "program.lib"], [])
    envkit("run", path, "--", "app", status=42)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPUS)
def test_an_image_that_keeps_its_compilers_builds_a_kernel_that_uses_the_driver(cpu, tmp_path):
    # nvcc is too slow under the emulator, so the other CPU only links to the driver.
    compiler = "nvcc -arch=sm_90 -Xcompiler -fPIC" if cpu == host_cpu() else "g++ -xc++ -I$$CUDA_HOME/include"
    files = {
        "kernel.cu": '#include <Python.h>\n#include <cuda.h>\nextern "C" int start() { return cuInit(0); }\n',
        "build.ninja": f"rule compile\n command = {compiler} -I/opt/python/include/python3.12 -shared $in "
        "-o $out -L$$CUDA_HOME/lib64/stubs -lcuda\nbuild kernel.so: compile kernel.cu\n",
        "load.py": "import ctypes\nctypes.CDLL('/usr/local/cuda/lib64/stubs/libcuda.so')\n"
        "print(ctypes.CDLL('./kernel.so').start())\n",
    }
    write_files(tmp_path, files)
    path = stack(tmp_path, platforms=[cpu], compilers=True)
    done = envkit("run", path, "--", "sh", "-c", "ninja >&2 && python load.py", cwd=tmp_path)
    stub_library_error = 34
    assert int(done.stdout) == stub_library_error
