"""chrF, BLEU and ROUGE of written texts. All are given, and one of them is the task's score."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError, error_at, excerpt
from xflax.formats.text import join_lines, read_json_lines, read_text
from xflax.tasks.scorers import ScoreArrays, Scorer, percent

# In labels/<task>/: Generate.metric, unless it is chrF.
_METRIC = "metric.txt"
_ROUGES = ("rouge1", "rouge2", "rougeL")
# Three counts for each of chrF's six orders; two lengths, and two counts for each of BLEU's four.
_CHRF, _BLEU = slice(0, 18), slice(18, 28)


@dataclass(frozen=True)
class TextOverlap(Scorer):
    """A JSON string on each line. chrF and BLEU are sacreBLEU's, and the references alone choose BLEU's tokenizer."""

    suffix = "jsonl"
    metric: str = "chrf"

    @property
    def headline(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("rougeL" if self.metric == "rouge" else self.metric,)

    def for_settings(self, experiment: Experiment) -> Scorer:
        return TextOverlap(experiment.generate.metric)

    def for_labels_in(self, folder: Path) -> Scorer:
        metric = read_text(path).strip().lower() if (path := folder / _METRIC).exists() else TextOverlap.metric
        if metric not in ("chrf", "bleu", "rouge"):
            raise UserError(f"{path}: expected chrf, bleu or rouge, found {excerpt(metric)}.")
        return TextOverlap(metric)

    def option_files(self, golds: Sequence[Any]) -> dict[str, str]:
        return {_METRIC: "" if self.metric == TextOverlap.metric else f"{self.metric}\n"}

    def format(self, predictions: Sequence[str]) -> str:
        return join_lines(json.dumps(text, ensure_ascii=False) for text in predictions)

    def read(self, path: Path) -> list[str]:
        lines = read_json_lines(path)
        for number, text in lines:
            if not isinstance(text, str):
                raise error_at(path, number, f"expected a text in JSON's quotes, found {excerpt(json.dumps(text))}.")
        return [text for _, text in lines]

    def tally(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> np.ndarray:
        """By item: chrF's counts, BLEU's, each ROUGE, and 1."""
        from sacrebleu.metrics import BLEU, CHRF

        from xflax.metrics.rouge import rouge
        from xflax.metrics.unspaced import space_out, suited_tokenizer

        # Many tokenizers compose accents, which is no error of the model's.
        predictions, gold = ([unicodedata.normalize("NFC", text) for text in side] for side in (predictions, gold))
        chrf = CHRF()._extract_corpus_statistics(predictions, [gold])
        options = {"rouge_types": _ROUGES, "use_stemmer": False, "use_aggregator": False, "tokenizer": None}
        rouges = rouge(predictions, [[text] for text in gold], **options)  # type: ignore[arg-type]
        if (tokenizer := suited_tokenizer(gold, gold)) == "unspaced":
            tokenizer, predictions, gold = None, list(map(space_out, predictions)), list(map(space_out, gold))
        bleu = BLEU(tokenize=tokenizer, force=True)._extract_corpus_statistics(predictions, [gold])
        return np.column_stack([chrf, bleu, *rouges.values(), np.ones(len(gold))])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        from sacrebleu.metrics import BLEU, CHRF

        scores = {
            name: np.array([metric._compute_score_from_stats(counts).score for counts in totals[columns].T.tolist()])
            for name, metric, columns in (("chrf", CHRF(), _CHRF), ("bleu", BLEU(), _BLEU))
        }
        return scores | dict(zip(_ROUGES, percent(totals[_BLEU.stop : -1], totals[-1]), strict=True))
