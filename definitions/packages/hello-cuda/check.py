def cpu_library_loads_and_names_its_gpus() -> str:
    import hello_cuda

    targets = hello_cuda.targets()
    assert targets, "the library was compiled for no GPU"
    return " ".join(targets)


def gpu_forward_and_backward() -> None:
    import math

    import hello_cuda

    def silu(value: float) -> float:
        return value / (1 + math.exp(-value))

    inputs = [index / 100 - 5 for index in range(1000)]
    gradients = [math.cos(index) for index in range(1000)]
    outputs = zip(hello_cuda.silu(inputs), hello_cuda.silu_backward(inputs, gradients), strict=True)
    for value, gradient, (forward, backward) in zip(inputs, gradients, outputs, strict=True):
        slope = (silu(value + 1e-5) - silu(value - 1e-5)) / 2e-5
        assert math.isclose(forward, silu(value), abs_tol=1e-5), f"silu({value}) gave {forward}"
        assert math.isclose(backward, gradient * slope, abs_tol=1e-5), (
            f"its gradient at {value} gave {backward}"
        )
