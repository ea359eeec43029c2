def gpu_causal_attention():
    import torch
    from flash_attn_interface import flash_attn_func

    def reference(*inputs):
        heads_first = (tensor.transpose(1, 2) for tensor in inputs)
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)

    torch.manual_seed(0)
    inputs = [torch.randn(2, 256, 4, 64, device="cuda", dtype=torch.bfloat16) for _ in range(3)]
    return _compare(lambda *qkv: flash_attn_func(*qkv, causal=True), reference, inputs, tolerance=2e-2)


def _compare(kernel, reference, inputs, tolerance):
    """Output and gradients, against the reference computed in float32."""
    import torch

    ours = [tensor.detach().requires_grad_() for tensor in inputs]
    exact = [tensor.detach().float().requires_grad_() for tensor in inputs]
    output, expected = kernel(*ours), reference(*exact)
    upstream = torch.randn_like(output)
    found = [output, *torch.autograd.grad(output, ours, upstream)]
    wanted = [expected, *torch.autograd.grad(expected, exact, upstream.float())]
    errors = [((a.float() - b).norm() / b.norm()).item() for a, b in zip(found, wanted, strict=True)]
    assert all(error < tolerance for error in errors), f"relative errors of output and gradients: {errors}"
    return f"forward and backward, relative error {max(errors):.1e}"
