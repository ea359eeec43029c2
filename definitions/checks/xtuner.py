"""Checks of XTuner V1 as a whole."""

from envkit_helpers import compare

# With no tokenizer named, XTuner encodes bytes, so nothing is downloaded.
CONFIG = """
from xtuner.v1.config import AdamWConfig, LRConfig
from xtuner.v1.datasets import OpenaiTokenizeFunctionConfig
from xtuner.v1.datasets.config import DataloaderConfig, DatasetConfig
from xtuner.v1.model import Qwen3Dense8BConfig
from xtuner.v1.train import TrainerConfig

chats = {
    "dataset": DatasetConfig(name="counting", anno_path="chats.jsonl"),
    "tokenize_fn": OpenaiTokenizeFunctionConfig(chat_template="qwen3", max_length=512),
}
trainer = TrainerConfig(
    model_cfg=Qwen3Dense8BConfig(num_hidden_layers=2, hidden_size=256, intermediate_size=512),
    optim_cfg=AdamWConfig(lr=1e-3),
    lr_cfg=LRConfig(lr_type="constant", warmup_ratio=0),
    dataloader_cfg=DataloaderConfig(dataset_config_list=[chats], pack_max_length=2048),
    global_batch_size=1,
    total_step=12,
    work_dir="run",
)
"""


def cpu_trainer_imports():
    import xtuner.v1.train.cli.sft  # noqa: F401


def gpu_qwen3_fine_tunes():
    import json
    import re
    import subprocess
    import sys
    from pathlib import Path

    with open("chats.jsonl", "w") as chats:
        for start in range(400):
            question = {"role": "user", "content": f"Count on from {start}."}
            answer = {"role": "assistant", "content": ", ".join(map(str, range(start, start + 20)))}
            print(json.dumps([question, answer]), file=chats)
    Path("sft.py").write_text(CONFIG)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "-m", "xtuner.v1.train.cli.sft", "--config", "sft.py"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    done.check_returncode()
    losses = [float(loss) for loss in re.findall(r"Step \d+/12 .*?reduced_llm_loss: ([\d.]+)", done.stdout)]
    assert len(losses) >= 12 and losses[-1] < 0.9 * losses[0], f"the loss did not fall: {losses}"
    return f"loss {losses[0]:.2f} to {losses[-1]:.2f} in 12 steps"


def gpu_token_routing():
    """XTuner's own use of GroupedGEMM, which it would silently replace by plain torch."""
    import torch
    from xtuner.v1.ops.moe.cuda.permute_unpermute import backend, cuda_token_permute, cuda_token_unpermute

    assert backend is not None, "XTuner could not import grouped_gemm"
    torch.manual_seed(0)
    tokens = torch.randn(32, 64, device="cuda")
    weights, chosen = torch.rand(32, 4, device="cuda").topk(2)
    # Each expert multiplies by its number plus one, so a token sent to the wrong one shows.
    gains = chosen.flatten().sort().values[:, None] + 1

    def routed(x, probabilities):
        by_expert, rows = cuda_token_permute(x, chosen.int())
        return cuda_token_unpermute(by_expert * gains, rows, probabilities)

    return compare(
        routed,
        lambda x, probabilities: x * (probabilities * (chosen + 1)).sum(1, keepdim=True),
        [tokens, weights],
        tolerance=1e-4,
    )
