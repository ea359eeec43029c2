import os
import ssl
from pathlib import Path

import certifi
import pytest

from envkit.net import trust


@pytest.fixture
def no_store(monkeypatch, tmp_path):
    """As in a Python whose OpenSSL was built to look in a folder that this machine lacks."""
    for name in trust._VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    assert not ssl.create_default_context().get_ca_certs()


def test_the_machines_bundle_is_found_where_openssl_does_not_look(no_store, monkeypatch, tmp_path):
    first = ssl.create_default_context(cafile=certifi.where()).get_ca_certs(binary_form=True)[0]
    (tmp_path / "site.pem").write_text(ssl.DER_cert_to_PEM_cert(first))
    monkeypatch.setattr(trust, "_SYSTEM_BUNDLES", (str(tmp_path / "other.pem"), str(tmp_path / "site.pem")))
    assert trust.context().get_ca_certs(binary_form=True) == [first]


def test_a_machine_with_no_bundle_gets_certifis_and_pips(no_store, monkeypatch, tmp_path):
    monkeypatch.setattr(trust, "_SYSTEM_BUNDLES", ())
    assert len(trust.context().get_ca_certs()) > 50
    (tmp_path / "pip.pem").write_text("the site's authority")
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "pip.pem"))
    with trust.child_environment() as env:
        text = Path(env["SSL_CERT_FILE"]).read_text()
    assert text == certifi.contents() + "\nthe site's authority"
    assert os.environ["SSL_CERT_FILE"] == str(tmp_path / "none.pem")
