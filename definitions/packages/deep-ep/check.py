def cpu_built_with_nvshmem():
    import deep_ep

    assert deep_ep.Buffer.is_sm90_compiled(), "DeepEP was built without its Hopper kernels"
    with open("/proc/self/maps") as maps:
        assert "libnvshmem_host" in maps.read(), "DeepEP was built without the kernels that cross nodes"


def gpu_dispatch_layout():
    """The one kernel that needs no second GPU."""
    import os

    import deep_ep
    import torch

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.manual_seed(0)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    buffer = deep_ep.Buffer(torch.distributed.group.WORLD, num_nvl_bytes=1 << 20)
    chosen = torch.rand(128, 8, device="cuda").topk(2).indices
    per_expert = buffer.get_dispatch_layout(chosen, 8)[2]
    assert per_expert.tolist() == chosen.flatten().bincount(minlength=8).tolist(), per_expert


def gpu2_dispatch_and_combine():
    """Needs NVLink between the two GPUs."""
    import torch

    torch.multiprocessing.start_processes(_exchange, nprocs=2, start_method="fork")


def _exchange(rank):
    import os

    import deep_ep
    import torch

    torch.cuda.set_device(rank)
    torch.manual_seed(rank)
    torch.distributed.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    buffer = deep_ep.Buffer(torch.distributed.group.WORLD, num_nvl_bytes=1 << 28)
    tokens = torch.randn(128, 1024, device="cuda", dtype=torch.bfloat16)
    weights, chosen = torch.rand(128, 8, device="cuda").topk(2)
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(chosen, 8)
    received, _, _, _, handle, _ = buffer.dispatch(
        tokens,
        num_tokens_per_rank=per_rank,
        is_token_in_rank=in_rank,
        num_tokens_per_expert=per_expert,
        topk_idx=chosen,
        topk_weights=weights,
    )
    # Rank r holds experts 4r to 4r + 3 and multiplies by r + 1, so a token sent to the wrong one shows.
    combined = buffer.combine(received * (rank + 1), handle)[0]
    gains = (chosen < 4).any(1, keepdim=True) + 2 * (chosen >= 4).any(1, keepdim=True)
    torch.testing.assert_close(combined, tokens * gains)
    torch.distributed.barrier()
