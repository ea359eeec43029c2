"""A Python package index on loopback, and real wheels and source archives to fill it."""

import base64
import contextlib
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from envkit.in_image.common.index_pages import project_of


def wheel(name, version, requires=(), tag="py3-none-any", files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    content = files or {f"{name.replace('-', '_')}.py": f"version = {version!r}\n"}
    content = content | {
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {text}\n" for text in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    content[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in content)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in content.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{stem}-{tag}.whl", data.getvalue()


def sdist(name, version, files):
    data = io.BytesIO()
    info = {"PKG-INFO": f"Metadata-Version: 1.0\nName: {name}\nVersion: {version}\n"}
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in (info | files).items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", data.getvalue()


@dataclass
class Index:
    url: str = ""
    files: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)

    def add(self, *packages, date="2020-01-01", yanked=False):
        """With `date=None`, the index gives no upload time."""
        for filename, data in packages:
            dated = f' data-upload-time="{date}T00:00:00Z"' if date else ""
            self.files[filename], self.attributes[filename] = (
                data,
                dated + (' data-yanked=""' if yanked else ""),
            )

    def page(self, project):
        return "".join(
            f'<a href="/files/{quote(name)}#sha256={hashlib.sha256(data).hexdigest()}"'
            f"{self.attributes[name]}>{name}</a>\n"
            for name, data in self.files.items()
            if project_of(name) == project
        ).encode()


@contextlib.contextmanager
def running_index(login=""):
    """`login` is `user:password`, if the index is to ask for one."""
    index = Index()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            index.requests.append(self.path)
            kind, _, name = unquote(self.path.partition("?")[0]).strip("/").partition("/")
            body = (index.page(name) if kind == "simple" else index.files.get(name)) or b""
            allowed = (
                not login
                or self.headers["Authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}"
            )
            self.send_response(401 if not allowed else 200 if body else 404)
            self.send_header("Content-Type", "text/html")
            self.send_header("Cache-Control", "no-store")
            self.send_header("Content-Length", str(len(body) * allowed))
            self.end_headers()
            self.wfile.write(body * (allowed and self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128  # uv opens many connections at once, and a dropped one costs a second.

    with Server(("127.0.0.1", 0), Handler) as server:
        index.url = f"http://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()
