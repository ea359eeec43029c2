"""Keeps credentials out of whatever envkit shows or writes.

`redact` knows the usual forms of a credential in a URL. A token in the path or the query of a mirror has no
usual form, so each of the user's own addresses is first given to `learn_secrets`.
"""

import re

HIDDEN = "***"

# The first group is for a malformed URL, whose password holds a slash that is not percent-encoded.
_LOGIN = re.compile(r"""(?<=://)(?:[^/\s:@\[]{0,200}:(?!\d{1,5}[/?#])[^\s@]{0,2000}@)?(?:[^/\s]+@)?""")
# Malformed in other ways: a slip in the scheme, or a space in the password.
_MALFORMED_LOGIN = re.compile(r"(?i)(\bhttps?(?::/{0,2}|//))[^/\s:@\[]{1,200}:(?![\d\s])[^\n@]{1,200}@")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+(?:/conda)?/t/)[\w-]+(?=/)")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w.-]{0,40}(?:token|key|sig|secret|pass|auth|credential|jwt)[\w.-]{0,40}=)[^&#\s'\"`)]+"
)
_RUN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_BEFORE_A_TOKEN = ("t", "token", "priv")

_learned: dict[str, str] = {}
"""Secret parts of this user's addresses, and what is shown in their place."""


def _looks_like_a_token(segment: str) -> bool:
    """Names are a few words and numbers. Tokens are long, or keep changing between letters and digits."""
    if re.fullmatch(r"\d{8}T\d{6}Z", segment):
        return False  # A date in a snapshot archive.
    if re.search(r"(?i)token|secret|passw|[0-9a-f]{8}-[0-9a-f]{4}-", segment):
        return True
    return any(len(word) >= 20 or len(_RUN.findall(word)) >= 4 for word in re.split(r"[\W_]", segment))


def _tokens(address: str) -> dict[str, str]:
    rest, _, query = without_login(address).partition("://")[2].partition("?")
    segments = rest.split("/")[1:]
    found = {
        f"/{segment}": f"/{HIDDEN}"
        for previous, segment in zip(["", *segments], segments, strict=False)
        if segment and (previous in _BEFORE_A_TOKEN or _looks_like_a_token(segment))
    }
    if query:
        found[f"?{query}"] = f"?{HIDDEN}"
    return found


def holds_token(address: str) -> bool:
    """Whether the address has a query, or something like a token in its path."""
    return not address.startswith("file:") and bool(_tokens(address))


def learn_secrets(address: str) -> None:
    """Makes `redact` hide the tokens of one of the user's addresses, wherever they appear."""
    if holds_token(address):
        _learned.update(_tokens(address))


def without_login(text: str) -> str:
    """Removes the user and password from every URL in `text`. A URL stays usable."""
    return _MALFORMED_LOGIN.sub(r"\1", _LOGIN.sub("", text))


def redact(text: str) -> str:
    """Removes the user and password from every URL in `text`, and hides tokens."""
    text = without_login(text)
    for secret, shown in list(_learned.items()):
        text = re.sub(rf"{re.escape(secret)}(?![\w-])", shown, text)
    text = _CONDA_TOKEN.sub(rf"\1{HIDDEN}", text)
    return _SECRET_PARAMETER.sub(rf"\1{HIDDEN}", text)
