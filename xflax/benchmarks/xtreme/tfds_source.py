"""Prepared TFDS data sets as a task's source: xflax's own, and TFDS's stock ones."""

from collections.abc import Sequence
from typing import Any

from xflax.benchmarks.xtreme.languages import TYDIQA_NAMES
from xflax.benchmarks.xtreme.retrieval import from_aligned
from xflax.benchmarks.xtreme.tfds_rows import SPLIT_NAMES, Row, from_rows, question_from
from xflax.benchmarks.xtreme.translations import with_answers_in_place
from xflax.data.folder import DataFolder
from xflax.data.tfds_reading import PreparedDataset, dataset_folder
from xflax.errors import UserError
from xflax.formats.examples import Question, TaggedSentence, TextExample
from xflax.formats.squad import check_answers
from xflax.tasks.task import Task

# TFDS's bucc is not here: it keeps the gold pairs and none of the sentences that they must be mined from.
_STOCK = {
    "xnli": ("xnli", "xtreme_xnli"),
    "pawsx": ("paws_x_wiki", "xtreme_pawsx"),
    "udpos": ("xtreme_pos",),
    "panx": ("wikiann",),
    "xquad": ("xquad", "squad"),
    "mlqa": ("mlqa", "squad"),
    "tydiqa": ("tydi_qa",),
    "tatoeba": ("tatoeba",),
}
_PAWS_LABELS = {"different_meaning": "0", "paraphrase": "1"}


def _place(dataset: str, split: str, language: str) -> tuple[str, str] | None:
    """The config and the split where a data set keeps one of ours."""
    english, name = language == "en", SPLIT_NAMES.get(split)
    is_translation = split == "translate-train" and not english
    match dataset:
        case "xnli" if split in ("dev", "test"):
            return "", SPLIT_NAMES[split]
        case "xtreme_xnli" if is_translation or (split == "train" and english):
            return "", "train"
        # Its other training sets are PAWS-X's own machine translations, not XTREME's.
        case "paws_x_wiki" if name and (english or split != "train"):
            return language, name
        case "xtreme_pawsx" if is_translation:
            return language, "train"
        # Its configs for Tamil and Tagalog hold each other's treebanks.
        case "xtreme_pos" if name and language not in ("ta", "tl"):
            return f"xtreme_pos_{language}", split
        case "wikiann" | "mlqa" if name:
            return language, name
        case "squad" if split == "train" and english:
            return "v1.1", "train"
        case "xquad" if split == "test" or is_translation:
            return language, split
        case "tydi_qa" if split in ("train", "test") or is_translation:
            return "goldp", {"train": "train", "test": f"validation-{language}"}.get(split, f"{split}-{language}")
        case "tatoeba" if split == "test":
            return f"tatoeba_{language}", "train"
    return (language, name) if dataset.startswith("xflax_") and name else None


class TfdsSource:
    """`names` are data sets' names or folders, separated by commas. The first that has a split serves it."""

    def __init__(self, task: Task, names: str, notes: DataFolder) -> None:
        self.task, self._notes = task, notes
        self.hashes: dict[str, str] = {}
        self._folders = [dataset_folder(name.strip()) for name in names.split(",")]
        # Some data sets hold all the languages in the same rows.
        self._last: tuple[object, list[Row]] = (None, [])
        known = (f"xflax_{task.name}", *_STOCK.get(task.name, ()))
        for folder in self._folders:
            if folder.name not in known:
                raise UserError(
                    f"Data.tfds: {task.name} reads {', '.join(known)}, not {folder.name}. Give a data set's own "
                    "folder, without a config or a version."
                )
            if not any(PreparedDataset.find(path) for path in (folder, *folder.iterdir())):
                raise UserError(f"Data.tfds: {folder} holds no prepared version. Run its download_and_prepare().")

    def serves(self, split: str) -> bool:
        return any(self._find(split, language) for language in self.task.languages)

    def read(self, split: str, language: str) -> Any:
        if not (found := self._find(split, language)):
            return None
        name, config, dataset, stored = found
        if self._last[0] != (dataset.folder, stored):
            self._last = ((dataset.folder, stored), dataset.rows(stored))
            self.hashes["/".join(filter(None, ("tfds", name, config, stored)))] = dataset.sha256(stored)
        try:
            if name.startswith("xflax_"):
                return from_rows(self.task, language, self._last[1])
            return self._from_stock(name, split, language, self._last[1]) or None
        except KeyError as error:
            raise UserError(f"{dataset.folder}: lacks {error}, which {name} is known to have.") from None

    def _find(self, split: str, language: str) -> tuple[str, str, PreparedDataset, str] | None:
        for folder in self._folders:
            place = _place(folder.name, split, language)
            if place and (dataset := PreparedDataset.find(folder / place[0])) and dataset.has(place[1]):
                return folder.name, place[0], dataset, place[1]
        return None

    def _from_stock(self, name: str, split: str, language: str, rows: Sequence[Row]) -> Any:
        if self.task.family.example is Question:
            return self._questions(name, split, language, rows)
        if split == "test":
            reason = f"TFDS's {name} has no ids, so the predictions are not in the leaderboard's order"
            self._notes.note(reason, partial=True)
        if name == "xtreme_pos":
            self._notes.note("TFDS's xtreme_pos does not fuse multiword tokens as XTREME does", partial=True)
        if name == "tatoeba":
            sides = [[row[f"{side}_sentence"].strip() for row in rows] for side in ("source", "target")]
            return from_aligned(language, *sides)
        if self.task.family.example is TaggedSentence:
            tags = "upos" if name == "xtreme_pos" else "tags"
            return [
                TaggedSentence(str(index), language, tuple(row["tokens"]), tuple(row[tags]))
                for index, row in enumerate(rows)
            ]
        pairs = (_pair(row, language) for row in rows)
        return [
            TextExample(str(index), language, first.strip(), second.strip(), label)
            for index, (first, second, label) in enumerate(pairs)
        ]

    def _questions(self, name: str, split: str, language: str, rows: Sequence[Row]) -> Any:
        prefix = f"{TYDIQA_NAMES[language]}-" if (name, split) == ("tydi_qa", "train") else ""
        questions = [question_from(row, language) for row in rows if row["id"].startswith(prefix)]
        questions.sort(key=lambda question: question.id)
        if split == "translate-train":
            return with_answers_in_place(self._notes, f"TFDS's {name}, {language}", questions)
        for question in questions:
            check_answers(f"TFDS's {name}", question)
        return questions


def _pair(row: Row, language: str) -> tuple[str, str, str | None]:
    if "premise" not in row:
        return row["sentence1"], row["sentence2"], _PAWS_LABELS.get(row["label"])
    hypotheses = dict(zip(row["hypothesis"]["language"], row["hypothesis"]["translation"], strict=True))
    return row["premise"][language], hypotheses[language], row["label"]
