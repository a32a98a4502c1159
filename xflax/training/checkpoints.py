"""Numbered Orbax checkpoints of a training run.

A checkpoint is finished once it has a manifest of its files' sizes. That tells a damaged one, which is
passed over, from one that cannot be read just now, which is an error and is never deleted.
"""

import json
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint.experimental.v1.options import SerializationStatusCallback, TransferPriority

from xflax import files
from xflax.errors import StorageError, UserError
from xflax.progress import log
from xflax.runtime import hosts

MANIFEST = "manifest.json"
_FORMAT = 1
# Arrays leave the devices in batches of this size, each written before the next is fetched.
_BATCH_GB = 0.25
# An array is encoded and written in pieces of at most this size.
_FILE_BYTES = 1 << 26


class _InBatches(SerializationStatusCallback):
    """Orbax holds only arrays of this priority to its limit on host memory."""

    def key_priority(self, keypath: Any) -> TransferPriority:
        return TransferPriority.ASYNCHRONOUS_DEPRIORITIZED


# Orbax would warn of that choice at every save.
logging.getLogger("absl").addFilter(lambda record: not str(record.msg).startswith("No prioritized params"))


class Checkpoints:
    """Each host writes its own shards. The first host commits, lists and deletes.

    `guard` is called before the folder is changed, and raises if it is no longer this run's.
    """

    def __init__(self, folder: Path, keep: int, guard: Callable[[], None] = lambda: None) -> None:
        self._folder = folder if files.is_remote(folder) else folder.absolute()
        self._keep, self._guard = keep, guard
        # Otherwise, if the folder cannot be made, the writers wait minutes for it.
        options = ocp.options.AsyncOptions(create_directories_asynchronously=False)
        arrays = ocp.type_handlers.ArrayHandler(callback=_InBatches())
        handler = ocp.PyTreeCheckpointHandler(
            save_device_host_concurrent_gb=_BATCH_GB,
            type_handler_registry=ocp.type_handlers.create_type_handler_registry((jax.Array, arrays)),
            # Otherwise JAX would keep each array's host copy for as long as the array lives.
            enable_pinned_host_transfer=jax.default_backend() != "cpu",
        )
        self._orbax = ocp.AsyncCheckpointer(handler, async_options=options)
        self._finisher = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._whole = hosts.on_first(self._remove_unfinished)
        # Whether the newest that was found holds only what a finished training chose.
        self.is_final: bool = bool(self._whole) and hosts.on_first(
            lambda: json.loads(files.read_bytes(self._folder / str(self.newest) / MANIFEST)).get("is_final", False)
        )

    @property
    def newest(self) -> int | None:
        """The step of the last checkpoint that was found or begun."""
        return self._whole[-1] if self._whole else None

    def restore(self, abstract: Any) -> Any:
        """The newest checkpoint, which must exist, sharded as `abstract` is."""
        path = self._folder / str(self.newest)
        try:
            return ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(
                path, args=ocp.args.StandardRestore(abstract)
            )
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise UserError(
                f"{path}: cannot be read: {files.cause_of(error)}. Try again, or delete that folder to resume "
                "from the checkpoint before it."
            ) from None

    def save(self, step: int, tree: Any, *, is_copy: bool = False, is_final: bool = False) -> None:
        """Returns once it is written, since the host never holds the whole of it.

        If `tree` is a copy that nothing else will change, writing goes on in the background.
        """
        self.wait()
        if step == self.newest:
            return
        self._guard()
        unsent = [tree]  # Popped when it is sent, so that a copy's memory is free while the files are written.
        if not is_copy or hosts.count() > 1:  # Hosts meet in it, which only the main thread may do.
            with files.writing(self._folder / str(step)):
                self._send(step, unsent)
        self._whole.append(step)
        self._saving = self._finisher.submit(self._finish, step, unsent, is_final)
        if not is_copy:
            self.wait()

    def check(self) -> None:
        """Raises if the save in the background has failed."""
        if self._saving is not None and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._finisher.shutdown(wait=False)
        if error is None or hosts.count() == 1:  # After a failure, another host may never finish its part.
            self.wait()

    def _send(self, step: int, unsent: list[Any]) -> None:
        if unsent:
            arguments = ocp.args.PyTreeSave(unsent.pop(), ocdbt_target_data_file_size=_FILE_BYTES)
            self._orbax.save(self._folder / str(step), args=arguments)

    def _finish(self, step: int, unsent: list[Any], is_final: bool) -> None:
        path = self._folder / str(step)
        try:
            with files.writing(path):
                self._send(step, unsent)
                self._orbax.wait_until_finished()
                if hosts.is_first():
                    self._guard()
                    files.write_json(
                        path / MANIFEST, {"format": _FORMAT, "sizes": files.sizes(path), "is_final": is_final}
                    )
                    while len(self._whole) > self._keep:
                        self._remove(self._folder / str(self._whole.pop(0)))
        except StorageError:
            self._whole.remove(step)
            raise

    def _remove_unfinished(self) -> list[int]:
        """The steps that remain, oldest first."""
        whole = []
        for path in self._folder.iterdir() if self._folder.is_dir() else ():
            if not path.name.partition(".")[0].isdecimal() or not path.is_dir():
                continue
            if not (path / MANIFEST).exists():
                self._remove(path)
            elif damage := _damage(path):
                log.warning(f"The checkpoint {path} is damaged ({damage}), so it is deleted and not used.")
                self._remove(path)
            elif path.name.isdecimal():
                whole.append(int(path.name))
        return sorted(whole)

    def _remove(self, path: Path) -> None:
        (path / MANIFEST).unlink(missing_ok=True)  # First, so that what a kill leaves is plainly unfinished.
        files.remove_folder(path)


def _damage(path: Path) -> str | None:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except ValueError:
        return f"{MANIFEST} is cut off"
    if manifest.get("format") not in range(1, _FORMAT + 1):
        raise UserError(f"{path}: was written by a newer xflax. Upgrade to resume this run.")
    found = files.sizes(path)
    for name, size in manifest["sizes"].items():
        if found.get(name) != size:
            return f"{name} has {found[name]} bytes, not {size}" if name in found else f"{name} is missing"
    return None
