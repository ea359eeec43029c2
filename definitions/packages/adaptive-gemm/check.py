def gpu_grouped_fp8_gemm():
    import os

    os.environ["DG_CACHE_DIR"] = os.getcwd()

    import torch
    from adaptive_gemm import m_grouped_varlen_gemm_fp8_fp8_bf16_nt_contiguous as grouped_gemm

    torch.manual_seed(0)
    sizes, n, k = [100, 156, 256], 256, 512
    a = torch.randn(sum(sizes), k, device="cuda").to(torch.float8_e4m3fn)
    b = torch.randn(len(sizes), n, k, device="cuda").to(torch.float8_e4m3fn)
    a_scales = torch.ones(len(a), k // 128, device="cuda")
    b_scales = torch.ones(len(b), n // 128, k // 128, device="cuda")
    output = grouped_gemm((a, a_scales), (b, b_scales), torch.tensor(sizes, device="cuda"))
    expected = torch.cat([x @ weight.T for x, weight in zip(a.float().split(sizes), b.float(), strict=True)])
    error = ((output.float() - expected).norm() / expected.norm()).item()
    assert error < 1e-2, f"relative error {error}"
    return f"relative error {error:.1e}"
