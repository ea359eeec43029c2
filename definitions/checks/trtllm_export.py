"""Exports a two-layer GPT from Megatron Core to a TensorRT-LLM engine."""


def cpu_exporter_finds_tensorrt_llm():
    # The exporter turns any failure of these into "not installed". Here it shows its cause.
    from tensorrt_llm.commands.build import build  # noqa: F401
    from tensorrt_llm.lora_manager import LoraConfig  # noqa: F401

    # isort: split
    from megatron.core.export.trtllm.engine_builder import trtllm_engine_builder

    assert trtllm_engine_builder.HAVE_TRTLLM, "this TensorRT-LLM lacks something that the exporter imports"


def gpu_export():
    return _export(ranks=1)


def gpu2_export_tensor_parallel():
    return _export(ranks=2)


def _export(ranks):
    import json
    from pathlib import Path

    import tensorrt
    from megatron.core.export.data_type import DataType
    from megatron.core.export.export_config import ExportConfig
    from megatron.core.export.model_type import ModelType
    from megatron.core.export.trtllm.trtllm_helper import TRTLLMHelper

    model = _gpt()
    helper = TRTLLMHelper(
        transformer_config=model.config,
        model_type=ModelType.gpt,
        max_position_embeddings=model.max_position_embeddings,
    )
    shards, configs = helper.get_trtllm_pretrained_config_and_model_weights(
        model_state_dict=model.state_dict(),
        dtype=DataType.bfloat16,
        export_config=ExportConfig(inference_tp_size=ranks),
    )
    limits = {"max_input_len": 32, "max_output_len": 32, "max_seq_len": 64, "max_batch_size": 2}
    for weights, config in zip(shards, configs, strict=True):
        helper.build_and_save_engine("engine", weights, config, **limits)

    saved = json.loads(Path("engine/config.json").read_text())["pretrained_config"]
    assert (saved["hidden_size"], saved["mapping"]["tp_size"]) == (64, ranks), saved
    engines = [Path(f"engine/rank{rank}.engine").read_bytes() for rank in range(ranks)]
    assert all(engines), "an engine file is empty"
    if ranks == 1:  # A shard of several loads only inside an MPI job of that size.
        runtime = tensorrt.Runtime(tensorrt.Logger())
        engine = runtime.deserialize_cuda_engine(engines[0])
        assert engine is not None and "logits" in list(engine), "TensorRT cannot load the engine"
    return f"{ranks} engine(s), {sum(map(len, engines))} bytes"


def _gpt():
    import os

    import torch
    from megatron.core import parallel_state
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
    from megatron.core.transformer.transformer_config import TransformerConfig

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=2, hidden_size=64, num_attention_heads=2, use_cpu_initialization=True
    )
    return GPTModel(config, get_gpt_layer_local_spec(), vocab_size=128, max_sequence_length=64)
