def cpu_built_with_cuda() -> str:
    import torch

    assert torch.version.cuda, "Torch not compiled with CUDA enabled"
    return f"torch {torch.__version__}, CUDA {torch.version.cuda}"


def gpu_cublas_and_cudnn() -> str:
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.GELU(), torch.nn.Linear(14, 4))
    images = torch.randn(2, 3, 16, 16)
    results = []
    for device in ("cpu", "cuda"):
        inputs = images.to(device, copy=True).requires_grad_()
        outputs = model.to(device)(inputs)
        outputs.square().sum().backward()
        results.append((outputs.cpu(), inputs.grad.cpu()))
    torch.testing.assert_close(results[1], results[0], atol=1e-4, rtol=1e-4)
    return torch.cuda.get_device_name()
