"""HTTP with the site's CA, proxies and netrc, and with patience."""

import functools
import logging
import netrc
import os
import re
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TypeVar

import httpx

from envkit.in_image.common import locations, retry
from envkit.in_image.common.logins import netrc_login, netrc_path
from envkit.in_image.common.redaction import redact
from envkit.net import trust
from envkit.support import process
from envkit.support.errors import FetchError, InputError, NotFoundError
from envkit.support.version import __version__

log = logging.getLogger(__name__)

T = TypeVar("T")


class _Netrc(httpx.Auth):
    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if request.url.userinfo:
            yield from httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request)
            return
        path = netrc_path()
        try:
            login = None if "Authorization" in request.headers else netrc_login(path, request.url.host)
        except netrc.NetrcParseError as error:
            raise InputError(f"{path}: line {error.lineno} is not valid netrc.") from None
        yield from (httpx.BasicAuth(*login) if login else httpx.Auth()).auth_flow(request)


def _timeout() -> float:
    text = os.environ.get("ENVKIT_HTTP_TIMEOUT", "").strip() or "120"
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text) or not float(text):
        raise InputError(f"ENVKIT_HTTP_TIMEOUT is '{text}', not a number of seconds above zero.")
    return float(text)


@functools.cache
def client() -> httpx.Client:
    return httpx.Client(
        verify=trust.context(),
        auth=_Netrc(),
        follow_redirects=True,
        timeout=httpx.Timeout(_timeout(), pool=None),
        headers={"User-Agent": f"envkit/{__version__}"},
    )


def with_retries(url: str, attempt: Callable[[], T], reached: Callable[[], int] = int) -> T:
    """Retries with back-off what a busy server or a cut connection refused.

    An attempt that takes `reached` further than it has been starts the count again.
    """

    def back_off(failures: int, error: Exception) -> None:
        reason, pause = str(error) or type(error).__name__, retry.pause_after(failures)
        failure = FetchError
        if isinstance(error, httpx.HTTPStatusError):
            status, asked = error.response.status_code, error.response.headers.get("Retry-After", "")
            reason = f"HTTP {status} {error.response.reason_phrase}"
            pause = retry.pause_after(failures, asked) if status in retry.BUSY else None
            failure = NotFoundError if status in locations.GONE else FetchError
        elif isinstance(error, httpx.InvalidURL):
            # httpx quotes the part that it cannot read, which may be a piece of the password.
            reason, pause = f"this {locations.MALFORMED}", None
        # A host that is not there will not be there in a moment either.
        elif isinstance(error, httpx.ConnectError) and failures > 1 and not reached():
            pause = None
        if pause is None:
            remedy = "Check the network, or name a mirror under [mirrors] in envkit's config."
            raise failure(f"{url}: {reason}", remedy=remedy) from None
        level = logging.INFO if failures > 1 or pause > 1 else logging.DEBUG
        log.log(level, "%s: %s. Trying again in %g s.", redact(url), reason.rstrip("."), pause)
        if process.stopping.wait(pause):
            raise KeyboardInterrupt

    return retry.retrying(attempt, (httpx.HTTPError, httpx.InvalidURL), back_off, reached)


def get(url: str, headers: dict[str, str] | None = None) -> httpx.Response:
    return with_retries(url, lambda: client().get(url, headers=headers).raise_for_status())


def download(url: str, path: Path, limit: int, advance: Callable[[int], None]) -> None:
    """Completes `path`, keeping what an earlier attempt left. It stops once past `limit` bytes."""

    def reached() -> int:
        return path.stat().st_size if path.exists() else 0

    def attempt() -> None:
        have = reached()
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        with client().stream("GET", url, headers=headers) as response:
            if response.status_code == 416:
                return
            response.raise_for_status()
            with path.open("ab" if response.status_code == 206 else "wb") as out:
                for chunk in response.iter_raw():
                    if process.stopping.is_set():
                        raise KeyboardInterrupt
                    advance(out.write(chunk))
                    if out.tell() > limit:
                        return

    with_retries(url, attempt, reached)
