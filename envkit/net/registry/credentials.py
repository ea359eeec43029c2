"""The logins that `docker login`, `podman login` and `apptainer registry login` have stored."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envkit.net.registry.reference import DOCKER_HUB, Reference, canonical_host
from envkit.support import process
from envkit.support.errors import BuildError, FetchError, InputError
from envkit.support.files import read_text

IDENTITY_TOKEN = "<token>"
"""As the user name, says that the secret is an OAuth refresh token."""
_HELPER_SECONDS = 120


@dataclass(frozen=True)
class Credentials:
    username: str
    secret: str = field(repr=False)
    origin: str = "the caller"

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode(errors="replace")).decode()


def credential_files() -> list[Path]:
    """Files that the user's variables name, or else the usual ones."""
    named = [Path(path) for path in [os.environ.get("REGISTRY_AUTH_FILE")] if path]
    named += [Path(folder, "config.json") for folder in [os.environ.get("DOCKER_CONFIG")] if folder]
    home = Path(os.path.expanduser("~"))
    return named or [
        home / ".docker/config.json",
        Path(os.environ.get("XDG_RUNTIME_DIR") or home / ".config", "containers/auth.json"),
        home / ".config/containers/auth.json",
        Path(os.environ.get("APPTAINER_CONFIGDIR") or home / ".apptainer", "docker-config.json"),
        Path(os.environ.get("SINGULARITY_CONFIGDIR") or home / ".singularity", "docker-config.json"),
    ]


def untied_credentials() -> Credentials | None:
    """Apptainer's and Singularity's variables, which do not say what registry they are for."""
    for prefix in ("APPTAINER_DOCKER", "SINGULARITY_DOCKER"):
        username, password = (os.environ.get(f"{prefix}_{key}") for key in ("USERNAME", "PASSWORD"))
        if username and password:
            return Credentials(username, password, f"{prefix}_USERNAME")
    return None


def find_credentials(reference: Reference) -> Credentials | None:
    for path in filter(os.path.isfile, credential_files()):
        try:
            found = _from_config(json.loads(read_text(path).strip() or "{}"), reference, path)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{path} is not a valid Docker configuration.", remedy="Mend or remove it, and log in again."
            ) from None
        if found:
            return found
    return None


def _scope(key: str) -> str:
    """Docker's keys may be URLs; Podman's may go on to name a namespace."""
    _, scheme, rest = key.rpartition("://")
    host, _, namespace = rest.partition("/")
    return f"{canonical_host(host)}/{'' if scheme else namespace}".rstrip("/") + "/"


def _from_config(config: Any, reference: Reference, path: Path) -> Credentials | None:
    def matching(table: str) -> list[Any]:
        entries = {_scope(key): value for key, value in (config.get(table) or {}).items()}
        name = f"{reference.host}/{reference.repository}/"
        return [entries[scope] for scope in sorted(entries, key=len, reverse=True) if name.startswith(scope)]

    helper = next(iter(matching("credHelpers")), config.get("credsStore"))
    if helper and (found := _from_helper(f"docker-credential-{helper}", reference.host, path)):
        return found
    for entry in matching("auths"):
        if token := entry.get("identitytoken"):
            return Credentials(IDENTITY_TOKEN, token, str(path))
        if encoded := entry.get("auth"):
            username, secret = base64.b64decode(encoded).decode().split(":", 1)
            return Credentials(username, secret, str(path))
        if entry.get("username"):
            return Credentials(entry["username"], entry.get("password", ""), str(path))
    return None


def _from_helper(program: str, host: str, path: Path) -> Credentials | None:
    server = "https://index.docker.io/v1/" if host == DOCKER_HUB else host
    remedy = f"Install or mend it, or take it out of {path}."
    try:
        done = process.capture([program, "get"], stdin=server, timeout=_HELPER_SECONDS)
    except (BuildError, subprocess.TimeoutExpired):
        raise FetchError(f"The credential helper {program} is missing or hangs.", remedy=remedy) from None
    if done.returncode and "credentials not found" in (done.stdout + done.stderr).lower():
        return None
    try:
        answer = json.loads(done.stdout)
        return Credentials(answer["Username"], answer["Secret"], program) if answer["Secret"] else None
    except (ValueError, KeyError, TypeError):
        # Its output is not shown, since it may hold the secret.
        message = f"The credential helper {program} gave no login for {host} (exit status {done.returncode})."
        raise FetchError(message, remedy=remedy) from None
