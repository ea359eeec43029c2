"""The bytes that `push` and `pull` move after one small pin: python -m benchmarks.update_bytes FOLDER

It needs docker-registry, and four times the image's size free in FOLDER. A relay in front of the registry
counts every byte in both directions, headers, manifests and attachments included.
"""

import argparse
import contextlib
import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from pathlib import Path

from benchmarks.ours import CPU, NEW_PIN, OLD_PIN
from tests.helpers import envkit
from tests.helpers.registry import log_in, running_registry


@contextlib.contextmanager
def relay(upstream: str, sizes: list[int]) -> Iterator[str]:
    host, _, port = upstream.partition(":")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((host, int(port))) as registry, contextlib.suppress(OSError):
                other = {self.request: registry, registry: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 20):
                    sizes.append(len(data))
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--extends", help="a shipped stack (default: torch alone)")
    options = parser.parse_args()
    (folder := options.folder.resolve()).mkdir(parents=True, exist_ok=True)
    stack, sizes = folder / "stack.toml", list[int]()
    start = (
        f'extends = "{options.extends}"'
        if options.extends
        else 'python = "3.12"\ncuda = "13.0"\ngpus = ["h100"]'
    )
    others = [] if options.extends else ["torch==2.11.0"]
    moved: dict[tuple[str, str], list[int]] = {}
    with running_registry() as registry, relay(registry.host, sizes) as host:
        login = log_in(folder / "login", host)
        for pin in (OLD_PIN, NEW_PIN):
            stack.write_text(f'{start}\nplatforms = ["{CPU}"]\ndependencies = {[*others, pin]}\n')
            envkit("lock", stack)
            for form in ("oci", "sif"):
                reference = f"{host}/team/{form}:latest"
                commands = {
                    "push": (("push", stack, reference, "--format", form), {}),
                    "pull": (
                        ("pull", reference, "--out", folder),
                        {"ENVKIT_CACHE_DIR": folder / "colleague"},
                    ),
                }
                for name, (words, env) in commands.items():
                    sizes.clear()
                    envkit(*words, env=login | env)
                    moved.setdefault((form, name), []).append(sum(sizes))
    print("| Format | Command | First | After one pin | Share |\n|---|---|---|---|---|")
    for (form, name), (first, second) in moved.items():
        print(f"| {form} | {name} | {first / 1e6:.1f} MB | {second / 1e6:.1f} MB | {second / first:.2%} |")


if __name__ == "__main__":
    main()
