from urllib.parse import parse_qs, urlsplit

import pytest

from envkit.in_image.root.oci_writer import canonical
from envkit.model.manifests import MANIFEST, Manifest, describe
from envkit.net.registry.client import connect
from envkit.net.registry.credentials import IDENTITY_TOKEN, Credentials
from envkit.support.errors import FetchError
from tests.helpers.images import noise
from tests.helpers.registry import BASIC, PASSWORD, USER, proxy

DATA = noise(300_000)
BLOB = describe("application/octet-stream", DATA)
LOGIN = Credentials(USER, PASSWORD)


@pytest.fixture
def stored(registry, name):
    connect(f"{registry.host}/{name}").put_bytes(DATA, BLOB.media_type)


def test_blobs_and_manifests_go_there_and_back(registry, name, tmp_path):
    client = connect(f"{registry.host}/{name}")
    (tmp_path / "in").write_bytes(DATA)
    assert client.get_manifest("tag") is None
    assert not client.has_blob(BLOB)
    assert client.put_file(tmp_path / "in", BLOB.media_type) == BLOB
    assert client.put_blob(BLOB, lambda: pytest.fail("sent twice")) is False
    manifest = Manifest(config=client.put_bytes(b"{}", "application/json"), layers=[BLOB]).encode()
    assert (client.put_manifest("tag", manifest), manifest) == client.get_manifest("tag")
    client.download(BLOB, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == DATA


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on_where_it_stopped(ranges, registry, name, stored):
    asked = []

    def cut(exchange):
        status, headers, body = exchange.ask_registry(
            Authorization=BASIC, **({} if ranges else {"Range": ""})
        )
        asked.append(exchange.headers["Range"])
        exchange.answer(status, headers, body[: 50_000 * (1 if ranges else len(asked))])

    with proxy(registry, cut) as host:
        assert b"".join(connect(f"{host}/{name}").chunks(BLOB)) == DATA
    assert asked == [None, *(f"bytes={start}-" for start in range(50_000, 300_000, 50_000))]


def test_a_busy_registry_and_a_cut_upload_are_tried_again(registry, name):
    faults = {"HEAD": [429], "POST": [503], "PUT": [None]}

    def flaky(exchange):
        if not faults[exchange.command]:
            exchange.forward(Authorization=BASIC)
        elif status := faults[exchange.command].pop():
            exchange.answer(status, {"Retry-After": "0"})

    with proxy(registry, flaky) as host:
        connect(f"{host}/{name}").put_bytes(DATA, BLOB.media_type)
    assert not any(faults.values())
    assert connect(f"{registry.host}/{name}").has_blob(BLOB)


@pytest.mark.parametrize("body", [DATA[::-1], DATA + b"more"], ids=["changed", "longer"])
def test_wrong_bytes_leave_no_file(body, registry, name, tmp_path):
    with (
        proxy(registry, lambda it: it.answer(200, body=body)) as host,
        pytest.raises(FetchError, match="match"),
    ):
        connect(f"{host}/{name}").download(BLOB, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("headers", "message"),
    [({"Content-Type": "text/html"}, "not an OCI"), ({"Content-Type": MANIFEST}, "match")],
)
def test_something_else_in_place_of_a_manifest_is_refused(headers, message, registry, name):
    with (
        proxy(registry, lambda it: it.answer(200, headers, b"{}")) as host,
        pytest.raises(FetchError, match=message),
    ):
        connect(f"{host}/{name}").get_manifest(BLOB.digest)


def test_the_login_does_not_follow_a_redirect_to_another_server(registry, name, stored):
    seen = []

    def storage(exchange):
        seen.append(exchange.headers["Authorization"])
        exchange.forward(Authorization=BASIC)

    def front(exchange):
        if exchange.headers["Authorization"] != BASIC:
            return exchange.forward()
        return exchange.answer(307, {"Location": f"http://{other}{exchange.path}"})

    with proxy(registry, storage) as other, proxy(registry, front) as host:
        assert connect(f"{host}/{name}", credentials=LOGIN).read(BLOB) == DATA
    assert seen == [None]


@pytest.mark.parametrize(
    "login", [LOGIN, Credentials(IDENTITY_TOKEN, "refresh")], ids=["password", "identity"]
)
def test_tokens_are_fetched_widened_for_a_push_and_renewed(login, registry, name):
    tokens = {}

    def guard(exchange):
        if exchange.path.startswith("/token"):
            form = parse_qs(urlsplit(exchange.path).query or exchange.body().decode())
            if exchange.headers["Authorization"] != BASIC and form.get("refresh_token") != ["refresh"]:
                return exchange.answer(401)
            tokens[f"Bearer t{len(tokens)}"] = form["scope"][0]
            key = "token" if exchange.command == "GET" else "access_token"
            return exchange.answer(200, body=canonical({key: f"t{len(tokens) - 1}"}))
        needed = f"repository:{name}:pull" + ",push" * (exchange.command in ("POST", "PUT"))
        if tokens.get(exchange.headers["Authorization"], "").startswith(needed):
            return exchange.forward(Authorization=BASIC)
        exchange.body()
        return exchange.answer(401, {"WWW-Authenticate": f'Bearer realm="http://{host}/token",service="s"'})

    with proxy(registry, guard) as host:
        client = connect(f"{host}/{name}", credentials=login)
        client.put_bytes(DATA, BLOB.media_type)
        assert [scope.rpartition(":")[2] for scope in tokens.values()] == ["pull", "pull,push"]
        tokens.update(dict.fromkeys(tokens, "expired"))
        assert client.read(BLOB) == DATA
        with pytest.raises(FetchError, match="refused the login of bob"):
            connect(f"{host}/{name}", credentials=Credentials("bob", "wrong")).has_blob(BLOB)


def test_plain_http_off_loopback_needs_the_flag(registry, name, stored, monkeypatch):
    monkeypatch.setattr("envkit.net.registry.session.is_loopback", lambda host: False)
    with pytest.raises(FetchError, match="does not speak HTTPS"):
        connect(f"{registry.host}/{name}").has_blob(BLOB)
    assert connect(f"{registry.host}/{name}", plain_http=True).has_blob(BLOB)
