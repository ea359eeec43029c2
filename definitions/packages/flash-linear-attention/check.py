from envkit_helpers import compare


def gpu_gated_linear_attention():
    import torch
    import triton

    # fla turns any failure of this call into a warning and falls back to the CPU. Here it shows its cause.
    triton.runtime.driver.active.get_current_target()
    # Tuning compiles hundreds of variants, for minutes. One of each kernel proves as much.
    autotune = triton.autotune
    triton.autotune = lambda configs, *others, **options: autotune(configs[:1], *others, **options)

    from fla.ops.gla import chunk_gla
    from fla.ops.gla.naive import naive_recurrent_gla
    from fla.utils import device_platform

    assert device_platform == "cuda", f"fla runs on '{device_platform}', not on the GPU"
    torch.manual_seed(0)
    q, k, v, gate = (torch.randn(1, 128, 2, 64, device="cuda", dtype=torch.bfloat16) for _ in range(4))
    return compare(
        lambda *inputs: chunk_gla(*inputs)[0],
        lambda *inputs: naive_recurrent_gla(*inputs)[0],
        [q, k, v, torch.nn.functional.logsigmoid(gate.float()) / 4],
        tolerance=3e-2,
    )
