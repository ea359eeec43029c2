def cpu_compiles_for_hopper():
    import jit_probe

    listing = jit_probe.describe(jit_probe.compile_kernel())
    assert "sm_90a" in listing and "scale_and_shift" in listing, listing


def gpu_launches():
    import jit_probe

    return jit_probe.verify(jit_probe.compile_kernel())
