def gpu_grouped_gemm():
    import torch
    from grouped_gemm.ops import gmm

    torch.manual_seed(0)
    sizes = [16, 48, 64]
    tokens = torch.randn(sum(sizes), 64, device="cuda", dtype=torch.bfloat16)
    experts = torch.randn(len(sizes), 64, 128, device="cuda", dtype=torch.bfloat16)
    return _compare(
        lambda a, b: gmm(a, b, torch.tensor(sizes)),
        lambda a, b: torch.cat([rows @ weight for rows, weight in zip(a.split(sizes), b, strict=True)]),
        [tokens, experts],
        tolerance=1e-2,
    )


def gpu_token_routing():
    """The package's own kernels: on most GPUs its GEMM is cuBLAS's."""
    import torch
    from grouped_gemm.ops import permute, unpermute

    torch.manual_seed(0)
    tokens = torch.randn(32, 64, device="cuda")
    weights, chosen = torch.rand(32, 4, device="cuda").topk(2)
    # Each expert multiplies by its number plus one, so a token sent to the wrong one shows.
    gains = chosen.flatten().sort().values[:, None] + 1

    def routed(x, probabilities):
        by_expert, rows = permute(x, chosen.int())
        return unpermute(by_expert * gains, rows, probabilities)

    return _compare(
        routed,
        lambda x, probabilities: x * (probabilities * (chosen + 1)).sum(1, keepdim=True),
        [tokens, weights],
        tolerance=1e-4,
    )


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
