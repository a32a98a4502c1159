"""As much of Cloud Storage's JSON API as gcsfs and TensorStore use, on loopback and in memory.

With hierarchical namespace, folders are made for an object and outlive it.
"""

import base64
import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

BUCKET = "bucket"


class Emulator(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, *, is_hierarchical=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.generations, self.uploads = {}, {}, {}
        self.is_hierarchical, self.folders = is_hierarchical, set()
        # The status that every request gets, if any, and how many uploads are stored but answered with 503.
        self.outage, self.lost_replies = None, 0
        # Requests for anything but storage, such as credentials.
        self.strays = []
        self.lock, self.counter = threading.Lock(), itertools.count(1000)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def environment(self):
        """Points every Google client here, and keeps them from looking for credentials or a metadata server."""
        address = f"127.0.0.1:{self.server_port}"
        return {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "1",
            "FSSPEC_GS_TOKEN": "anon",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "NO_GCE_CHECK": "true",
            "NO_PROXY": "127.0.0.1",
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
        }

    def put(self, name, content):
        self.objects[name], self.generations[name] = content, next(self.counter)
        if self.is_hierarchical:
            self.folders |= {name[: slash.end()] for slash in re.finditer("/", name)}

    def below(self, prefix):
        with self.lock:
            return {name.removeprefix(prefix): value for name, value in self.objects.items() if name.startswith(prefix)}

    def handle_error(self, request, address):
        pass  # A client was killed.


class StorageControl:
    """In place of the gRPC client through which gcsfs learns a bucket's kind and reaches its folders."""

    def __init__(self, emulator):
        self._emulator = emulator

    async def get_storage_layout(self, name, **options):
        from google.cloud.storage_control_v2 import StorageLayout

        return StorageLayout(location_type="region", hierarchical_namespace={"enabled": self._emulator.is_hierarchical})

    async def get_folder(self, request, **options):
        return self._describe(self._existing(request.name))

    async def list_folders(self, request, **options):
        async def folders():
            for name in sorted(self._emulator.folders):
                if name.startswith(request.prefix):
                    yield self._describe(name)

        return folders()

    async def delete_folder(self, request, **options):
        from google.api_core.exceptions import FailedPrecondition

        name = self._existing(request.name)
        if self._emulator.below(name) or sum(other.startswith(name) for other in self._emulator.folders) > 1:
            raise FailedPrecondition("The folder is not empty.")
        self._emulator.folders.remove(name)

    def _existing(self, resource):
        from google.api_core.exceptions import NotFound

        name = resource.partition("/folders/")[2].rstrip("/") + "/"
        if name not in self._emulator.folders:
            raise NotFound("The folder does not exist.")
        return name

    def _describe(self, name):
        resource = f"projects/_/buckets/{BUCKET}/folders/{name}"
        return SimpleNamespace(name=resource, create_time=None, update_time=None, metageneration=1)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        length = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(length)
        if len(self.body) < length:
            raise ConnectionError
        with self.server.lock:
            status, content, *headers = self._route(url.path)
        if not isinstance(content, bytes):
            content = json.dumps(content if status < 400 else {"error": {"code": status, "message": content}}).encode()
            headers.append(("Content-Type", "application/json"))
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(content))):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, *arguments):
        pass

    def _route(self, path):
        match = re.fullmatch(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)", path)
        if not match:
            self.server.strays.append(path)
            return 404, "No such page."
        if self.server.outage:
            return self.server.outage, self.responses[self.server.outage][0]
        if match[2] == "private":
            return 401, "Anonymous caller does not have access."
        if match[2] != BUCKET:
            return 404, "The specified bucket does not exist."
        if match[1] == "/upload":
            return self._upload()
        if not match[3]:
            return 200, {"kind": "storage#bucket", "name": BUCKET}
        if not match[4]:
            return self._list()
        name, *target = (unquote(part) for part in match[4].split(f"/rewriteTo/b/{BUCKET}/o/"))
        if name not in self.server.objects:
            return 404, "No such object."
        if target:
            return 200, {"done": True, "resource": self._store(target[0], self.server.objects[name])[1]}
        if not self._generation_matches(name):
            return 412, "Precondition Failed"
        if self.command == "DELETE":
            del self.server.objects[name], self.server.generations[name]
            return 204, b""
        if self.query.get("ifGenerationNotMatch") == str(self.server.generations[name]):
            return 304, b""
        return self._download(name) if self.query.get("alt") == "media" else (200, self._describe(name))

    def _generation_matches(self, name):
        generation = self.server.generations[name] if name in self.server.objects else 0
        return self.query.get("ifGenerationMatch") in (None, str(generation))

    def _describe(self, name):
        content, time = self.server.objects[name], "2025-01-01T00:00:00.000Z"
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(content)),
            "generation": str(self.server.generations[name]),
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "timeCreated": time,
            "updated": time,
        }

    def _list(self):
        prefix, delimiter = self.query.get("prefix", ""), self.query.get("delimiter")
        items, prefixes = [], set()
        for name in sorted(self.server.objects):
            if name.startswith(prefix) and self.query.get("startOffset", "") <= name < self.query.get("endOffset", "~"):
                if delimiter and delimiter in name[len(prefix) :]:
                    prefixes.add(name[: name.index(delimiter, len(prefix)) + 1])
                else:
                    items.append(self._describe(name))
        if delimiter and self.query.get("includeFoldersAsPrefixes", "").lower() == "true":
            prefixes |= {name for name in self.server.folders if re.fullmatch(f"{re.escape(prefix)}[^/]*/", name)}
        return 200, {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def _download(self, name):
        content, generation = self.server.objects[name], ("x-goog-generation", self.server.generations[name])
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, generation
        start = int(span[1]) if span[1] else max(len(content) - int(span[2]), 0)
        part = content[start : int(span[2]) + 1 if span[1] and span[2] else None]
        if not part:
            return 416, "Request range not satisfiable"
        return 206, part, generation, ("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")

    def _upload(self):
        kind, uploads = self.query.get("uploadType"), self.server.uploads
        if number := self.query.get("upload_id"):
            name, content = uploads[number]
            content += self.body
            if self.headers.get("Content-Range", "").endswith("/*"):
                return 308, b"", ("Range", f"bytes=0-{len(content) - 1}")
            return self._store(name, bytes(content))
        if kind == "resumable":
            number = str(next(self.server.counter))
            uploads[number] = json.loads(self.body)["name"], bytearray()
            return 200, b"", ("Location", f"http://{self.headers['Host']}{self.path}&upload_id={number}")
        if kind == "media":
            return self._store(self.query["name"], self.body)
        parts = self.body.split(b"--" + self.headers.get_boundary().encode())[1:3]
        metadata, content = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1][:-1] for part in parts)
        return self._store(json.loads(metadata)["name"], content)

    def _store(self, name, content):
        if not self._generation_matches(name):
            return 412, "Precondition Failed"
        self.server.put(name, content)
        if self.server.lost_replies:
            self.server.lost_replies -= 1
            return 503, "Service Unavailable"
        return 200, self._describe(name)
