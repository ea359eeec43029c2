"""No credential reaches a message or a rendered file."""

import pytest

from envkit import Stack
from envkit.in_image.common import redaction
from envkit.in_image.common.redaction import holds_token, redact
from envkit.model.config import Config
from envkit.net import http
from envkit.net.addresses import Addresses
from envkit.render.addresses import address_words, public_addresses
from envkit.support.errors import FetchError, InputError
from tests.builder.faults.harness import mirror
from tests.helpers import envkit
from tests.helpers.stacks import define

SECRET = "Zk3x9Qm2Lp7w"


@pytest.fixture(autouse=True)
def _nothing_learned(monkeypatch):
    monkeypatch.setattr(redaction, "_learned", {})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@host/a", "https://host/a"),
        ("https://me:p@w@host/a", "https://host/a"),
        ("at https://me:p/w#x?y@host/a: no", "at https://host/a: no"),
        ("a @ https://me:p w@host/a", "a @ https://host/a"),
        ("https:/me:pw@host/a", "https:/host/a"),
        ("https//me:pw@host/a", "https//host/a"),
        ("https://host/t/ab-12/channel/x.conda", "https://host/t/***/channel/x.conda"),
        ("(https://host/a?page=2&X-Amz-Signature=abc)", "(https://host/a?page=2&X-Amz-Signature=***)"),
    ],
)
def test_the_usual_forms_of_a_credential_are_taken_out(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "git+https://host:8443/team/repo@0123abc",
        "docker://host:5000/team/stack@sha256:00",
        "http://[::1]:80/a@b",
        "https://host: ask me@example.org",
        "https://host:8443 is down, so ask me@example.org",
        "https://host/pool/main/t/tar/tar_1.deb",
    ],
)
def test_other_urls_stay_as_they_are(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "path",
    [
        "artifactory/api/pypi/pypi-remote/simple",
        "MyOrg/_packaging/PyPI/pypi/simple/",
        "api/v4/projects/1234567/packages/pypi/simple",
        "compute/cuda/repos/debian12/x86_64",
        "whl/cu130",
        "archive/debian/20260101T000000Z",
    ],
)
def test_ordinary_mirror_paths_are_not_taken_for_tokens(path):
    assert not holds_token(f"https://mirror.example/{path}")


@pytest.mark.parametrize(
    "rest",
    [f"{SECRET}/org/simple/", f"priv/{SECRET[:4]}/simple", f"simple?t={SECRET}", f"a/{'Zk3x' * 9}/simple"],
)
def test_an_address_with_a_token_is_a_build_secret_only(rest):
    addresses = Addresses(Config(mirrors={"pypi": f"https://mirror.example/{rest}"}), {}, "")
    text = public_addresses(addresses, ["pypi"])
    assert SECRET[:4] not in text and "\npypi=" not in text and "build secret `mirrors`" in text
    assert address_words(addresses, ["pypi"]) == [f"pypi=https://mirror.example/{rest.rstrip('/')}"]


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"HF_TOKEN": "hf_" + SECRET * 3}},
        {"env": {"PIP_INDEX_URL": f"https://me:{SECRET}@index.invalid/simple"}},
        {"index": [{"name": "own", "url": f"https://index.invalid/simple?private_token={SECRET}"}]},
        {"dependencies": [f"a @ https://files.invalid/a-1-py3-none-any.whl?X-Amz-Signature={SECRET}"]},
    ],
)
def test_a_token_in_a_definition_is_not_locked(keys, cache, tmp_path):
    with pytest.raises(InputError, match="would reach the lock") as refusal:
        Stack.open(define(tmp_path, **keys), cache=cache).lock()
    assert SECRET not in str(refusal.value) and not (tmp_path / "stack.lock").exists()


def test_a_malformed_urls_error_has_no_piece_of_its_password():
    with pytest.raises(FetchError, match="not a valid URL") as refusal:
        http.get(f"http://me:{SECRET}/x@127.0.0.1/simple")
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("origin", "address", "status"),
    [
        ("conda-forge", "http://{host}/t/{secret}/conda-forge", 1),
        ("conda-forge", "http://me:{secret}/x@{host}/conda-forge", 2),
        ("conda-forge", "me:{secret}@{host}/conda-forge", 2),
        ("pypi", "http://{host}/{secret}/simple", 1),
        ("pypi", "http://me:x {secret}#@{host}/simple", 2),
    ],
)
def test_a_failed_lock_shows_no_secret(origin, address, status, tmp_path):
    definition = 'python = "3.12"\ncuda = "13.0"\ngpus = ["h100"]\nplatforms = ["x86_64"]\n'
    definition += 'dependencies = ["idna"]\n'
    (tmp_path / "stack.toml").write_text(definition)
    with mirror(lambda asked: asked.refuse(400)) as server:
        address = address.format(host=server.url.removeprefix("http://"), secret=SECRET)
        (tmp_path / "config.toml").write_text(f'[mirrors]\n{origin} = "{address}"\n')
        env = {"ENVKIT_CONFIG": tmp_path / "config.toml", "ENVKIT_DEBUG": "1"}
        done = envkit("lock", tmp_path / "stack.toml", "--json", env=env, status=status)
    assert "error" in done.stderr and SECRET not in done.stdout + done.stderr
