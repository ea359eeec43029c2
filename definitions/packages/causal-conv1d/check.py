from envkit_helpers import compare


def gpu_convolution():
    return _convolution(channels_last=False)


def gpu_convolution_channels_last():
    return _convolution(channels_last=True)


def gpu_decoding_step():
    import torch
    from causal_conv1d.causal_conv1d_interface import causal_conv1d_update, causal_conv1d_update_ref

    torch.manual_seed(0)
    x, state, weight = (torch.randn(shape, device="cuda") for shape in [(2, 64), (2, 64, 4), (64, 4)])
    expected_state = state.clone()
    expected = causal_conv1d_update_ref(x, expected_state, weight)
    torch.testing.assert_close(causal_conv1d_update(x, state, weight), expected, rtol=1e-2, atol=1e-2)
    torch.testing.assert_close(state, expected_state)


def _convolution(channels_last):
    import torch
    from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref

    torch.manual_seed(0)
    x = torch.randn(2, 64, 128, device="cuda", dtype=torch.bfloat16)
    if channels_last:
        x = x.mT.contiguous().mT
    return compare(
        lambda *inputs: causal_conv1d_fn(*inputs, activation="silu"),
        lambda *inputs: causal_conv1d_ref(*inputs, activation="silu"),
        [x, torch.randn(64, 4, device="cuda"), torch.randn(64, device="cuda")],
        tolerance=1e-2,
    )
