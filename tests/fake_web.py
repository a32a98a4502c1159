"""The authors' servers and the hub's data sets, all on loopback."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow
import pyarrow.parquet

from xflax.data import download, http_file
from xflax.data.hub_file import HubFile

MAIN = "a" * 40
PAGE = b"<!DOCTYPE html><title>Sign in</title>"


def parquet(columns, **classes):
    """As `datasets` writes it: `classes` gives a column's names, and its cells become their numbers, or -1."""
    features = {}
    for column, names in classes.items():
        number, feature = {name: names.index(name) for name in names} | {None: -1}, {"names": names}
        feature["_type"], is_nested = "ClassLabel", isinstance(columns[column][0], list | tuple)
        features[column] = {"feature": feature, "_type": "Sequence"} if is_nested else feature
        cells = [[number[name] for name in cell] if is_nested else number[cell] for cell in columns[column]]
        columns = columns | {column: cells}
    table = pyarrow.table(columns).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    pyarrow.parquet.write_table(table, sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


class FakeWeb(ThreadingHTTPServer):
    """`files` holds bytes by real address. `faults` spoils an address: a status, "page", "wrong", or a pace."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.faults, self.asked, self.closing = {}, {}, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """A client that gives up closes its connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web = self.server
        if match := re.fullmatch(r"/(cdn|datasets)/([^/]+/[^/]+)/resolve/(\w+)/(.+)", self.path):
            return self._from_hub(HubFile(*match.groups()[1:]), match[1] == "cdn")
        address = f"https:/{self.path}"
        web.asked.append(address)
        content, fault = web.files.get(address), web.faults.get(address)
        if isinstance(fault, int) or content is None:
            return self._answer(fault or 404)
        if fault == "trickling once":
            fault = "trickling" if web.asked.count(address) == 1 else None
        if fault == "silent":
            return web.closing.wait()
        content = {"page": PAGE, "wrong": content + b"\n"}.get(fault, content)
        return self._answer(200, content, pace=fault)

    do_HEAD = do_GET

    def _from_hub(self, file, is_cdn):
        web, commit = self.server, MAIN if file.revision == "main" else file.revision
        address = file.address.replace(f"@{MAIN}", "@main")
        web.asked.append(address)
        content, fault = web.files.get(address), web.faults.get(address)
        if isinstance(fault, int) or fault == "page":
            return self._answer(200, PAGE) if fault == "page" else self._answer(fault)
        if content is None:
            return self._answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if is_cdn:
            return self._answer(200, content[::-1] if fault == "wrong" else content)
        if not file.name.endswith(".parquet"):
            etag = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            return self._answer(200, content, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})
        # A large file lies on another host, and the hub names its SHA-256.
        location = f"http://localhost:{web.server_port}{self.path.replace('datasets', 'cdn', 1)}"
        linked = {"X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Linked-Size": len(content)}
        return self._answer(302, headers={"X-Repo-Commit": commit, "Location": location} | linked)

    def _answer(self, status, body=b"", headers=(), pace=None):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        slow = len(body) if pace in ("stalled", "trickling") else 0
        for start in range(slow):
            self.wfile.write(body[start : start + 1])
            self.server.closing.wait(None if pace == "stalled" else 0.01)
        self.wfile.write(body[slow:])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(monkeypatch, cache):
    """Every address of xflax's leads here, and its limits on time are a fraction of a second."""
    from huggingface_hub import constants

    with FakeWeb() as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        real = download.Remote.address
        monkeypatch.setattr(download.Remote, "address", lambda *given: real(*given).replace("https:/", web.url))
        monkeypatch.setattr(constants, "ENDPOINT", web.url)
        template = web.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))
        monkeypatch.setattr(http_file, "HURRIED_PACE", (0.05, 5000))
        monkeypatch.setenv("XFLAX_CACHE", str(cache))
        monkeypatch.setenv("XFLAX_OFFLINE", "0")
        try:
            yield web
        finally:
            web.closing.set()
            web.shutdown()
