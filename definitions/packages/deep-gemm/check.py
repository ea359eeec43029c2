"""DeepGEMM has no autograd. Each check starts from an empty cache, so it compiles what it runs."""

M, N, K = 256, 256, 512


def cpu_nvcc_compiles_cutlass():
    import importlib.util
    import os
    import subprocess
    from pathlib import Path

    programs = Path(os.environ["CUDA_HOME"], "bin")
    headers = Path(importlib.util.find_spec("deep_gemm").origin).with_name("include")
    Path("one.cu").write_text(
        "#include <cutlass/bfloat16.h>\n"
        "__global__ void narrow(cutlass::bfloat16_t *out) { *out = cutlass::bfloat16_t(1.0f); }\n"
    )
    flags = ["-std=c++20", "--expt-relaxed-constexpr", "-arch=sm_90a", "-cubin", f"-I{headers}"]
    subprocess.run([programs / "nvcc", *flags, "one.cu", "-o", "one.cubin"], check=True)
    symbols = subprocess.check_output([programs / "cuobjdump", "-symbols", "one.cubin"], text=True)
    assert "narrow" in symbols, symbols


def gpu_bf16_gemm():
    with _empty_cache():
        return _bf16_gemm()


def gpu_fp8_gemm():
    with _empty_cache():
        import deep_gemm

        a, b, out = _operands(M, groups=1)
        deep_gemm.fp8_gemm_nt(_by_token(a), _by_block(b[0]), out)
        return _require_close(out, a.float() @ b[0].float().T, tolerance=6e-2)


def gpu_grouped_fp8_gemm():
    with _empty_cache():
        import deep_gemm
        import torch

        a, b, out = _operands(4 * M, groups=4)
        weights = tuple(torch.stack(parts) for parts in zip(*map(_by_block, b), strict=True))
        group_of_row = torch.arange(4, device="cuda", dtype=torch.int32).repeat_interleave(M)
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(_by_token(a), weights, out, group_of_row)
        expected = (a.view(4, M, K).float() @ b.float().mT).flatten(0, 1)
        return _require_close(out, expected, tolerance=6e-2)


def gpu_ranks_share_the_cache():
    """Four processes compile the same kernel into one folder at once."""
    import multiprocessing

    with _empty_cache():
        ranks = [multiprocessing.get_context("fork").Process(target=_bf16_gemm) for _ in range(4)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    statuses = [rank.exitcode for rank in ranks]
    assert not any(statuses), f"exit statuses of the ranks: {statuses}"


def _empty_cache():
    """Inside the image's own cache folder, which this proves writable."""
    import os
    import tempfile

    import torch  # noqa: F401  deep_gemm links to it, and may not import it first.

    os.makedirs(os.environ["DG_JIT_CACHE_DIR"], exist_ok=True)
    folder = tempfile.TemporaryDirectory(dir=os.environ["DG_JIT_CACHE_DIR"])
    os.environ["DG_JIT_CACHE_DIR"] = folder.name
    return folder


def _bf16_gemm():
    import deep_gemm

    a, b, out = _operands(M, groups=1)
    deep_gemm.bf16_gemm_nt(a, b[0], out)
    return _require_close(out, a.float() @ b[0].float().T, tolerance=1e-2)


def _operands(rows, groups):
    import torch

    torch.manual_seed(0)
    shapes = [(rows, K), (groups, N, K), (rows, N)]
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]


def _by_token(tensor):
    from deep_gemm.utils import per_token_cast_to_fp8

    return per_token_cast_to_fp8(tensor, use_ue8m0=_scales_are_powers_of_two())


def _by_block(tensor):
    from deep_gemm.utils import per_block_cast_to_fp8

    return per_block_cast_to_fp8(tensor, use_ue8m0=_scales_are_powers_of_two())


def _scales_are_powers_of_two():
    import torch

    return torch.cuda.get_device_capability() >= (10, 0)


def _require_close(found, expected, tolerance):
    error = ((found.float() - expected).norm() / expected.norm()).item()
    assert error < tolerance, f"relative error {error}"
    return f"relative error {error:.1e}"
