"""Which certificate authorities envkit trusts: for its own requests, and for uv, rattler and the engines."""

import contextlib
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path

import certifi

from envkit.in_image.common.logins import netrc_path

_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu
    "/etc/pki/tls/certs/ca-bundle.crt",  # RHEL
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # Alpine, macOS
)


def bundles() -> list[str]:
    """The machine's bundle, and those that the user's variables add.

    A Python that was built on another system may look for the machine's bundle in the wrong place. If there
    is none at all, certifi's is used, as pip does.
    """
    candidates = (ssl.get_default_verify_paths().cafile or "", *_SYSTEM_BUNDLES, certifi.where())
    added = (os.environ.get(name, "") for name in _VARIABLES)
    return list(dict.fromkeys([next(filter(os.path.isfile, candidates)), *filter(os.path.isfile, added)]))


def context() -> ssl.SSLContext:
    trusted = ssl.create_default_context()
    for bundle in bundles():
        if bundle != ssl.get_default_verify_paths().cafile:
            trusted.load_verify_locations(bundle)
    return trusted


def joined() -> bytes:
    return b"\n".join(Path(bundle).read_bytes() for bundle in bundles())


@contextlib.contextmanager
def child_environment() -> Iterator[dict[str, str]]:
    """This process's variables, with all the bundles in SSL_CERT_FILE: uv and rattler read only that one."""
    with tempfile.NamedTemporaryFile(prefix="envkit-ca-", buffering=0) as file:
        file.write(joined())
        yield {**os.environ, "SSL_CERT_FILE": file.name}


@contextlib.contextmanager
def uv_environment() -> Iterator[dict[str, str]]:
    """Without the user's settings for uv, which must not change what it chooses."""
    with child_environment() as env, contextlib.ExitStack() as stack:
        logins = Path(netrc_path()).read_bytes() if os.path.isfile(netrc_path()) else b""
        # uv would send the `default` entry, which comes last, to any host that a lock names.
        if default := re.search(rb"(?m)^\s*default\s", logins):
            file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="envkit-netrc-", buffering=0))
            file.write(logins[: default.start()])
            env = env | {"NETRC": file.name}
        yield {k: v for k, v in env.items() if not k.startswith("UV_") or k.startswith("UV_HTTP_")}
