"""A lock is relocked a year later, and built a year after that, from archives that have moved on."""

import datetime
import email.utils
import hashlib
import lzma
import subprocess

import pysequoia
import pytest

from envkit import Stack
from envkit.model.config import Config
from envkit.model.lock_file import write_lock
from envkit.model.platforms import NAMES, host_cpu
from envkit.plan import make_plan
from envkit.resolve import debian as resolver
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from tests.helpers import require
from tests.helpers.snapshots import running_debian
from tests.helpers.tiny import link, locked

ARCH = NAMES[host_cpu()].debian
DEFINITION = f"""python = "3.12"
cuda = "13.0"
gpus = ["h100"]
platforms = ["{host_cpu()}"]
profile = "minimal"
"""
NEWCOMER = f"pool/main/n/newcomer/newcomer_1.0_{ARCH}.deb"


def paragraph(name, version, path, data, requires=()):
    fields = {"Package": name, "Version": version, "Architecture": ARCH, "Depends": ", ".join(requires)}
    fields |= {"Filename": path, "Size": len(data), "SHA256": hashlib.sha256(data).hexdigest()}
    return "".join(f"{key}: {value}\n" for key, value in fields.items() if value)


def newcomer(folder):
    (folder / "DEBIAN").mkdir(parents=True)
    (folder / "DEBIAN/control").write_text(
        f"Package: newcomer\nVersion: 1.0\nArchitecture: {ARCH}\nMaintainer: a\nDescription: new\n"
    )
    (folder / "newcomer.txt").write_text("here")
    subprocess.run([require("dpkg-deb"), "-Zxz", "--build", folder], check=True, capture_output=True)
    return folder.with_suffix(".deb").read_bytes()


def signed_lists(paragraphs, date, signer):
    files = {}
    for origin, suite, text in (
        ("debian", "bookworm", paragraphs),
        ("debian-security", "bookworm-security", ""),
    ):
        data, name = lzma.compress(text.encode()), f"main/binary-{ARCH}/Packages.xz"
        release = f"Codename: {suite}\nDate: {email.utils.format_datetime(date)}\n"
        release += f"SHA256:\n {hashlib.sha256(data).hexdigest()} {len(data)} {name}\n"
        signed = pysequoia.sign(signer, release.encode(), mode=pysequoia.SignatureMode.CLEAR)
        files |= {f"{origin}/dists/{suite}/{name}": data, f"{origin}/dists/{suite}/InRelease": signed}
    return files


@pytest.mark.slow
def test_it_still_builds(warm_cache, tmp_path, monkeypatch):
    (definition := tmp_path / "stack.toml").write_text(DEFINITION)
    first = Stack.open(definition, cache=warm_cache).lock()
    store = Downloader.of(warm_cache, locked(tmp_path / "stack.lock"))
    downloads = {file: store.fetch(file) for file in make_plan(first, host_cpu(), host_cpu()).downloads()}
    debs = {it.name: it for it in first.packages if it.path.endswith((f"_{ARCH}.deb", "_all.deb"))}
    start = datetime.datetime.strptime(first.stack.debian_snapshot, resolver.SNAPSHOT_FORMAT)
    one_year, two_years = (
        start.replace(tzinfo=datetime.UTC) + datetime.timedelta(days) for days in (365, 730)
    )

    # Only the signing key stands in for Debian's. A year on, every package has a newer version.
    key = pysequoia.Tsk.generate("archive")
    (tmp_path / "debian-archive-keyring.gpg").write_bytes(bytes(key.extract_certificate()))
    added = newcomer(tmp_path / "newcomer")
    paragraphs = [paragraph("newcomer", "1.0", NEWCOMER, added, ["libc6"])]
    paragraphs += [
        paragraph(name, f"{it.version}+new1", f"pool/{name}_new_{ARCH}.deb", name.encode(), it.requires)
        for name, it in debs.items()
    ]
    with running_debian() as debian:
        debian.epochs = {name: it.version[: it.version.find(":") + 1] for name, it in debs.items()}
        debian.states[first.stack.debian_snapshot] = {
            f"{file.origin}/{file.path}": blob.read_bytes()
            for file, blob in downloads.items()
            if file.path.endswith(".deb")
        }
        state = signed_lists("\n".join(paragraphs), one_year, key.signer()) | {f"debian/{NEWCOMER}": added}
        debian.states[one_year.strftime(resolver.SNAPSHOT_FORMAT)] = state

        definition.write_text(DEFINITION + 'system-packages = ["newcomer"]\n')
        with monkeypatch.context() as patch:
            patch.setattr(resolver, "shipped", type("Shipped", (), {"DATA": tmp_path}))
            config = Config(cache_dir=warm_cache.config.cache_dir, mirrors=debian.mirrors)
            second = Stack.open(definition, cache=Cache(config)).lock()
        assert {it.sha256 for it in second.packages} - {it.sha256 for it in first.packages} == {
            hashlib.sha256(added).hexdigest()
        }
        debian.states[two_years.strftime(resolver.SNAPSHOT_FORMAT)] = {}

        # The first release moved the lock's only date on a relock.
        (date,) = {it.snapshot for it in second.packages} - {""}
        packages = tuple(it.model_copy(update={"snapshot": ""}) for it in second.packages)
        settings = second.stack.model_copy(update={"debian_snapshot": date})
        write_lock(second.model_copy(update={"packages": packages, "stack": settings}), tmp_path / "old.lock")

        for name, by_hash in (("stack.toml", 0), ("old.lock", len(debian.states[min(debian.states)]))):
            debian.requests.clear()
            with warm_cache.scratch("year") as folder:
                cache = Cache(Config(cache_dir=folder, mirrors=debian.mirrors))
                link(
                    (blob for it, blob in downloads.items() if it.origin == "conda-forge"),
                    cache.root / "blobs",
                )
                stack = Stack.open(tmp_path / name, cache=cache)
                assert stack.image().run(["sh", "-c", 'test "$(cat /newcomer.txt)" = here']) == 0
            assert sum(path.startswith("/snapshot/file/") for path in debian.requests) == by_hash
