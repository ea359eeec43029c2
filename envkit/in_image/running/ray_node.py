"""The part of `--launch ray` that imports Ray. The image's Python runs it as a script.

ray_node.py start OPTION…    is `ray start`, and takes the node's address from the first option
ray_node.py wait COUNT       ends when that many nodes have joined
"""

import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def start(options: list[str]) -> None:
    services: Any = importlib.import_module("ray._private.services")
    # Even when it is given an address, Ray looks up the route to a public one to learn its own.
    services.get_node_ip_address = lambda address=None: options[0].partition("=")[2]
    start_dashboard = services.start_api_server

    def without_cloud_probes(*arguments: Any, **keywords: Any) -> Any:
        """Even with reports off, it asks three clouds' metadata services unless it finds this file."""
        home, made = os.path.expanduser("~"), tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"])
        Path(made, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ["HOME"] = made
        try:
            return start_dashboard(*arguments, **keywords)
        finally:
            os.environ["HOME"] = home

    services.start_api_server = without_cloud_probes
    # No option turns off the server for `ray://` addresses, whose fixed port two jobs cannot share.
    importlib.import_module("ray._private.node").Node.start_ray_client_server = lambda _: None
    if "--head" not in options:
        # The head's port answers before its node is set up, and Ray 2.54 does not wait for that.
        head = importlib.import_module("ray._raylet").GcsClient(address=os.environ["RAY_ADDRESS"])
        while not head.get_all_node_info():
            time.sleep(0.2)
    sys.argv = ["ray", "start", *options]
    importlib.import_module("ray.scripts.scripts").main()


def wait(count: int) -> None:
    ray = importlib.import_module("ray")
    ray.init(logging_level="error", log_to_driver=False)
    while sum(node["Alive"] for node in ray.nodes()) < count:
        time.sleep(0.2)


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]  # Its neighbours would hide modules of the same names.
    if sys.argv[1] == "start":
        start(sys.argv[2:])
    else:
        wait(int(sys.argv[2]))
