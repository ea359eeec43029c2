"""Uploads in chunks, to a real registry behind a proxy that behaves like the hosted ones."""

from urllib.parse import parse_qs, urlsplit

import pytest

from envkit import Image
from envkit.model.manifests import describe
from envkit.net.registry.client import connect
from envkit.store.packing import pack
from envkit.support.errors import FetchError
from tests.helpers.images import make_image, noise
from tests.helpers.registry import BASIC, log_in, proxy

DATA = noise(300_000)
BLOB = describe("application/octet-stream", DATA)


@pytest.fixture
def upload(registry, name, monkeypatch):
    """Returns the range of each chunk and the length of the last request, as the proxy saw them."""
    monkeypatch.setattr("envkit.net.registry.uploads.CHUNK_SIZES", (120_000, 100_000))

    def upload(behave):
        seen = []

        def watch(exchange):
            if exchange.command in ("PATCH", "PUT"):
                seen.append(exchange.headers["Content-Range"] or int(exchange.headers["Content-Length"]))
            if not behave(exchange, seen):
                exchange.forward(Authorization=BASIC)

        with proxy(registry, watch) as host:
            connect(f"{host}/{name}").put_bytes(DATA, BLOB.media_type)
        assert connect(f"{registry.host}/{name}").read(BLOB) == DATA
        return seen

    return upload


def refuse(exchange, status):
    exchange.body()
    exchange.answer(status)
    return True


def test_a_large_blob_goes_in_chunks(upload):
    assert upload(lambda *_: False) == ["0-119999", "120000-239999", "240000-299999", 0]


def test_a_cut_costs_only_its_chunk(upload):
    seen = upload(lambda exchange, seen: exchange.command == "PATCH" and len(seen) == 2)
    assert seen == ["0-119999", "120000-239999", "120000-239999", "240000-299999", 0]


def test_half_a_chunk_that_arrived_is_not_sent_again(upload):
    status = []

    def behave(exchange, seen):
        if exchange.command == "PATCH" and len(seen) == 2:
            half = exchange.body()[:60_000]
            exchange.body = lambda: half
            changed = {"Content-Length": "60000", "Content-Range": "120000-179999"}
            _, headers, _ = exchange.ask_registry(Authorization=BASIC, **changed)
            status.append({key: value for key, value in headers if key in ("Range", "Location")})
            return True
        if exchange.command == "GET":
            exchange.answer(204, status.pop())
            return True
        return False

    assert upload(behave) == ["0-119999", "120000-239999", "180000-239999", "240000-299999", 0]


def test_an_upload_that_the_registry_cannot_resume_starts_over(upload):
    def lose_the_answer(exchange, seen):
        return exchange.command == "PATCH" and len(seen) == 2 and exchange.ask_registry(Authorization=BASIC)

    assert upload(lose_the_answer)[-4:] == ["0-119999", "120000-239999", "240000-299999", 0]


def test_a_registry_with_a_limit_on_requests_gets_smaller_chunks(upload):
    seen = upload(lambda it, _: int(it.headers.get("Content-Length", 0)) > 100_000 and refuse(it, 416))
    assert seen == ["0-119999", "0-99999", "100000-199999", "200000-299999", 0]


def test_a_registry_that_takes_no_chunks_gets_one_request(upload):
    assert upload(lambda it, _: it.command == "PATCH" and refuse(it, 405)) == ["0-119999", "0-99999", 300_000]


def test_a_registry_that_keeps_only_the_first_chunk_is_noticed_at_the_second(upload):
    def drop(exchange, seen):
        if exchange.command != "PATCH" or seen[-1].startswith("0-"):
            return False
        exchange.body()
        exchange.answer(202, {"Location": exchange.path, "Range": seen[-2]})
        return True

    assert upload(drop) == ["0-119999", "120000-239999", "0-99999", "100000-199999", 300_000]


def test_a_registry_that_goes_down_is_given_up(upload):
    with pytest.raises(FetchError, match="in 4 attempts"):
        upload(lambda exchange, seen: len(seen) > 1 and refuse(exchange, 503))


def test_a_first_push_works_where_only_a_push_token_makes_the_repository(
    registry, name, cache, tmp_path, monkeypatch
):
    def quay(exchange):
        if exchange.path.startswith("/token"):
            actions = parse_qs(urlsplit(exchange.path).query)["scope"][0].rpartition(":")[2]
            return exchange.answer(200, body=f'{{"token": "{actions}"}}'.encode())
        if exchange.headers["Authorization"] == "Bearer pull,push":
            return exchange.forward(Authorization=BASIC)
        exchange.body()
        return exchange.answer(401, {"WWW-Authenticate": f'Bearer realm="http://{host}/token",service="s"'})

    digest = pack(make_image(cache), "oci", tmp_path / "image", cache)
    with proxy(registry, quay) as host:
        for variable, value in log_in(tmp_path / "login", host).items():
            monkeypatch.setenv(variable, value)
        assert Image.open(tmp_path / "image", cache=cache).push(f"{host}/{name}:1").digest == digest
