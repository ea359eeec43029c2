"""Does a job on a wiped node start as fast as a warm one, with the same loss?

    python -m benchmarks.kernel_cache keys STACK > keys.json    # where envkit is installed
    python -m benchmarks.kernel_cache run keys.json             # with a GPU, torch and transformers

Each job is the first step of a 12-layer Llama under torch.compile, in a process of its own, around which
envkit restores and saves as it does in a task. Its time includes the restoring. The exit status is 1 if a
loss differs, a restored job takes over 1.2 times a warm one, or a changed package does not miss.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from envkit.in_image.running.kernels import carried

UNRELATED = "tqdm"
TARGET = 1.2
REPEATS = 3


def keys(stack: str) -> dict[str, dict[str, str]]:
    """Of the stack's lock, and of that lock with another file for one package."""
    from envkit.model.locked import current_lock
    from envkit.model.stack import load_stack
    from envkit.plan.image import image_info
    from envkit.plan.kernel_keys import kernel_keys

    lock, found = current_lock(load_stack(stack)), {}
    for name in ("", UNRELATED, "triton", "torch"):
        pins = [p.model_copy(update={"sha256": "0" * 64}) if p.name == name else p for p in lock.packages]
        changed = lock.model_copy(update={"packages": tuple(pins)})
        assert (changed != lock) == bool(name), f"{stack} has no {name}"
        found[name] = {
            variable: key.digest
            for variable, key in kernel_keys(changed, image_info(changed, "x86_64")).items()
        }
    return found


def step() -> dict[str, Any]:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=8192,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=12,
        num_attention_heads=16,
        use_cache=False,
    )
    with torch.device("cuda"):
        model = torch.compile(LlamaForCausalLM(config).to(torch.bfloat16))
        tokens = torch.randint(config.vocab_size, (4, 512))
    torch.cuda.synchronize()
    started = time.perf_counter()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    torch.cuda.synchronize()
    return {"step": time.perf_counter() - started, "loss": loss.item()}


def job(label: str, top: Path, keys: dict[str, str], *, wiped: bool = True) -> dict[str, Any]:
    if wiped:
        shutil.rmtree(top / "node", ignore_errors=True)
    env = {name: value for name, value in os.environ.items() if name not in keys}
    env["ENVKIT_JIT_DIR"] = env["TMPDIR"] = str(top / "node")
    started = time.perf_counter()
    with carried({"store": str(top / "store"), "keys": keys, "clean": False}, env, label):
        found: dict[str, Any] = {"job": label, "restore": time.perf_counter() - started}
        found["restored"] = sorted(name for name in keys if os.listdir(env[name]))
        command = [sys.executable, "-m", "benchmarks.kernel_cache", "step"]
        found |= json.loads(subprocess.check_output(command, env=env).splitlines()[-1])
        ended = time.perf_counter()
    archives = list(top.glob("store/*/*.zip"))
    found |= {"save": time.perf_counter() - ended, "seconds": found["restore"] + found["step"]}
    found |= {"archives": len(archives), "bytes": sum(path.stat().st_size for path in archives)}
    print(json.dumps(found), flush=True)
    return found


def run(keys: dict[str, dict[str, str]], top: Path) -> bool:
    cold, warm, restored = job("cold", top, keys[""]), [], []
    warm += [job("warm", top, keys[""], wiped=False) for _ in range(REPEATS)]
    restored += [job(f"wiped, another {UNRELATED}", top, keys[UNRELATED]) for _ in range(REPEATS)]
    triton, torch = (job(f"wiped, another {name}", top, keys[name]) for name in ("triton", "torch"))
    # A warm step is compared without envkit's own time, which counts against the restored one.
    fastest = statistics.median(it["step"] for it in warm)
    ratio = statistics.median(it["seconds"] for it in restored) / fastest
    same_loss = all(it["loss"] == cold["loss"] for it in restored)
    misses = "TRITON_CACHE_DIR" not in triton["restored"] and not any(
        "TORCHINDUCTOR_CACHE_DIR" in it["restored"] for it in (triton, torch)
    )
    print(f"cold {cold['seconds'] / fastest:.2f}x warm, restored {ratio:.2f}x, {same_loss=}, {misses=}")
    return ratio <= TARGET and same_loss and misses


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["keys", stack]:
            print(json.dumps(keys(stack)))
        case ["step"]:
            print(json.dumps(step()))
        case ["run", file]:
            with tempfile.TemporaryDirectory() as folder:
                sys.exit(not run(json.loads(Path(file).read_text()), Path(folder)))
        case _:
            sys.exit(__doc__)
