"""Which files look like secrets. None is taken from a folder, though a definition may name one by itself."""

import re
from pathlib import Path

KNOWN_TOKEN = r"(?:(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|(?:github_pat_|glpat-|pypi-Ag|nvapi-)[\w-]{20,})"
"""Of Hugging Face, GitHub, GitLab, PyPI and NVIDIA."""

_FOLDERS = (".ssh", ".aws", ".gnupg", ".kube")
_FILES = re.compile(
    r"\.env(\.(?!(.*\.)?(example|sample|template|dist|defaults)$).+)?|\.envrc|[._]netrc|\.pypirc|\.pgpass|\.s3cfg"
    r"|\.git-credentials|pip\.conf|\.?credentials(\.json)?|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(key|p12|pfx)"
    r"|\.?secrets?\.(env|json|toml|ya?ml)"
)
_MAY_HOLD_ONE = ("", ".env", ".json", ".pem", ".token", ".txt")
_LARGEST = 1 << 14
_CONTENT = re.compile(
    r'(?:^|": ?")-----BEGIN [A-Z ]*PRIVATE KEY'
    rf"|\A\s*{KNOWN_TOKEN}\s*\Z"
    r'|"auths"\s*:\s*\{[^}]*"auth"\s*:',
    re.MULTILINE,
)
_SETTING = re.compile(r"(?im)^(?:export )?\w*(?:TOKEN|SECRET|PASSWORD|_KEY)=[\"']?[\w+/-]{8}")


def looks_secret(path: Path) -> bool:
    """By its name, or for a small file that is not code, by what it holds."""
    if path.is_dir():
        return path.name.lower() in _FOLDERS
    if _FILES.fullmatch(path.name.lower()):
        return True
    if path.suffix.lower() not in _MAY_HOLD_ONE or not path.is_file() or path.stat().st_size > _LARGEST:
        return False
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    return bool(_CONTENT.search(content) or (path.suffix.lower() == ".env" and _SETTING.search(content)))
