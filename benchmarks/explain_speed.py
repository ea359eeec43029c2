"""Times `envkit explain` on a generated log: python benchmarks/explain_speed.py [MEGABYTES] [--varied]

The log is a training job's, with its one failure on the last line. It is piped, so it takes no disk.
With --varied every line has random words, which is the worst case: no line is like another.
"""

import argparse
import json
import random
import resource
import string
import subprocess
import sys

FAILURE = b"[rank3]: RuntimeError: CUDA error: no kernel image is available for execution on the device\n"


def megabyte(chance: random.Random, varied: bool) -> bytes:
    def line() -> str:
        note = "".join(chance.choices(string.ascii_lowercase + "    ", k=40)) if varied else "saving skipped"
        return (
            f"\x1b[32m[rank{chance.randrange(64)}]:\x1b[0m iteration {chance.randrange(10**6):7d} | "
            f"lm loss: {chance.random():.6E} | run {chance.getrandbits(64):016x} | {note}\n"
        )

    text = ""
    while len(text) < 10**6:
        text += line()
    return text.encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="?", default=1000)
    parser.add_argument("--varied", action="store_true")
    options = parser.parse_args()
    # A megabyte is more than explain holds at once, so repeating it gives no advantage.
    piece = megabyte(random.Random(0), options.varied)
    command = [sys.executable, "-m", "envkit", "explain", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin
        for _ in range(options.megabytes):
            child.stdin.write(piece)
        causes = [found["cause"] for found in json.loads(child.communicate(FAILURE)[0])["causes"]]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{options.megabytes} MB: {seconds:.1f} CPU-seconds, {peak:.0f} MiB at peak, named {causes}")


if __name__ == "__main__":
    main()
