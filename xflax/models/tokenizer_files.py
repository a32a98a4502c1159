"""Loads a checkpoint's Transformers tokenizer, and holds it to the tokenizer.json that the model came with."""

import json
import logging
import os
from typing import Any

from xflax.errors import Outage, UserError
from xflax.models.hub import ModelFiles
from xflax.progress import log

# Case, accents in both encodings, wide letters, digits, punctuation and scripts with no spaces.
_PROBE = "The naïve Café's cafe\u0301, ＡＢＣ 12.5% (x_y)-z? Привет नमस्ते 北京です。แมว"


def load_backend(name: str, source: str = "file") -> Any:
    """Of a hub name or folder. `source` is Model.tokenizer."""
    # Otherwise Transformers warns on import that PyTorch is absent.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    model = ModelFiles(name)
    try:
        with model.fetching("tokenizer"):
            # Without a commit, Transformers would ask the hub for its newest, and move the cache on to that.
            backend = AutoTokenizer.from_pretrained(model.name, revision=model.commit())
            is_rebuilt = isinstance(backend, PreTrainedTokenizerFast) and type(backend) is not PreTrainedTokenizerFast
            if source == "file" and is_rebuilt and _differs_from_file(backend, model):
                log.info(
                    f"{name}: its tokenizer.json disagrees with the {type(backend).__name__} that Transformers 5 "
                    "builds in its place. The file is used. For a model that was trained on the other's pieces, set "
                    "Model.tokenizer = 'class'."
                )
                kept = {**backend.special_tokens_map, "model_input_names": backend.model_input_names}
                filed = PreTrainedTokenizerFast.from_pretrained(model.name, revision=model.commit(), **kept)
                if hasattr(backend, "src_lang"):  # Only its class can name a language.
                    for step in ("normalizer", "pre_tokenizer", "model", "decoder"):
                        setattr(backend.backend_tokenizer, step, getattr(filed.backend_tokenizer, step))
                else:
                    backend = filed
    except (Outage, UserError):
        raise
    except ImportError as error:
        extra = " The 'xlm' extra installs XLM's word splitters." * ("XLM" in str(error))
        raise UserError(f"{name}: {str(error).strip()}{extra}") from None
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{name}: its tokenizer cannot be loaded: {str(error).strip().splitlines()[0]}") from None
    # Without vocabulary files Transformers builds a tokenizer that reads every word as unknown.
    if len(backend) <= len(backend.all_special_tokens) + 1:
        raise UserError(f"{name}: has no tokenizer files. Copy in those of the model that it was trained from.")
    return backend


def _differs_from_file(backend: Any, model: ModelFiles) -> bool:
    """Transformers 5 takes only the vocabulary from tokenizer.json, and the steps from the tokenizer's class."""
    from tokenizers import Tokenizer

    if not (path := model.get("tokenizer.json")):
        return False
    described, built = json.loads(path.read_bytes()), backend.backend_tokenizer
    if described["model"].get("type") not in (None, type(built.model).__name__):
        return True
    # Building the vocabulary again would take seconds.
    no_words = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    filed = Tokenizer.from_str(json.dumps(described | {"model": no_words, "added_tokens": []}))
    for step in ("normalizer", "pre_tokenizer"):
        # tokenizer_config.json has always had the last word on these two: for case, accents and a leading space.
        kinds = {type(getattr(side, step)).__name__ for side in (filed, built)}
        if kinds in ({"BertNormalizer"}, {"ByteLevel"}):
            setattr(filed, step, getattr(built, step))
    # mBART's file frames a text in whichever language was set when it was saved.
    is_framed_otherwise = not hasattr(backend, "src_lang") and _framed(filed, built) != _framed(built, built)
    return is_framed_otherwise or _words(filed) != _words(built)


def _words(tokenizer: Any) -> list[str]:
    text = tokenizer.normalizer.normalize_str(_PROBE) if tokenizer.normalizer else _PROBE
    return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)] if tokenizer.pre_tokenizer else [text]


def _framed(tokenizer: Any, built: Any) -> list[int]:
    """A file with no step that adds special tokens leaves them to the class."""
    empty, step = built.encode("", add_special_tokens=False), tokenizer.post_processor
    adds = step is not None and step.num_special_tokens_to_add(True)
    step = step if adds else built.post_processor
    return step.process(empty, empty).ids if step else []
