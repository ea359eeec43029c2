"""Which files look like secrets. None is taken from a folder, though a definition may name one by itself."""

import re
from pathlib import Path

_FOLDERS = (".ssh", ".aws", ".gnupg", ".kube")
_FILES = re.compile(
    r"\.env(\.(?!(.*\.)?(example|sample|template|dist|defaults)$).+)?|\.envrc|[._]netrc|\.pypirc|\.pgpass|\.s3cfg"
    r"|\.git-credentials|pip\.conf|\.?credentials(\.json)?|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(key|p12|pfx)"
    r"|\.?secrets?\.(env|json|toml|ya?ml)"
)
_MAY_HOLD_ONE = ("", ".env", ".json", ".pem", ".token", ".txt")
_LARGEST = 1 << 14
_CONTENT = re.compile(
    rb'(?:^|": ?")-----BEGIN [A-Z ]*PRIVATE KEY'
    rb"|\A\s*(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-|nvapi-)[\w-]{20,}\s*\Z"
    rb'|"auths"\s*:\s*\{[^}]*"auth"\s*:',
    re.MULTILINE,
)
_SETTING = re.compile(rb"(?im)^(?:export )?\w*(?:TOKEN|SECRET|PASSWORD|_KEY)=[\"']?[\w+/-]{8}")


def looks_secret(path: Path) -> bool:
    """By its name, or for a small file that is not code, by what it holds."""
    if path.is_dir():
        return path.name.lower() in _FOLDERS
    if _FILES.fullmatch(path.name.lower()):
        return True
    if path.suffix.lower() not in _MAY_HOLD_ONE or not path.is_file() or path.stat().st_size > _LARGEST:
        return False
    content = path.read_bytes()
    return bool(_CONTENT.search(content) or (path.suffix.lower() == ".env" and _SETTING.search(content)))
