"""Checks of a whole Megatron stack: together they mean that training will start."""


def cpu_one_cudnn_and_one_nccl():
    """torch and TransformerEngine each look for these by themselves, and two copies crash later."""
    import os
    import re

    import transformer_engine.pytorch  # noqa: F401

    with open("/proc/self/maps") as maps:
        paths = {os.path.realpath(line.split(maxsplit=5)[-1].strip()) for line in maps if ".so" in line}
    loaded = []
    for library in ("cudnn", "nccl"):
        found = [path for path in paths if re.match(rf"lib{library}[._]", os.path.basename(path))]
        folders = {os.path.dirname(path) for path in found}
        assert len(folders) == 1, f"expected one copy of lib{library} in the process, found {sorted(found)}"
        loaded.append(os.path.basename(min(found)))
    return ", ".join(loaded)


def gpu_gpt_trains_on_local_layers():
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec

    return _train(get_gpt_layer_local_spec(), transformer_impl="local")


def gpu_gpt_trains_on_transformer_engine():
    import transformer_engine.pytorch  # noqa: F401  Megatron would hide why this fails.
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_with_transformer_engine_spec

    return _train(get_gpt_layer_with_transformer_engine_spec(), transformer_impl="transformer_engine")


def _train(layers, transformer_impl):
    """A two-layer GPT learns to count, in bf16, through Megatron's gradient buffers and optimizer."""
    import os

    import torch
    from megatron.core import parallel_state
    from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
    from megatron.core.models.gpt import GPTModel
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
    from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
    from megatron.core.transformer.module import Float16Module
    from megatron.core.transformer.transformer_config import TransformerConfig

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)

    vocabulary, length = 128, 64
    precision = {"bf16": True, "params_dtype": torch.bfloat16}
    config = TransformerConfig(
        num_layers=2, hidden_size=128, num_attention_heads=2, transformer_impl=transformer_impl, **precision
    )
    gpt = GPTModel(config, layers, vocab_size=vocabulary, max_sequence_length=length).cuda()
    model = DistributedDataParallel(config, DistributedDataParallelConfig(), Float16Module(config, gpt))
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=3e-3, **precision), [model])

    positions = torch.arange(length, device="cuda").repeat(8, 1)
    future = torch.ones(1, 1, length, length, device="cuda", dtype=torch.bool).triu(1)
    losses = []
    for _ in range(20):
        tokens = (positions + torch.randint(vocabulary, (8, 1), device="cuda")) % vocabulary
        model.zero_grad_buffer()
        optimizer.zero_grad()
        loss = model(tokens, positions, future, labels=(tokens + 1) % vocabulary).mean()
        loss.backward()
        model.finish_grad_sync()
        optimizer.step()
        losses.append(loss.item())
    torch.distributed.destroy_process_group()
    assert losses[-1] < losses[0] / 2, f"the loss did not halve: {losses}"
    return f"loss {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps"
