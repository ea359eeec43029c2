"""Talking to one repository: the scheme, redirects, logging in, retries, and what a refusal means."""

import contextlib
import functools
import ipaddress
import json
import logging
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

import httpx

from envkit.in_image.common import retry
from envkit.model.manifests import MAX_DOCUMENT
from envkit.net.registry.credentials import IDENTITY_TOKEN, Credentials, credential_files, find_credentials
from envkit.net.registry.reference import DOCKER_HUB, Reference
from envkit.support import process
from envkit.support.errors import FetchError

log = logging.getLogger(__name__)

T = TypeVar("T")
Body = Callable[[], bytes | Iterable[bytes]]
"""Called for each attempt, since a stream can be sent only once."""

CONNECT_SECONDS = 15
STORE_SECONDS = 900
"""A registry answers an upload only once it has stored all of it."""
_MAX_REDIRECTS = 10


class RegistryError(FetchError):
    default_cause = "registry-failed"


class RefusedError(RegistryError):
    """The registry took the login, and would not do what was asked."""


class Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_DOCUMENT:
            raise RegistryError(
                f"{response.url.host} sent a document over the limit of {MAX_DOCUMENT} bytes."
            )
    return bytes(body)


def _complaint(response: httpx.Response) -> str:
    text = f"HTTP {response.status_code}"
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        text += ": " + "; ".join(error["message"] for error in json.loads(read_body(response))["errors"])
    return "".join(filter(str.isprintable, text[:300]))


class Session:
    def __init__(
        self,
        http: httpx.Client,
        reference: Reference,
        *,
        plain_http: bool,
        credentials: Credentials | None,
        push: bool = False,
        spare: Credentials | None = None,
    ) -> None:
        """`spare` is used only if there is no stored login, and the registry refuses a guest."""
        self._spare, self._was_guest = spare, push
        self.reference, self._http, self._plain_http = reference, http, plain_http
        host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        try:
            self._base = httpx.URL(f"{'http' if plain_http else 'https'}://{host}/v2/{reference.repository}/")
        except httpx.InvalidURL:
            raise RegistryError(f"{host} is not a valid address.") from None
        self._credentials, self._authorization = credentials, ""
        self._scope = f"repository:{reference.repository}:{'pull,push' if push else 'pull'}"
        self._login = threading.Lock()

    def back_off(self, failures: int, problem: Exception, doing: str) -> None:
        """Waits before the next attempt, or gives up."""
        host, reason = self.reference.host, str(problem).rstrip(".") or type(problem).__name__
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            raise RegistryError(
                f"The certificate of {host} is not trusted: {reason}.",
                remedy="Point SSL_CERT_FILE at a bundle that holds your site's authority.",
            ) from None
        if "WRONG_VERSION_NUMBER" in reason or "RECORD_LAYER_FAILURE" in reason:
            remedy = "If you trust the network between you and it, add --plain-http."
            raise RegistryError(f"{host} does not speak HTTPS.", remedy=remedy) from None
        asked = f"{problem.wait:.0f}" if isinstance(problem, Transient) else ""
        if (wait := retry.pause_after(failures, asked)) is None:
            unreachable = isinstance(problem, httpx.ConnectError | httpx.ConnectTimeout)
            what = f"Cannot reach the registry {host}" if unreachable else f"Could not {doing} at {host}"
            raise RegistryError(
                f"{what}, in {failures} attempts: {reason}.",
                remedy="Check the address, the network and any proxy, then run this again.",
            ) from None
        log.info("Could not %s at %s (%s). Trying again in %g s.", doing, host, reason, wait)
        if process.stopping.wait(wait):
            raise KeyboardInterrupt

    def retrying(self, doing: str, attempt: Callable[[], T], reached: Callable[[], int] = int) -> T:
        back_off = functools.partial(self.back_off, doing=doing)
        return retry.retrying(attempt, (httpx.RequestError, Transient), back_off, reached)

    @contextlib.contextmanager
    def request(
        self,
        method: str,
        path: str | httpx.URL,
        *,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
        also: Collection[int] = (),
    ) -> Iterator[httpx.Response]:
        """One attempt, logged in. `path` is under the repository. Yields a success, or a status in `also`."""
        for may_log_in in (True, True, False) if self._spare else (True, False):
            used = self._authorization
            with contextlib.closing(self._send(method, path, headers or {}, body, used)) as response:
                if response.status_code == 401 and may_log_in and self._is_registry(response.url):
                    self._log_in(response.headers.get("www-authenticate", ""), used, method)
                    continue
                if response.status_code not in also:
                    self._raise_for_status(response)
                yield response
                return

    def location(self, response: httpx.Response) -> httpx.URL:
        try:
            return response.url.join(response.headers["location"])
        except (KeyError, httpx.InvalidURL):
            raise RegistryError(f"{self.reference.host} answered with no valid Location.") from None

    def _is_registry(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._base.scheme, self._base.netloc)

    def _send(
        self, method: str, path: str | httpx.URL, headers: Mapping[str, str], body: Body | None, login: str
    ) -> httpx.Response:
        url = self._base.join(path)
        for _ in range(_MAX_REDIRECTS):
            # Blobs often come from another host, which must not see the login.
            own = {"Authorization": login} if login and self._is_registry(url) else {}
            try:
                response = self._exchange(method, url, {**headers, **own}, body)
            except httpx.ConnectError as error:
                untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
                local = url.scheme == "https" and url.netloc == self._base.netloc and is_loopback(url.host)
                if untrusted or not local or "SSL" not in str(error):
                    raise
                self._base, url = self._base.copy_with(scheme="http"), url.copy_with(scheme="http")
                continue
            if not response.has_redirect_location:
                return response
            response.close()
            url = self.location(response)
        raise RegistryError(f"{self.reference.host} redirects without end.")

    def _exchange(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: Body | None
    ) -> httpx.Response:
        local = is_loopback(url.host) and is_loopback(self._base.host)
        if url.scheme != "https" and not (url.scheme == "http" and (self._plain_http or local)):
            raise RegistryError(
                f"{self.reference.host} refers to {url.scheme}://{url.host}, which is not HTTPS.",
                remedy="If you trust the network between you and it, add --plain-http.",
            )
        usual = self._http.timeout.read
        read = STORE_SECONDS if method == "PUT" else usual
        request = self._http.build_request(
            method,
            url,
            headers={"Accept-Encoding": "identity", **headers},
            content=body() if body else None,
            timeout=httpx.Timeout(usual, connect=CONNECT_SECONDS, read=read, pool=None),
        )
        # Other clients keep no cookies, and some registries take one for a browser's session.
        request.headers.pop("Cookie", None)
        # An empty Auth keeps ~/.netrc from replacing the header.
        return self._http.send(request, stream=True, auth=httpx.Auth(), follow_redirects=False)

    def _raise_for_status(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        host, complaint = self.reference.host, _complaint(response)
        if response.status_code in retry.BUSY:
            wait = response.headers.get("retry-after", "")
            raise Transient(complaint, int(wait[:9]) if wait.isdecimal() else 0)
        if response.status_code not in (401, 403):
            raise RefusedError(f"{host} refused a request for {self.reference.repository}: {complaint}.")
        if self._credentials:
            fault = f"refused the login of {self._credentials.username}, from {self._credentials.origin},"
        else:
            fault = f"wants a login, and there is none in {credential_files()[0]},"
        raise RegistryError(
            f"{host} {fault} for {self.reference.repository} ({complaint}).",
            remedy=f"Check the name and your rights, then log in: `docker login {host}`, "
            f"`podman login {host}` or `apptainer registry login -u USER docker://{host}`.",
            cause="registry-login-refused",
        )

    def _log_in(self, challenge: str, refused: str, method: str) -> None:
        with self._login:
            if self._authorization != refused:
                return  # another thread has just logged in
            self._credentials = self._credentials or find_credentials(self.reference)
            wants_token = re.search(r"(?i)\bbearer\s", challenge)
            if self._was_guest or not wants_token:
                self._credentials = self._credentials or self._spare
            self._was_guest = True
            if wants_token:
                if method not in ("GET", "HEAD"):
                    self._scope = f"repository:{self.reference.repository}:pull,push"
                pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)
                self._authorization = f"Bearer {self._token({k.lower(): a or b for k, a, b in pairs})}"
            elif self._credentials:
                self._authorization = self._credentials.basic

    def _token(self, challenge: dict[str, str]) -> str:
        login, query = self._credentials, {"service": challenge.get("service", ""), "scope": self._scope}
        try:
            realm = httpx.URL(challenge["realm"])
            if login and login.username == IDENTITY_TOKEN:
                grant = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "envkit"}
                headers = {"Content-Type": "application/x-www-form-urlencoded"}
                response = self._exchange(
                    "POST", realm, headers, str(httpx.QueryParams(query | grant)).encode
                )
            else:
                headers = {"Authorization": login.basic} if login else {}
                response = self._exchange("GET", realm.copy_merge_params(query), headers, None)
            with contextlib.closing(response):
                if response.status_code in (401, 403) and self._spare and not login:
                    self._credentials = self._spare
                    return self._token(challenge)
                self._raise_for_status(response)
                answer = json.loads(read_body(response))
            if re.fullmatch(r"[!-~]+", token := answer.get("token") or answer["access_token"]):
                return str(token)
        except (httpx.InvalidURL, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise RegistryError(f"The login service of {self.reference.host} gave no token.")
