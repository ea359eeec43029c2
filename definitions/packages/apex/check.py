def gpu_fused_layer_norm():
    import torch
    from apex.normalization.fused_layer_norm import fused_layer_norm_affine

    torch.manual_seed(0)
    return _compare(
        lambda x, weight, bias: fused_layer_norm_affine(x, weight, bias, (128,), 1e-5),
        lambda x, weight, bias: torch.nn.functional.layer_norm(x, (128,), weight, bias, 1e-5),
        [torch.randn(shape, device="cuda") for shape in [(64, 128), (128,), (128,)]],
        tolerance=1e-4,
    )


def gpu_fused_adam():
    import torch
    from apex.optimizers import FusedAdam

    torch.manual_seed(0)
    start = torch.randn(1024, device="cuda")
    ends = []
    for kind in (FusedAdam, torch.optim.AdamW):
        weight = start.clone().requires_grad_()
        optimizer = kind([weight], lr=0.01, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            weight.square().sum().backward()
            optimizer.step()
        ends.append(weight)
    torch.testing.assert_close(*ends, rtol=1e-4, atol=1e-5)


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
