"""The Hugging Face hub's file and revision endpoints on loopback, with the headers that huggingface_hub reads."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.helpers import files_in

NAME = "tiny/model"


class FakeHub(ThreadingHTTPServer):
    """One repository, as model and data set. `status` answers every request, and `cuts` ends each body halfway."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.main, self.status, self.cuts = {}, None, None, False
        self.url = f"http://127.0.0.1:{self.server_port}"

    def push(self, folder):
        contents = files_in(folder)
        self.main = hashlib.sha1(repr(sorted(contents.items())).encode()).hexdigest()
        self.commits[self.main] = contents
        return self.main


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if hub.status:
            return self._answer(hub.status)
        if match := re.fullmatch(rf"/api/(?:models|datasets)/{NAME}(?:/revision/(\w+))?", path):
            return self._answer(200, json.dumps({"id": NAME, "sha": self._commit(match[1] or "main")}).encode())
        if path.startswith(f"/api/models/{NAME}/tree/"):
            return self._answer(404, headers={"X-Error-Code": "EntryNotFound"})
        if match := re.fullmatch(rf"/api/datasets/{NAME}/tree/(\w+)", path):
            held = hub.commits[self._commit(match[1])].items()
            entries = [{"type": "file", "path": name, "size": len(content), "oid": "0" * 40} for name, content in held]
            return self._answer(200, json.dumps(entries).encode())
        if not (match := re.fullmatch(rf"(?:/datasets)?/{NAME}/resolve/(\w+)/(.+)", path)):
            return self._answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if (commit := self._commit(match[1])) not in hub.commits:
            return self._answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if (content := hub.commits[commit].get(match[2])) is None:
            return self._answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        # A large file goes by its SHA-256, and a small one by its hash in git.
        is_large = match[2].endswith((".safetensors", ".bin"))
        etag = hashlib.sha256(content) if is_large else hashlib.sha1(b"blob %d\0%s" % (len(content), content))
        headers = {"X-Repo-Commit": commit, "ETag": f'"{etag.hexdigest()}"'}
        return self._answer(200, content, headers, cut=hub.cuts)

    do_HEAD = do_GET

    def _commit(self, revision):
        return self.server.main if revision == "main" else revision

    def _answer(self, status, body=b"", headers=(), cut=False):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(monkeypatch, cache):
    import huggingface_hub
    from huggingface_hub import constants
    from transformers.utils import hub as transformers_hub

    with FakeHub() as hub:
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        monkeypatch.setattr(transformers_hub, "hf_api", lambda: huggingface_hub.HfApi(hub.url), raising=False)
        yield hub
        hub.shutdown()
