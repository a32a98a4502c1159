"""Scalars for TensorBoard, on a disk or in a bucket.

tensorboardX's own writer hangs when the disk is full, and uploads its whole file anew at every flush.
"""

import struct
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from xflax import files

# After so many seconds or scalars. In a bucket, each flush makes a file.
_FLUSH, _REMOTE_FLUSH = (15, 500), (120, 100_000)


class EventLog:
    """Scalars wait in a list, and a thread of its own encodes and writes them."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder, self._path = folder, _new_file(folder)
        self._interval, self._most = _REMOTE_FLUSH if files.is_remote(folder) else _FLUSH
        self._next_flush = time.time() + self._interval
        self._scalars: list[tuple[float, str, float, int]] = []
        # The second hides what an interrupted run logged after its last checkpoint.
        self._opening = _record(Event(wall_time=time.time(), file_version="brain.Event:2")) + _record(
            Event(wall_time=time.time(), step=first_step, session_log=SessionLog(status=SessionLog.START))
        )
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def scalar(self, name: str, value: float, step: int) -> None:
        self._scalars.append((now := time.time(), name, value, step))
        if now > self._next_flush or len(self._scalars) >= self._most:
            self._flush()

    def close(self) -> None:
        with self._writer:
            self._flush().result()

    def _flush(self) -> Future[None]:
        if self._writing is not None:
            self._writing.result()  # Raises if it failed.
        self._writing = self._writer.submit(self._write, self._opening, self._scalars)
        self._opening, self._scalars, self._next_flush = b"", [], time.time() + self._interval
        return self._writing

    def _write(self, opening: bytes, scalars: Sequence[tuple[float, str, float, int]]) -> None:
        content = opening + b"".join(
            _record(Event(wall_time=moment, step=step, summary={"value": [{"tag": name, "simple_value": value}]}))
            for moment, name, value, step in scalars
        )
        if not content:
            return
        if files.is_remote(self._folder):  # An object cannot grow.
            files.write_bytes(_new_file(self._folder), content)
            return
        with files.writing(self._path):
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(content)


def _record(event: Event) -> bytes:
    content = event.SerializeToString()
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(content)), content)
    )


def _new_file(folder: Path) -> Path:
    """TensorBoard reads a folder's files in the order of their names."""
    return folder / f"events.out.tfevents.{time.time():.6f}.xflax"
