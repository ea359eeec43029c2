from envkit_helpers import compare


def gpu_fused_layer_norm():
    import torch
    from apex.normalization.fused_layer_norm import fused_layer_norm_affine

    torch.manual_seed(0)
    return compare(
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
