from envkit_helpers import compare


def gpu_causal_attention():
    import torch
    from flash_attn_interface import flash_attn_func

    def reference(*inputs):
        heads_first = (tensor.transpose(1, 2) for tensor in inputs)
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)

    torch.manual_seed(0)
    inputs = [torch.randn(2, 256, 4, 64, device="cuda", dtype=torch.bfloat16) for _ in range(3)]
    return compare(lambda *qkv: flash_attn_func(*qkv, causal=True), reference, inputs, tolerance=2e-2)
