"""BLEURT: BERT or RemBERT with a regression head, read from its TensorFlow SavedModel."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from xflax import files
from xflax.config import Mesh
from xflax.data.archives import is_archive, unpacked
from xflax.data.download import DownloadError, Remote, fetch
from xflax.data.packing import Sequences
from xflax.errors import UserError, suggest
from xflax.formats.text import read_json
from xflax.metrics.neural.runner import ModelMetric, check_cuts, regress
from xflax.models.architectures import ARCHITECTURES
from xflax.models.checkpoint import Place, fill
from xflax.models.encoder import Embeddings, EncoderConfig
from xflax.models.heads import HeadConfig, TaskModel
from xflax.models.layers import Batch, Dense

_BUCKETS = {f"bleurt-{size}-{length}": "bleurt-oss" for size in ("tiny", "base", "large") for length in (128, 512)}
_BUCKETS |= {f"BLEURT-20{depth}": "bleurt-oss-21" for depth in ("", "-D3", "-D6", "-D12")}
_BERT = ARCHITECTURES["bert"]
_WORDS = "bert/embeddings/word_embeddings"
_WIDENING = "bert/encoder/embedding_hidden_mapping_in"
_TRAINING_STATE = ("global_step", "/adam_m", "/adam_v")


class WidenedEmbeddings(Embeddings):
    """RemBERT's embeddings are narrower than its layers."""

    def __init__(self, config: EncoderConfig, narrow_width: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(replace(config, width=narrow_width), rngs=rngs)
        self.widen = Dense(narrow_width, config.width, rngs=rngs)

    def __call__(self, batch: Batch, key: jax.Array | None) -> jax.Array:
        return self.widen(super().__call__(batch, key))


@dataclass(frozen=True)
class BleurtText:
    """How a checkpoint reads text. Pieces come without special tokens."""

    pieces: Callable[[Sequence[str]], list[list[int]]]
    first_id: int
    separator_id: int
    max_length: int


def load_bleurt(folder: Path, place: Place) -> tuple[TaskModel, BleurtText]:
    settings = read_json(folder / "bleurt_config.json")
    try:
        text = _read_text_settings(folder, settings)
        config = _BERT.encoder_config(read_json(folder / settings["bert_config_file"]))
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder}: bleurt_config.json or its BERT config lacks a setting: {error}.") from None
    # In Google's BERT code "gelu" is the tanh approximation.
    config = replace(config, activation="gelu_new") if config.activation == "gelu" else config
    reader = _open_variables(folder)
    shapes = reader.get_variable_to_shape_map()

    def build() -> TaskModel:
        model = TaskModel(config, HeadConfig(kind="sequence", labels=("score",), activation="tanh"), rngs=nnx.Rngs(0))
        if f"{_WIDENING}/kernel" in shapes and _WORDS in shapes:
            model.encoder.embeddings = WidenedEmbeddings(config, shapes[_WORDS][1], rngs=nnx.Rngs(0))
        return model

    tensors = {
        name: functools.partial(reader.get_tensor, name) for name in shapes if not name.endswith(_TRAINING_STATE)
    }
    return fill(nnx.eval_shape(build), folder, tensors, _variable_name, place, transposed=False), text


def _variable_name(parameter: str) -> str:
    module, _, leaf = parameter.rpartition("/")
    if module in ("head/output", "encoder/embeddings/widen"):
        return f"{'dense' if module == 'head/output' else _WIDENING}/{leaf}"
    # Transformers took its names from this code, so its table serves.
    scope = _BERT.tensor_name(parameter, "sequence").rpartition(".")[0].replace("layer.", "layer_").replace(".", "/")
    if scope.endswith("LayerNorm"):
        return f"{scope}/{'gamma' if leaf == 'scale' else 'beta'}"
    return scope if leaf == "embedding" else f"{scope}/{leaf}"


def _open_variables(folder: Path) -> Any:
    """Only the variables are read. The saved graph is never loaded or run."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow as tf

    try:
        return tf.train.load_checkpoint(str(folder / "variables" / "variables"))
    except (tf.errors.OpError, ValueError, IndexError) as error:
        raise UserError(f"{folder}: its variables folder cannot be read ({error}). Download it again.") from None


def _read_text_settings(folder: Path, settings: Mapping[str, Any]) -> BleurtText:
    path = folder / (settings.get("vocab_file") or f"{settings['sp_model']}.model")
    if not path.is_file():
        raise UserError(f"{path}: is missing, though bleurt_config.json names it.")
    if settings.get("vocab_file"):
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        words = Tokenizer(models.WordPiece.from_file(str(path), unk_token="[UNK]", max_input_chars_per_word=200))
        words.normalizer = normalizers.BertNormalizer(lowercase=bool(settings["do_lower_case"]))
        words.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        id_of: Any = words.token_to_id

        def pieces(texts: Sequence[str]) -> list[list[int]]:
            return [encoding.ids for encoding in words.encode_batch_fast(list(texts))]
    else:
        import sentencepiece

        processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
        id_of = processor.piece_to_id

        def pieces(texts: Sequence[str]) -> list[list[int]]:
            return processor.encode(list(texts))

    first_id, separator_id = id_of("[CLS]"), id_of("[SEP]")
    if None in (first_id, separator_id) or first_id == separator_id:
        raise UserError(f"{path}: lacks [CLS] or [SEP].")
    return BleurtText(pieces, first_id, separator_id, settings["max_seq_length"])


class Bleurt(ModelMetric):
    """It reads [CLS] reference [SEP] prediction [SEP]."""

    def load(self, name: str, place: Place) -> tuple[TaskModel, BleurtText]:
        path = files.as_path(name)
        path = path if path.exists() else _download(name)
        folder = unpacked(path) if path.is_file() and is_archive(path) else path
        found = [*folder.glob("bleurt_config.json")] or [*folder.rglob("bleurt_config.json")]
        if len(found) != 1:
            raise UserError(
                f"{path}: expected one BLEURT checkpoint, with its bleurt_config.json, but found {len(found)}."
            )
        return load_bleurt(found[0].parent, place)

    def __call__(
        self, predictions: Sequence[str], references: Sequence[str], *, truncate: bool, mesh: Mesh | None
    ) -> dict[str, list[float]]:
        runner = self.runner(self.checkpoint, mesh)
        text: BleurtText = runner.text
        pairs, budget = list(zip(text.pieces(references), text.pieces(predictions), strict=True)), text.max_length - 3
        lengths = [len(gold) + len(predicted) for gold, predicted in pairs]
        check_cuts(lengths, budget, text.max_length, "pairs", truncate=truncate)
        rows, types = [], []
        for gold, predicted in pairs:
            # The longer side loses pieces first, and the prediction on a tie.
            predicted = predicted[: max(budget // 2, budget - len(gold))]
            gold = gold[: budget - len(predicted)]
            rows.append([text.first_id, *gold, text.separator_id, *predicted, text.separator_id])
            types.append([0] * (len(gold) + 2) + [1] * (len(predicted) + 1))
        return regress(runner, Sequences.from_lists(input_ids=rows, type_ids=types))


def _download(name: str) -> Path:
    known = next((known for known in _BUCKETS if known.lower() == name.lower()), None)
    if known is None:
        raise UserError(f"{name!r} is no folder, file or published checkpoint. {suggest(name, _BUCKETS)}")
    remote = Remote(f"{known}.zip", f"https://storage.googleapis.com/{_BUCKETS[known]}/{known}.zip")
    folder = files.cache_folder("bleurt")
    try:
        fetch(remote, folder)
    except DownloadError as error:
        cause = str(error).partition(" Get ")[0]
        raise UserError(f"{cause} Or get {remote.url} another way, and give that file as the config.") from None
    return folder / remote.path
