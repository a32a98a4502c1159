"""Which of a run folder's prediction files answer what is asked now.

Those that do not, such as a language that is left out this time, wait in set_aside/ until they are asked for again.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xflax import files
from xflax.config import Experiment
from xflax.experiment.digests import examples_digest, json_digest
from xflax.formats.examples import without_labels
from xflax.formats.text import read_json
from xflax.progress import log
from xflax.tasks.scoring import language_file, languages_in, write_predictions
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task

if TYPE_CHECKING:
    from xflax.experiment.run_folder import RunFolder

# Beside files that are set aside, and written after them.
_ENTRY = "entry.json"
# What a record says of the machine, for all its work that does not say otherwise.
MACHINE = ("versions", "devices")

Record = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """What decides one language's predictions, beside the task's identity."""

    # Which of the language's sets, such as "dev".
    part: str
    # A digest of it, without labels.
    examples: str
    # A digest of the trained model's files. Training it again on another machine gives others.
    model: str | None = None
    # A digest of the labels and dev set, where predicting reads them: to tune a threshold, or to score each layer.
    # For a search, it is of the candidates.
    labels: str | None = None


def part_of(experiment: Experiment) -> str:
    transfer, limit = experiment.transfer, experiment.run.limit
    part = f"{transfer.translator} translate-test" if transfer.setting == "translate-test" else experiment.data.split
    return part if limit is None else f"first {limit} of {part}"


def subjects(task: Task, experiment: Experiment, splits: Splits) -> dict[str, Subject]:
    """By language, with no model yet."""
    pool = examples_digest(splits.pool) if splits.pool else None
    return {
        code: Subject(
            part_of(experiment),
            examples_digest(without_labels(examples)),
            labels=pool if task.family.trains else examples_digest(examples, splits.dev.get(code, [])),
        )
        for code, examples in splits.test.items()
    }


class StoredPredictions:
    """Keeps `record["languages"]` and the files in step, so that no kill leaves a file unexplained."""

    def __init__(self, folder: "RunFolder", task: Task, record: Record) -> None:
        self._folder, self._task, self._record = folder, task, record
        self._entries: dict[str, Record] = record.setdefault("languages", {})

    def changes(self, asked: Mapping[str, Subject]) -> list[str]:
        """What makes the files stale. Reads only."""
        found = []
        for code in self._present():
            path, entry = self._path(code), self._entries.get(code)
            if entry is None:
                found.append(f"there is no record of what made {path}")
            elif "sha256" in entry and files.sha256(path) != entry["sha256"]:
                found.append(f"{path} was changed since it was predicted (delete it to predict it again)")
            elif code in asked and entry["subject"]["part"] == asked[code].part:
                found += [f"the {code} test set differs"] * (entry["subject"]["examples"] != asked[code].examples)
        return found

    def lacks(self, asked: Mapping[str, Subject]) -> bool:
        """Whether anything is left to predict. Reads only."""
        present = {code: Subject(**self._entries[code]["subject"]) for code in self._present()}
        return any(
            present.get(code) != subject and not (self._shelf(code, subject) / _ENTRY).exists()
            for code, subject in self._with_model(asked).items()
        )

    def settle(self, asked: Mapping[str, Subject]) -> list[str]:
        """Leaves in predictions/ just what is asked, and gives the languages that are still to be predicted."""
        self._asked = self._with_model(asked)
        entries, pending = self._folder.write(lambda: self._arrange(self._asked))
        self._entries = self._record["languages"] = entries
        return pending

    def add(self, code: str, predictions: Any, entry: Record, probabilities: list[Any] | None = None) -> None:
        if probabilities is not None:
            self._folder.write(lambda: files.write_text(self._probabilities_path(code), json.dumps(probabilities)))
        digest = hashlib.sha256(self._task.scorer.format(predictions).encode()).hexdigest()
        self._entries[code] = entry | {"subject": asdict(self._asked[code]), "sha256": digest}
        self._folder.write_record(self._task.name, self._record)
        self._folder.write(lambda: write_predictions(self._folder.predictions, self._task, code, predictions))

    def probabilities(self, code: str) -> list[Any] | None:
        return read_json(path) if (path := self._probabilities_path(code)).exists() else None

    def _probabilities_path(self, code: str) -> Path:
        """Named by its subject, so that it waits where it is while its predictions are set aside."""
        name = self._shelf(code, self._asked[code]).name
        return self._folder.root / "details" / self._task.name / f"probabilities-{name}.json"

    def _with_model(self, asked: Mapping[str, Subject]) -> dict[str, Subject]:
        trained = self._record.get("training", {}).get("files")
        return {code: replace(one, model=trained and json_digest(trained)) for code, one in asked.items()}

    def _arrange(self, asked: Mapping[str, Subject]) -> tuple[dict[str, Record], list[str]]:
        """On the first host."""
        for code in self._present():
            if code not in asked or Subject(**self._entries[code]["subject"]) != asked[code]:
                self._set_aside(code)
        entries = self._record["languages"] = {code: self._entries[code] for code in self._present()}
        shelves = {code: self._shelf(code, subject) for code, subject in asked.items() if code not in entries}
        waiting = {code: shelf for code, shelf in shelves.items() if (shelf / _ENTRY).exists()}
        entries |= {code: read_json(shelf / _ENTRY) for code, shelf in waiting.items()}
        self._folder.store_record(self._task.name, self._record)
        for code, shelf in waiting.items():
            for path in self._with_companions(shelf / self._path(code).name):
                files.write_bytes(self._path(code).with_name(path.name), path.read_bytes())
            (shelf / _ENTRY).unlink()
            files.remove_folder(shelf)
        return entries, [code for code in asked if code not in entries]

    def _set_aside(self, code: str) -> None:
        entry = {key: self._record[key] for key in MACHINE if key in self._record} | self._entries[code]
        subject, paths = Subject(**entry["subject"]), self._with_companions(self._path(code))
        shelf = self._shelf(code, subject)
        for path in paths:
            files.write_bytes(shelf / path.name, path.read_bytes())
        files.write_json(shelf / _ENTRY, entry)
        self._folder.withdraw_results()
        for path in paths:
            path.unlink()
        log.info(f"{self._task.name} {code}: the earlier predictions ({subject.part}) are kept in {shelf}.")

    def _present(self) -> list[str]:
        codes = dict.fromkeys([*self._entries, *languages_in(self._folder.predictions, self._task)])
        return [code for code in codes if self._path(code).exists()]

    def _path(self, code: str) -> Path:
        return language_file(self._folder.predictions, self._task, code)

    def _shelf(self, code: str, subject: Subject) -> Path:
        return self._folder.set_aside(self._task.name) / f"{code}-{json_digest(asdict(subject))[:16]}"

    @staticmethod
    def _with_companions(path: Path) -> list[Path]:
        """It comes last, as the sign that all are there or gone."""
        return [*(other for other in path.parent.iterdir() if other.stem == path.stem and other != path), path]
