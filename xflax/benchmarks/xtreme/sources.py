"""Where XTREME's files are published, and how many examples they hold.

The addresses are those of XTREME's scripts, TensorFlow Datasets and Hugging Face's `datasets`. None has been tried.
"""

from xflax.benchmarks.xtreme import translations
from xflax.benchmarks.xtreme.checksums import SHA256
from xflax.benchmarks.xtreme.copies import copies_of
from xflax.benchmarks.xtreme.languages import ADDED, ud_release
from xflax.data.download import Remote
from xflax.data.sources import Source
from xflax.tasks.language_codes import THREE_LETTER_CODES

_FACEBOOK = "https://dl.fbaipublicfiles.com"
_GOOGLE = "https://storage.googleapis.com"
_GITHUB = "https://raw.githubusercontent.com"
_NYU = "https://cims.nyu.edu/~sbowman/xnli"
# LINDAT's addresses under xmlui/ give a web page.
_UD = "https://lindat.mff.cuni.cz/repository/server/api/core/bitstreams/handle/11234"
# XTREME's own link to WikiANN is dead. Of the two archives that replace it, only the first has a known checksum.
_WIKIANN_ZIP = "https://s3.amazonaws.com/datasets.huggingface.co/wikiann/1.1.0"
_WIKIANN_TAR = "https://www.dropbox.com/s/dl/12h3qqog6q4bjve"
_BUCC = "https://comparable.limsi.fr/bucc2018"
_SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
_TRANSLATION_FOLDERS = {
    "translate-train": {"xnli": "XNLI", "pawsx": "PAWSX", "xquad": "SQuAD", "mlqa": "SQuAD", "tydiqa": "TyDiQA-GoldP"},
    "translate-test": {"xnli": "XNLI", "pawsx": "PAWSX", "xquad": "XQuAD"},
}

_PANX_TESTS = (
    {"*": 10_000}
    | dict.fromkeys(("af", "az", "bn", "hi", "kk", "ml", "mr", "ms", "sw", "ta", "te", "tl", "ur"), 1000)
    | dict.fromkeys(("gu", "jv", "my", "pa", "qu", "yo"), 100)
)
# By language; "*" is every other. Where a split has no entry, its count is not known.
COUNTS: dict[tuple[str, str], dict[str, int]] = {
    ("xnli", "train"): {"en": 392_702},
    ("xnli", "dev"): {"*": 2490},
    ("xnli", "test"): {"*": 5010},
    ("pawsx", "train"): {"en": 49_401},
    ("pawsx", "dev"): {"*": 2000},
    ("pawsx", "test"): {"*": 2000},
    ("udpos", "test"): {"fr": 5009, "ta": 120, "th": 1000, "vi": 800, "yo": 100},
    ("panx", "train"): {
        "*": 20_000, "et": 15_000, "ta": 15_000, "bn": 10_000, "eu": 10_000, "ka": 10_000, "ml": 10_000, "tl": 10_000,
        "af": 5000, "hi": 5000, "mr": 5000, "kk": 1000, "sw": 1000, "te": 1000, "jv": 100, "my": 100, "yo": 100,
        "az": 10_000, "lt": 10_000, "gu": 100, "pa": 100, "qu": 100,
    },
    ("panx", "dev"): _PANX_TESTS,
    ("panx", "test"): _PANX_TESTS,
    ("xquad", "train"): {"en": 87_599},
    ("xquad", "test"): {"*": 1190},
    ("mlqa", "train"): {"en": 87_599},
    ("mlqa", "dev"): {"ar": 517, "de": 512, "en": 1148, "es": 500, "hi": 507, "vi": 511, "zh": 504},
    ("mlqa", "test"): {"ar": 5335, "de": 4517, "en": 11_590, "es": 5253, "hi": 4918, "vi": 5495, "zh": 5137},
    ("tydiqa", "train"): {"en": 3696},
    ("tydiqa", "test"): {
        "ar": 921, "bn": 113, "en": 440, "fi": 782, "id": 565, "ko": 276, "ru": 812, "sw": 499, "te": 669,
    },
    ("bucc2018", "dev"): {"zh": 13_589},
    ("tatoeba", "test"): {
        "*": 1000, "jv": 205, "ka": 746, "kk": 575, "ml": 687, "sw": 390, "ta": 307, "te": 234, "th": 548,
    },
}  # fmt: skip


def sources_of(task: str, split: str, language: str) -> list[Source]:
    """Where one split of one language may be had, best first; nowhere if XTREME has no such split."""
    if split in translations.SPLITS:
        published = _TRANSLATION_FOLDERS[split].get(task)
        if published is None or language in ("en", *ADDED.get(task, ())):
            return []
        home, name = "squad" if published == "SQuAD" else task, translations.file_names(task, split, language)[1]
        return [_source(f"{home}/{split}", f"{_GOOGLE}/xtreme_translations/{published}/{split}", name)]
    originals = _originals(task, split, language)
    return originals and [*originals, *copies_of(task, split, language, originals[0].remotes)]


def _originals(task: str, split: str, language: str) -> list[Source]:
    match task, split, language:
        case "xnli", "train", "en":
            return [_source(task, f"{_FACEBOOK}/XNLI", "XNLI-MT-1.0.zip")]
        case "xnli", "dev" | "test", _:
            return [_source(task, folder, "XNLI-1.0.zip") for folder in (f"{_FACEBOOK}/XNLI", _NYU)]
        case ("pawsx", "train", "en") | ("pawsx", "dev" | "test", _):
            return [_source(task, f"{_GOOGLE}/paws/pawsx", "x-final.tar.gz")]
        case "udpos", _, _:
            handle = "1-3424" if language in ADDED[task] else "1-3105"
            return [_source(task, f"{_UD}/{handle}", f"{ud_release(language)}.tgz")]
        case "panx", _, _:
            return [_source(task, _WIKIANN_ZIP, "panx_dataset.zip"), _source(task, _WIKIANN_TAR, "panx_dataset.tar")]
        case "xquad" | "mlqa", "train", "en":
            folders = _SQUAD, f"{_GITHUB}/rajpurkar/SQuAD-explorer/master/dataset"
            return [_source("squad", folder, "train-v1.1.json") for folder in folders]
        case "xquad", "test", _:
            return [_source(task, f"{_GITHUB}/deepmind/xquad/master", f"xquad.{language}.json")]
        case "mlqa", "dev" | "test", _:
            return [_source(task, f"{_FACEBOOK}/MLQA", "MLQA_V1.zip")]
        case "tydiqa", "train" | "test", _:
            ending = "train.json" if split == "train" else "dev.tgz"
            return [_source(task, f"{_GOOGLE}/tydiqa/v1.1", f"tydiqa-goldp-v1.1-{ending}")]
        case "bucc2018", "dev" | "test", _:
            part = "sample" if split == "dev" else "training"
            return [_source(task, _BUCC, f"bucc2018-{language}-en.{part}-gold.tar.bz2")]
        case "tatoeba", "test", _:
            code, folder = THREE_LETTER_CODES[language], f"{_GITHUB}/facebookresearch/LASER/main/data/tatoeba/v1"
            return [_source(task, folder, *(f"tatoeba.{code}-eng.{side}" for side in (code, "eng")))]
    return []


def _source(home: str, folder_url: str, *names: str) -> Source:
    return Source(tuple(Remote(f"{home}/{name}", f"{folder_url}/{name}", SHA256.get(name)) for name in names))
