from envkit_helpers import compare


def gpu_selective_scan():
    """The compiled extension, which Mamba-1 uses."""
    import torch
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

    torch.manual_seed(0)
    batch, width, length, state = 2, 16, 64, 8
    u = torch.randn(batch, width, length, device="cuda")
    a = -torch.rand(width, state, device="cuda")
    b, c = (torch.randn(batch, state, length, device="cuda") for _ in range(2))
    skip = torch.randn(width, device="cuda")
    inputs = [u, torch.rand_like(u), a, b, c, skip, torch.randn_like(u)]
    return compare(selective_scan_fn, selective_scan_ref, inputs, tolerance=1e-3)


def gpu_chunk_scan():
    """Mamba-2's kernels, which Triton compiles at run time."""
    import torch
    import triton

    # Tuning compiles every variant, for minutes. The last of each kernel proves as much.
    autotune = triton.autotune
    triton.autotune = lambda configs, *others, **options: autotune(configs[-1:], *others, **options)

    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    def recurrence(x, step, a, b, c):
        state, outputs = 0, []
        for t in range(x.shape[1]):
            dt = step[:, t, :, None, None]
            state = state * torch.exp(dt * a[:, None, None]) + dt * x[:, t, :, :, None] * b[:, t, :, None]
            outputs.append((state * c[:, t, :, None]).sum(-1))
        return torch.stack(outputs, dim=1)

    torch.manual_seed(0)
    batch, length, heads, width, state = 2, 128, 4, 64, 64
    x = torch.randn(batch, length, heads, width, device="cuda", dtype=torch.bfloat16)
    step = 0.1 * torch.rand(batch, length, heads, device="cuda")
    a = -1 - torch.rand(heads, device="cuda")
    b, c = (torch.randn(batch, length, 1, state, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    return compare(
        lambda *inputs: mamba_chunk_scan_combined(*inputs, chunk_size=64),
        recurrence,
        [x, step, a, b, c],
        tolerance=5e-2,
    )
