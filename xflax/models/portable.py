"""Makes a copy of a saved model fit to be handed on: it names no local path, and reads text as its run did."""

import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

from xflax import files
from xflax.formats.text import read_json
from xflax.models.tokenizer import LOWERCASE, load_backend

# Where Transformers, AdapterHub and trainers note what a model was loaded from.
_PLACE_KEY = re.compile(r".*(path|_file|_dir|model_name)")


def drop_local_paths(folder: Path) -> None:
    for path in folder.glob("*config.json"):
        if (cleaned := _without_paths(settings := read_json(path))) != settings:
            _write(path, cleaned)


def lowercases(folder: Path) -> bool:
    return (folder / "config.json").exists() and bool(read_json(folder / "config.json").get(LOWERCASE))


def normalise_in_tokenizer(folder: Path, *, compose: bool, lowercase: bool) -> bool:
    """Gives the tokenizer the steps that xflax took before calling it. False if it cannot take them."""
    if not (folder / "tokenizer.json").exists():
        return False
    backend = load_backend(str(folder))
    steps: list[Any] = [{"type": "NFC"}] * compose
    steps += [{"type": "Replace", "pattern": {"String": "İ"}, "content": "i"}, {"type": "Lowercase"}] * lowercase
    description = json.loads(backend.backend_tokenizer.to_str())
    description["normalizer"] = {
        "type": "Sequence",
        "normalizers": [*steps, *filter(None, [description["normalizer"]])],
    }
    _write(folder / "tokenizer.json", description)
    # Under a model's own class name, Transformers would build that class's normaliser in place of this one.
    generic = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": backend.model_input_names}
    _write(folder / "tokenizer_config.json", read_json(folder / "tokenizer_config.json") | generic)
    return True


def space_before_words(folder: Path) -> None:
    """Byte-level pieces hold the space before a word. Training gave each word one, and a list of words has none."""
    if not (path := folder / "tokenizer.json").exists():
        return
    description = read_json(path)
    if (description.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        for step in (description["pre_tokenizer"], description.get("post_processor") or {}):
            step |= {"add_prefix_space": True} if "add_prefix_space" in step else {}
        _write(path, description)
        # Transformers builds the tokenizer anew from this.
        _write(
            folder / "tokenizer_config.json", read_json(folder / "tokenizer_config.json") | {"add_prefix_space": True}
        )


def _without_paths(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _without_paths(item, name) for name, item in value.items()}
    is_place = isinstance(value, str) and _PLACE_KEY.fullmatch(key) and value.startswith(("/", "~", ".", "gs://"))
    return PurePosixPath(value).name if is_place else value


def _write(path: Path, value: Any) -> None:
    files.write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
