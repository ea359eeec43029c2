from envkit_helpers import compare


def gpu_grouped_gemm():
    import torch
    from grouped_gemm.ops import gmm

    torch.manual_seed(0)
    sizes = [16, 48, 64]
    tokens = torch.randn(sum(sizes), 64, device="cuda", dtype=torch.bfloat16)
    experts = torch.randn(len(sizes), 64, 128, device="cuda", dtype=torch.bfloat16)
    return compare(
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

    return compare(
        routed,
        lambda x, probabilities: x * (probabilities * (chosen + 1)).sum(1, keepdim=True),
        [tokens, weights],
        tolerance=1e-4,
    )
