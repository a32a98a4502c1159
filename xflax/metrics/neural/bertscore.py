"""BERTScore, as the bert-score package defines it."""

import importlib.util
import itertools
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import xflax
from xflax import files
from xflax.config import Mesh
from xflax.data.packing import Sequences
from xflax.errors import UserError, error_at
from xflax.formats.text import read_lines
from xflax.metrics.neural.runner import ModelMetric, Runner, with_special_tokens
from xflax.metrics.schema import warn
from xflax.models.checkpoint import Place
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch
from xflax.models.pretrained import Pretrained
from xflax.models.tokenizer import Tokenizer

_MODELS = {
    "en": "roberta-large",
    "en-sci": "allenai/scibert_scivocab_uncased",
    "tr": "dbmdz/bert-base-turkish-cased",
    "zh": "bert-base-chinese",
}
_OTHER_LANGUAGES = "bert-base-multilingual-cased"
# The layers that bert-score's authors found to agree best with human ratings.
_TUNED_LAYERS = {
    "allenai/scibert_scivocab_cased": 9,
    "allenai/scibert_scivocab_uncased": 8,
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "bert-base-uncased": 9,
    "bert-large-uncased": 18,
    "dbmdz/bert-base-turkish-cased": 10,
    "dbmdz/distilbert-base-turkish-cased": 4,
    "distilbert-base-multilingual-cased": 5,
    "distilbert-base-uncased": 5,
    "distilbert-base-uncased-distilled-squad": 4,
    "distilroberta-base": 5,
    "roberta-base": 10,
    "roberta-large": 17,
    "roberta-large-mnli": 19,
    "xlm-mlm-100-1280": 10,
    "xlm-mlm-en-2048": 6,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
}
# The hub has since moved the oldest models under these owners.
_NEW_OWNERS = ("FacebookAI", "google-bert", "distilbert")
# Token vectors wait on the host until they are matched: 512 MB of them at most.
_VALUES_AT_ONCE = 1 << 27


def _unit_states(model: TaskModel, batch: Batch, layers: tuple[int, ...]) -> jax.Array:
    """(rows, length, layers, width)."""
    batch = batch | {"language_ids": jnp.zeros_like(batch["input_ids"])}
    states = model.encoder.hidden_states(batch, depth=max(layers))
    chosen = jnp.stack([states[layer] for layer in layers], axis=2)
    return chosen / jnp.linalg.norm(chosen, axis=-1, keepdims=True)


class BertScore(ModelMetric):
    def load(self, name: str, place: Place) -> tuple[TaskModel, Tokenizer]:
        pretrained = Pretrained(name)
        if (kind := pretrained.settings["model_type"]) in ("modernbert", "t5", "mt5"):
            raise UserError(f"{name} is a {kind} model, for which bert-score's choice of states is not reproduced.")
        model = pretrained.load(None, place=place)
        if pretrained.config.languages:
            # bert-score names no language, so XLM adds no language embedding.
            table = model.encoder.embeddings.languages.embedding
            table.set_value(place(np.zeros(table.shape, np.float32)))
        return model, pretrained.tokenizer()

    def __call__(
        self,
        predictions: Sequence[str],
        references: Sequence[Sequence[str]],
        *,
        lang: str | None,
        model_type: str | None,
        num_layers: int | None,
        idf: bool,
        all_layers: bool,
        rescale_with_baseline: bool,
        baseline_path: str | None,
        use_fast_tokenizer: bool,
        truncate: bool,
        mesh: Mesh | None,
    ) -> dict[str, Any]:
        if not (model_type or lang):
            raise UserError("give lang, such as 'en', or a model_type.")
        name = model_type or _MODELS.get(str(lang).lower(), _OTHER_LANGUAGES)
        short_name = name.partition("/")[2] if name.partition("/")[0] in _NEW_OWNERS else name
        layer = _TUNED_LAYERS.get(short_name) if num_layers is None else num_layers
        if layer is None and not all_layers:
            raise UserError(f"no layer is known to be best for {name}. Set num_layers.")
        baseline_file = _find_baseline(baseline_path, lang, short_name) if rescale_with_baseline else None
        runner = self.runner(name, mesh)
        depth = runner.model.encoder.config.layers
        layers = tuple(range(depth + 1)) if all_layers or layer is None else (layer,)
        if layers[-1] > depth:
            raise UserError(f"num_layers is {layer}, but {name} has only {depth} layers.")
        baseline = _read_baseline(baseline_file, layers) if baseline_file else 0
        if runner.text.model_type in ("bert", "distilbert") and not use_fast_tokenizer:
            # BERT's Python tokenizer, bert-score's default, composes accents; the fast one does not.
            predictions, references = _composed(predictions), [_composed(golds) for golds in references]
        scores = (_score(runner, predictions, references, layers, idf, truncate) - baseline) / (1 - baseline)
        precision, recall, f1 = (scores if all_layers else scores[:, 0]).T.tolist()
        rescaling = ("-custom-rescaled" if baseline_path else "-rescaled") if baseline_file else ""
        hashcode = f"{name}_L{layer}_{'idf' if idf else 'no-idf'}_version=xflax-{xflax.__version__}{rescaling}"
        hashcode += "_fast-tokenizer" * use_fast_tokenizer
        return {"precision": precision, "recall": recall, "f1": f1, "hashcode": hashcode}


def _composed(texts: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts]


def _score(
    runner: Runner,
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    layers: tuple[int, ...],
    idf: bool,
    truncate: bool,
) -> np.ndarray:
    """(examples, layers, 3): precision, recall and F1."""
    tokenizer, config = runner.text, runner.model.encoder.config
    examples = [(prediction, *golds) for prediction, golds in zip(predictions, references, strict=True)]
    texts = list(dict.fromkeys(itertools.chain.from_iterable(examples)))
    prefix = tokenizer.word_prefix if tokenizer.model_type == "roberta" else ""
    tidied = [text.strip() and prefix + text.strip() for text in texts]
    max_length = min(config.max_length, tokenizer.backend.model_max_length)
    rows = dict(zip(texts, with_special_tokens(tokenizer, tidied, max_length, truncate), strict=True))
    if empty := sum(any(len(rows[text]) == len(tokenizer.single.tokens) for text in example) for example in examples):
        warn(f"{empty} example(s) have an empty prediction or reference, which scores 0.")

    weight_of = np.ones(config.vocab_size)
    weight_of[list(tokenizer.single.tokens)] = 0
    if idf:
        documents = [set(rows[text]) for golds in references for text in golds]
        weight_of[:] = math.log(len(documents) + 1)
        for piece, count in Counter(itertools.chain.from_iterable(documents)).items():
            weight_of[piece] = math.log((len(documents) + 1) / (count + 1))

    sizes = np.cumsum([sum(len(rows[text]) for text in example) for example in examples]) * len(layers) * config.width
    scores = []
    for _, numbers in itertools.groupby(range(len(examples)), lambda number: sizes[number] // _VALUES_AT_ONCE):
        part = [examples[number] for number in numbers]
        vectors = _embed(runner, {text: rows[text] for example in part for text in example}, layers)
        for example in part:
            predicted, *golds = ((vectors[text], weight_of[rows[text]]) for text in example)
            scores.append(np.max([_match(*predicted, *gold) for gold in golds], axis=0))
    if undefined := int(np.isnan(scores).any(axis=(1, 2)).sum()):
        warn(f"{undefined} example(s) have only tokens that every reference has, so idf leaves their scores undefined.")
    return np.array(scores)


def _embed(runner: Runner, rows: Mapping[str, list[int]], layers: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Per text: (layers, tokens, width)."""
    sequences = Sequences.from_lists(input_ids=list(rows.values()))
    states = sequences.split(runner(_unit_states, sequences, layers))
    return {text: vectors.swapaxes(0, 1) for text, vectors in zip(rows, states, strict=True)}


def _match(
    predicted: np.ndarray, predicted_weights: np.ndarray, gold: np.ndarray, gold_weights: np.ndarray
) -> np.ndarray:
    if min(len(predicted_weights), len(gold_weights)) == 2:
        return np.zeros((len(gold), 3))
    # Special tokens weigh nothing, but may be another token's best match.
    similarity = predicted @ gold.swapaxes(1, 2)
    with np.errstate(invalid="ignore", divide="ignore"):
        precision = similarity.max(axis=2) @ predicted_weights / predicted_weights.sum()
        recall = similarity.max(axis=1) @ gold_weights / gold_weights.sum()
        return np.stack([precision, recall, np.nan_to_num(2 * precision * recall / (precision + recall))], axis=1)


def _find_baseline(given: str | None, lang: str | None, model: str) -> Path:
    if given:
        return files.as_path(given)
    if lang and (package := importlib.util.find_spec("bert_score")) and package.origin:
        path = Path(package.origin).parent / "rescale_baseline" / lang.lower() / f"{model}.tsv"
        if path.is_file():
            return path
    raise UserError(
        f"rescale_with_baseline needs a baseline for {model}. Give baseline_path, or give lang and run "
        "`pip install --no-deps bert-score`, whose files are then read."
    )


def _read_baseline(path: Path, layers: tuple[int, ...]) -> np.ndarray:
    rows = []
    for number, line in enumerate(read_lines(path)[1:], 2):
        try:
            _, precision, recall, f1 = map(float, line.split(","))
        except ValueError:
            raise error_at(path, number, "expected four numbers: LAYER,P,R,F.") from None
        rows.append((precision, recall, f1))
    if len(rows) <= layers[-1]:
        raise UserError(f"{path}: has no row for layer {layers[-1]}. Expected a header, then a row per layer from 0.")
    return np.array(rows)[list(layers)]
