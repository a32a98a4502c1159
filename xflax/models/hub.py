"""The files of a Hugging Face model or an adapter, from a folder, a bucket or the hub."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16, which safetensors needs.
import numpy as np
from safetensors import SafetensorError, safe_open

from xflax import files
from xflax.errors import Outage, UserError
from xflax.formats.text import read_json
from xflax.hub_errors import is_passing, transfer_error
from xflax.models.torch_pickle import TensorLoader, read_torch_tensors

# Each in the order of preference.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter.safetensors", "pytorch_adapter.bin")
LORA_WEIGHTS, LORA_LABELS = ("adapter_model.safetensors", "adapter_model.bin"), "xflax_head_config.json"
# Beside an adapter that was trained with other special tokens than its model's tokenizer adds.
TRAINED_WITH = "xflax_text_config.json"
# sentence-transformers' list of a model's modules, and the files in their folders.
SENTENCE_MODULES, _MODULE_FILE = (
    "modules.json",
    re.compile(r"\d+_\w+/(config\.json|model\.safetensors|pytorch_model\.bin)"),
)
HEAD_WEIGHTS = ("model_head.safetensors", "pytorch_model_head.bin")
_OTHER_WEIGHTS = (".h5", ".msgpack", ".onnx", ".ot", ".pt", ".pth")
# Configs, and the vocabulary files of all of Transformers' tokenizers. Model cards and a trainer's state are neither.
_CONFIG_OR_VOCABULARY = re.compile(
    r"[\w-]*(config|token|vocab|merges|dict|normalizer|emoji|word_|byte_maps)[\w.-]*\.(json|txt)"
    r"|\w[\w.-]*\.(model|spm|codes|tokenizer|tiktoken)"
)
# Hashing smaller files again takes no time.
_LARGE_BYTES = 16 << 20

# By hub name.
_revisions: dict[str, str] = {}


@contextlib.contextmanager
def pinned(revisions: Sequence[str]) -> Iterator[None]:
    """Inside, each "name@revision" is read at that revision, wherever the hub or its cache have moved on to."""
    before = dict(_revisions)
    _revisions.update(entry.rpartition("@")[::2] for entry in revisions)
    try:
        yield
    finally:
        _revisions.clear()
        _revisions.update(before)


def adapter_folder(name: str) -> str:
    """A run that trained a language adapter stands for that adapter."""
    inside = files.as_path(name) / "checkpoints" / "language_adapter" / "model"
    return str(inside) if inside.is_dir() else name


class ModelFiles:
    """Downloads each file of a hub model when it is first needed, all from one commit."""

    def __init__(self, name: str) -> None:
        location = files.as_path(name)
        if files.is_remote(location):
            location = _local_copy(location)
        self.folder = location if location.is_dir() else None
        if self.folder is None and _is_path(name):
            raise UserError(f"{name}: no such model folder.")
        self.name = str(location) if self.folder else name
        self._revision = _revisions.get(name)
        self._snapshot: Path | None = None

    @property
    def short_name(self) -> str:
        """Without a local path."""
        return self.folder.name if self.folder else self.name

    @staticmethod
    def are_at_hand(name: str) -> bool:
        """Whether they can be read without the hub."""
        if files.as_path(name).is_dir():
            return True
        return not _is_path(name) and ModelFiles(name)._is_downloaded()

    def get(self, *filenames: str) -> Path | None:
        """The first of these that it has. The cache comes first, so that a model that is there needs no network."""
        if self.folder is not None:
            return next((self.folder / name for name in filenames if (self.folder / name).exists()), None)
        return next((path for find in (self._cached, self._fetch) for name in filenames if (path := find(name))), None)

    def commit(self) -> str | None:
        """Of a hub model."""
        if self.folder is None and self._snapshot is None:
            self.get(*files.FOLDER_MARKERS, "tokenizer_config.json", "tokenizer.json")
        return self._snapshot.name if self._snapshot else None

    def settings(self) -> dict[str, Any]:
        if not (path := self.get("config.json")):
            if self.folder and self.get("adapter_config.json"):
                raise UserError(f"{self.name}: is an adapter. Give it as Adapter.task, and its model as --model.")
            raise UserError(f"{self.name}: has no config.json. Give a Hugging Face model's name or folder.")
        settings = read_json(path)
        if not isinstance(settings, dict):
            raise UserError(f"{path}: expected a JSON object.")
        return settings

    def weight_files(self) -> list[Path]:
        if not (path := self.get(*_WEIGHT_FILES)):
            raise UserError(f"{self.name}: has no weights. Expected one of {', '.join(_WEIGHT_FILES)}.")
        if path.suffix != ".json":
            return [path]
        shards = {name: self.get(name) for name in sorted(set(read_json(path)["weight_map"].values()))}
        if absent := [name for name, shard in shards.items() if shard is None]:
            raise UserError(f"{path}: names {absent[0]}, which is missing.")
        return [shard for shard in shards.values() if shard]

    def tensors(self) -> dict[str, TensorLoader]:
        return {name: load for path in self.weight_files() for name, load in read_tensors(path).items()}

    def weights_hash(self) -> str:
        """SHA-256 of the weight file, or of its shards' hashes."""
        digests = [self.digest(path) for path in self.weight_files()]
        return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()

    def config_hashes(self, *usual: str) -> dict[str, str]:
        """Of a folder's configs and vocabularies. On the hub, of the `usual` ones: the commit stands for the rest."""
        names = sorted(path.name for path in self.folder.iterdir() if path.is_file()) if self.folder else usual
        paths = (self.get(name) for name in names if _CONFIG_OR_VOCABULARY.fullmatch(name))
        return {path.name: files.sha256(path) for path in paths if path}

    def module_hashes(self) -> dict[str, str]:
        """Of a folder's sentence-transformers modules."""
        if not (self.folder and (listed := self.get(SENTENCE_MODULES))):
            return {}
        paths = {path.relative_to(self.folder).as_posix(): path for path in sorted(self.folder.glob("*/*"))}
        own = {name: self.digest(path) for name, path in paths.items() if _MODULE_FILE.fullmatch(name)}
        return {SENTENCE_MODULES: files.sha256(listed)} | own

    def digest(self, path: Path) -> str:
        # The hub's cache links a large file to a blob named by its SHA-256. That may link on to one named otherwise.
        blob = path.readlink().name if self.folder is None and path.is_symlink() else ""
        if len(blob) == 64:
            return blob
        if (status := path.stat()).st_size < _LARGE_BYTES:
            return files.sha256(path)
        return _remembered_hash(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @contextlib.contextmanager
    def fetching(self, what: str) -> Iterator[None]:
        """Around another library's downloads: tells an outage from other errors."""
        try:
            yield
        except Exception as error:
            if self.folder is None and is_passing(error):
                raise self._failure(what, error) from None
            raise

    def _failure(self, what: str, error: BaseException) -> Exception:
        cause = f"The model {self.name!r} is not a folder, and its {what} cannot be fetched from the Hugging Face hub"
        cause += f" ({files.cause_of(error)})."
        if is_passing(error):
            return Outage(f"{cause} Run the same command again when the hub can be reached.")
        return UserError(
            f"{cause} Check the name and the network, or download the model elsewhere and give its folder."
        )

    def _cached(self, filename: str) -> Path | None:
        cached = self._in_cache(filename)
        return self._kept_to(Path(cached)) if isinstance(cached, str) else None

    def _in_cache(self, filename: str) -> Any:
        """Its path, a mark that the hub has no such file, or None."""
        from huggingface_hub import errors, try_to_load_from_cache

        try:
            return try_to_load_from_cache(self.name, filename, revision=self._revision)
        except errors.HFValidationError as error:
            raise self._failure(filename, error) from None

    def _fetch(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        if self._in_cache(filename) is not None:
            return None
        try:
            return self._kept_to(Path(hf_hub_download(self.name, filename, revision=self._revision)))
        except errors.RemoteEntryNotFoundError:
            return None
        except (transfer_error(), errors.HFValidationError, OSError) as error:
            # `hf download` fetches all of a model, and leaves no mark for the files that it lacks.
            if isinstance(error, errors.LocalEntryNotFoundError) and self._is_downloaded():
                return None
            raise self._failure(filename, error) from None

    def _kept_to(self, path: Path) -> Path:
        if self._snapshot is None:
            self._snapshot = next(folder for folder in path.parents if folder.parent.name == "snapshots")
            self._revision = self._snapshot.name
        return path

    def _is_downloaded(self) -> bool:
        return any(map(self._cached, (*_WEIGHT_FILES, *ADAPTER_WEIGHTS, *LORA_WEIGHTS)))


def _is_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.count("/") > 1


@functools.lru_cache(64)
def _remembered_hash(path: Path, *version: int) -> str:
    return files.sha256(path)


def _local_copy(folder: Path) -> Path:
    """A model in a bucket, in the cache. Tokenizers and safetensors read only local files."""
    every = files.bucket_objects(folder)
    objects = {name: details for name, details in every.items() if "/" not in name}
    if not objects.keys() & set(files.FOLDER_MARKERS):
        raise UserError(f"{folder}: no such model folder, or it has no config.json.")
    unused = (*_OTHER_WEIGHTS, ".bin") if any(name in objects for name in _WEIGHT_FILES[:2]) else _OTHER_WEIGHTS
    versions = {name: objects[name].get("generation") for name in sorted(objects) if not name.endswith(unused)}
    versions |= {name: every[name].get("generation") for name in sorted(every) if _MODULE_FILE.fullmatch(name)}
    key = hashlib.sha256(repr((str(folder), versions)).encode()).hexdigest()[:24]
    target = files.cache_folder("models") / f"{key}-{folder.name}"
    if not target.is_dir():
        try:
            with files.writing(target), files.atomic_folder(target) as partial:
                for name in versions:
                    (partial / name).parent.mkdir(exist_ok=True)
                    files.copy_file(folder / name, partial / name)
        except OSError:
            if not target.is_dir():  # Otherwise another process finished first.
                raise
    return target


def read_tensors(path: Path) -> dict[str, TensorLoader]:
    """The tensors of a safetensors or PyTorch file, each read when its function is called."""
    if path.suffix != ".safetensors":
        return read_torch_tensors(path)
    try:
        with safe_open(path, "np") as file:
            names = list(file.keys())
    except SafetensorError as error:
        raise UserError(f"{path}: not a whole safetensors file ({error}). Download it again.") from None
    return {name: functools.partial(_read_safetensor, path, name) for name in names}


def _read_safetensor(path: Path, name: str) -> np.ndarray:
    with safe_open(path, "np") as file:
        return file.get_tensor(name)
