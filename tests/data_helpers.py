"""Archives, SQuAD files and a loopback mirror for the tests of reading and fetching data."""

import contextlib
import http.server
import io
import json
import tarfile
import threading
import zipfile

from tests.helpers import write
from xflax.tasks.registry import TASKS, open_folder


def read(task, root, split, language):
    return TASKS[task].read(open_folder(TASKS[task], root), split, language)


def write_rows(path, *rows):
    return write(path, "".join("\t".join(map(str, row)) + "\n" for row in rows))


def write_squad(path, *questions):
    """Each question is (id, context, answer, start)."""
    paragraphs = [
        {"context": context, "qas": [{"id": key, "question": "?", "answers": [{"text": text, "answer_start": start}]}]}
        for key, context, text, start in questions
    ]
    return write(path, json.dumps({"data": [{"paragraphs": paragraphs}]}))


def write_archive(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, {".tar": "w", ".bz2": "w:bz2"}.get(path.suffix, "w:gz")) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, path = self.server, self.server.root / self.path.lstrip("/")
        mirror.requests.append((self.path, self.headers["Range"]))
        fault = mirror.faults.pop(0) if mirror.faults else None
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault if isinstance(fault, int) else 404)
        content = path.read_bytes()
        version, start = f'"{hash(content)}"', 0
        if self.headers["Range"] and mirror.resumes and self.headers["If-Range"] in (None, version):
            start = int(self.headers["Range"][6:-1])
            if start >= len(content):
                return self.send_error(416)
        body = content[start:]
        self.send_response(206 if start else 200)
        self.send_header("ETag", version)
        self.send_header("Content-Length", len(body))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        middle = len(body) // 2
        damaged = {"cut": body[:middle], "flip": body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]}
        self.wfile.write(damaged.get(fault, body))

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve(root):
    """A mirror of `root`. Each entry of its `faults` spoils one reply: "cut", "flip" or a status code."""
    with http.server.HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.root, server.requests, server.faults, server.resumes = root, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
