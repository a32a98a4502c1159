"""Makes a copy of a saved model fit to be handed on: it names no local path, and reads text as its run did."""

import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

from xflax import files
from xflax.formats.text import read_json
from xflax.models.framing import Frame
from xflax.models.tokenizer import Tokenizer

# Where Transformers, AdapterHub and trainers note what a model was loaded from.
_PLACE_KEY = re.compile(r".*(path|_file|_dir|model_name)")


def drop_local_paths(folder: Path) -> None:
    for path in folder.glob("*config.json"):
        if (cleaned := _without_paths(settings := read_json(path))) != settings:
            _write(path, cleaned)


def read_as_trained(folder: Path, tokenizer: Tokenizer, *, compose: bool, tags_words: bool, has_types: bool) -> bool:
    """Gives the folder's tokenizer the steps that xflax took around it. False if it needs some and cannot take them."""
    steps: list[Any] = [{"type": "NFC"}] * compose
    if tokenizer.lowercase:
        steps += [{"type": "Replace", "pattern": {"String": "İ"}, "content": "i"}, {"type": "Lowercase"}]
    # Training gave each word the space before it, and a list of words has none.
    needs_space, reframes = (
        tags_words and tokenizer.word_prefix,
        tokenizer.departs(tags_words=tags_words, has_types=has_types),
    )
    if tokenizer.restores_types:
        _update(folder / "tokenizer_config.json", {"model_input_names": tokenizer.backend.model_input_names})
    if not (steps or needs_space or reframes):
        return True
    if not (fast := tokenizer.fast()):
        return False
    description, settings = json.loads(fast.to_str()), dict[str, Any]()
    if needs_space and (description["pre_tokenizer"] or {}).get("type") == "ByteLevel":
        for step in (description["pre_tokenizer"], description["post_processor"] or {}):
            step |= {"add_prefix_space": True} if "add_prefix_space" in step else {}
        settings["add_prefix_space"] = True
    elif needs_space:
        steps.append({"type": "Prepend", "prepend": " "})
    if steps:
        own = filter(None, [description["normalizer"]])
        description["normalizer"] = {"type": "Sequence", "normalizers": [*steps, *own]}
    if reframes:
        description["post_processor"] = _template(tokenizer.backend, *tokenizer.frames(tags_words=tags_words))
    if steps or reframes:
        # Under a model's own class name, Transformers would build that class's steps in place of these.
        inputs = dict.fromkeys([*tokenizer.backend.model_input_names, *["token_type_ids"] * (reframes and has_types)])
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": list(inputs)}
    _write(folder / "tokenizer.json", description)
    _update(folder / "tokenizer_config.json", settings)
    return True


def _template(backend: Any, single: Frame, pair: Frame) -> dict[str, Any]:
    names: dict[Any, str] = {number: backend.convert_ids_to_tokens(number) for number in single.tokens + pair.tokens}

    def parts(frame: Frame) -> list[dict[str, Any]]:
        order = [*frame.opening, "A", *frame.between, "B", *frame.closing]
        return [
            {"SpecialToken" if part in names else "Sequence": {"id": names.get(part, part), "type_id": kind}}
            for part, kind in zip(order, frame.types, strict=True)
            if part != "B" or frame is pair
        ]

    specials = {name: {"id": name, "ids": [number], "tokens": [name]} for number, name in names.items()}
    return {"type": "TemplateProcessing", "single": parts(single), "pair": parts(pair), "special_tokens": specials}


def _without_paths(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _without_paths(item, name) for name, item in value.items()}
    is_place = isinstance(value, str) and _PLACE_KEY.fullmatch(key) and value.startswith(("/", "~", ".", "gs://"))
    return PurePosixPath(value).name if is_place else value


def _update(path: Path, settings: dict[str, Any]) -> None:
    _write(path, read_json(path) | settings)


def _write(path: Path, value: Any) -> None:
    files.write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
