def gpu_paged_decoding():
    """Decoding has no backward pass."""
    import torch
    from flash_mla import flash_mla_with_kvcache, get_mla_metadata

    torch.manual_seed(0)
    batch, heads, length, block, key_width, value_width = 2, 128, 256, 64, 576, 512
    query = torch.randn(batch, 1, heads, key_width, device="cuda", dtype=torch.bfloat16)
    cache = torch.randn(batch * length // block, block, 1, key_width, device="cuda", dtype=torch.bfloat16)
    pages = torch.randperm(len(cache), device="cuda", dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), length, device="cuda", dtype=torch.int32)
    schedule = get_mla_metadata(lengths, heads, 1)
    output, _ = flash_mla_with_kvcache(query, cache, pages, lengths, value_width, *schedule)

    keys = cache[pages].view(batch, 1, length, key_width).float()
    expected = (query.float() @ keys.mT * key_width**-0.5).softmax(-1) @ keys[..., :value_width]
    error = ((output.float() - expected).norm() / expected.norm()).item()
    assert error < 2e-2, f"relative error {error}"
    return f"relative error {error:.1e}"
