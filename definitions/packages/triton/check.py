def cpu_compiles_a_launcher() -> None:
    import os
    import subprocess
    import sysconfig

    command = [os.environ.get("CC", "gcc"), "-shared", "-fPIC", "-xc", "-", "-o", "launcher.so"]
    source = b"#include <Python.h>\nPyObject *launch(void) { Py_RETURN_NONE; }\n"
    subprocess.run([*command, f"-I{sysconfig.get_path('include')}"], input=source, check=True)


def gpu_compiles_and_runs_a_kernel() -> None:
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks up a kernel's names in its module.

    @triton.jit
    def square(source, target):
        offsets = tl.arange(0, 128)
        values = tl.load(source + offsets)
        tl.store(target + offsets, values * values)

    values = torch.randn(128, device="cuda")
    squares = torch.empty_like(values)
    square[(1,)](values, squares)
    torch.testing.assert_close(squares, values * values)
