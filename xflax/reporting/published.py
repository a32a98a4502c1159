"""Published scores, each as read in the source that is named. They are shown beside a user's, and never ranked."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Published:
    task: str
    metric: str
    model: str
    # With whatever makes it less than comparable.
    source: str
    # Over all the languages of the task, in its first edition.
    average: float | None = None
    by_language: Mapping[str, float] = field(default_factory=dict)
    setting: str = "zero-shot"


def _by(codes: str, *scores: float) -> dict[str, float]:
    return dict(zip(codes.split(), scores, strict=True))


_MT5 = "the README of google-research/multilingual-t5"
_VECO = "the VECO paper, second-hand"
_XQUAD = "the README of google-deepmind/xquad"
_MASAKHANE = "the result files of masakhane-io/masakhane-ner"
_MCONALA = "Wang et al., arXiv 2203.08388"
_NO_CODE_TOKENS = f"{_MCONALA}, by sacreBLEU's tokens and not code tokens"
_ONLY_PARSED = f"{_MCONALA}, without the test items that do not parse"
_ODEX = "ODEX's project page"
_XQUAD_CODES = "ar de el en es hi ru th tr vi zh"
_XQUAD_SCORES = {
    ("f1", "mBERT", 64.5): (61.5, 70.6, 62.6, 83.5, 75.5, 59.2, 71.3, 42.7, 55.4, 69.5, 58.0),
    ("f1", "XLM-R large", 76.6): (68.6, 80.4, 79.8, 86.5, 82.0, 76.7, 80.1, 74.2, 75.9, 79.1, 59.3),
    ("exact_match", "mBERT", 49.4): (45.1, 54.0, 44.9, 72.2, 56.9, 46.0, 53.3, 33.5, 40.1, 49.6, 48.3),
    ("exact_match", "XLM-R large", 60.8): (49.0, 63.4, 61.7, 75.7, 63.9, 59.7, 64.3, 62.8, 59.3, 59.0, 50.0),
}
_XTREME_AVERAGES = {
    ("xnli", "accuracy"): (65.4, 69.1, 79.2),
    ("pawsx", "accuracy"): (81.9, 80.9, 86.4),
    ("panx", "f1"): (62.2, 61.2, 65.4),
    ("mlqa", "f1"): (61.4, 48.5, 71.6),
    ("tydiqa", "f1"): (59.7, 43.6, 65.1),
}
_MASAKHANER_SCORES = {"XLM-R base": (92.2, 83.8, 85.8, 84.6), "mDeBERTa": (92.5, 85.4, 86.7, 88.3)}
_MCONALA_SCORES = {
    ("mBART", "translate-test", _NO_CODE_TOKENS): (2.38, 3.08, 2.04),
    ("mBART", "translate-train", _NO_CODE_TOKENS): (2.62, 3.51, 2.65),
    ("mBART", "zero-shot", _NO_CODE_TOKENS): (2.49, 1.81, 2.30),
    ("TranX", "translate-test", _ONLY_PARSED): (2.46, 8.41, 8.09),
    ("TranX", "translate-train", _ONLY_PARSED): (2.44, 6.09, 6.01),
    ("TAE", "translate-test", f"{_ONLY_PARSED}, and lower-cased"): (2.39, 9.88, 9.57),
}

PUBLISHED = (
    *(
        Published(task, metric, model, _MT5, average)
        for (task, metric), averages in _XTREME_AVERAGES.items()
        for model, average in zip(("mBERT", "XLM", "XLM-R large"), averages, strict=True)
    ),
    *(
        Published("xquad", metric, model, _XQUAD, average, _by(_XQUAD_CODES, *scores))
        for (metric, model, average), scores in _XQUAD_SCORES.items()
    ),
    Published("xquad", "f1", "XLM", _MT5, 59.8),
    Published("udpos", "f1", "XLM-R large", "the issue tracker of google-research/xtreme", 73.8),
    Published("mlqa", "exact_match", "XLM-R large", _VECO, 53.2),
    Published("bucc2018", "f1", "XLM-R large", _VECO, 66.0),
    Published("tatoeba", "accuracy", "XLM-R large", _VECO, 57.3),
    Published("xcopa", "accuracy", "XLM-R base", "mmBERT's repository, with its own recipe", 61.2),
    Published("xcopa", "accuracy", "XLM-R large", "XCOPA's README, which counts ht and qu as 50", 68.69),
    Published("americasnli", "accuracy", "XLM-R", "the abstract of AmericasNLI's paper", 38.48),
    Published("massive", "intent_accuracy", "XLM-R base", "MASSIVE's paper, second-hand; chosen on all dev sets", 70.6),
    *(
        Published("masakhaner2", "f1", model, _MASAKHANE, None, _by("swa hau yor zul", *scores), "in-language")
        for model, scores in _MASAKHANER_SCORES.items()
    ),
    *(
        Published("mconala", "bleu", model, source, None, _by("es ja ru", *scores), setting)
        for (model, setting, source), scores in _MCONALA_SCORES.items()
    ),
    Published("conala", "bleu", "TranX", "Xu et al. 2020, on the curated data alone", None, {"en": 27.20}),
    Published("odex", "pass@1", "code-davinci-002", _ODEX, None, _by("en es ja ru", 47.15, 47.44, 41.46, 51.87)),
    Published("odex", "pass@1", "CodeGen-350M", _ODEX, None, _by("en es ja ru", 10.32, 17.56, 7.01, 21.35)),
)
