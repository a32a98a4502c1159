"""Writes a task's data in the prepared layout, from local files or downloads, and records what was written."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.xtreme import translations
from xflax.benchmarks.xtreme.sources import sources_of
from xflax.data.download import DownloadError, taking_turns
from xflax.data.folder import DataFolder
from xflax.data.sources import Fetcher, Source, joined
from xflax.errors import Outage, UserError
from xflax.formats.examples import Bitext, Question, TaggedSentence, TextExample, count, is_labelled, without_labels
from xflax.formats.pairs import format_pairs
from xflax.formats.squad import format_squad
from xflax.formats.tagged import format_tagged
from xflax.formats.text import join_lines, read_json
from xflax.progress import log
from xflax.tasks.registry import benchmark_of, open_folder
from xflax.tasks.scorers import Alignment
from xflax.tasks.scoring import PARTIAL_NOTE, find_placeholders, language_file
from xflax.tasks.task import Task

_MANIFEST_FORMAT = 1
SPLITS = ("train", "dev", "test")
# A split and a language.
Part = tuple[str, str]


def has_gold(task: Task, language: str, examples: Any) -> bool:
    return is_labelled(examples) and not find_placeholders(task, {language: task.scorer.gold(examples)})


def prepared_texts(task: Task, split: str, language: str, examples: Any) -> dict[str, str]:
    """The text of each file in the task's folder, by name. No test file holds a label."""
    if split == "test":
        examples = without_labels(examples)
    if not isinstance(examples, Bitext):
        formats: dict[type, Any] = {TextExample: format_pairs, TaggedSentence: format_tagged, Question: format_squad}
        return {f"{split}-{language}.{task.scorer.suffix}": formats[task.family.example](examples)}
    sides = {language: examples.foreign, "en": examples.english}
    if isinstance(task.scorer, Alignment):
        return {f"{language}-en.{side}": join_lines(sentences.values()) for side, sentences in sides.items()}
    rows = {side: tuple(sentences.items()) for side, sentences in sides.items()}
    if examples.label is not None:
        rows["gold"] = examples.label
    return {f"{language}-en.{split}.{ending}": join_lines(map("\t".join, pairs)) for ending, pairs in rows.items()}


class PreparedFolder:
    """One task in a data folder. A part that fails is listed in `faults`, and the others are still written."""

    def __init__(self, task: Task, root: Path) -> None:
        self.task, self.root = task, root
        self.faults: list[str] = []
        self._archives: dict[Path, DataFolder] = {}
        self._manifest = root / task.name / "manifest.json"
        self._parts, self._count_fault = self._read_manifest(), benchmark_of(task.name).count_fault

    def recorded_count(self, split: str, language: str) -> int | None:
        """A part's examples, if its files are as they were written. 0 says that the source has no such part."""
        record = self._parts.get(f"{split}/{language}")
        is_whole = record is not None and all(self._is_ours(name) for name in record["files"])
        return record["examples"] if record and is_whole else None

    def origin(self, split: str, language: str) -> dict[str, Any]:
        """A part's record, which names its `sources` if it was downloaded. Empty if its files have changed since."""
        record = self._parts.get(f"{split}/{language}", {})
        # The labels may have been moved away.
        present = [name for name in record.get("files", ()) if (self.root / name).exists()]
        return record if record.get("sources") and present and all(map(self._is_ours, present)) else {}

    def sources(self, part: Part) -> list[Source]:
        return sources_of(self.task.name, *part)

    def check_test(self, language: str, examples: Any) -> None:
        """Refuses a test set that was edited since it was prepared: its labels lie apart, and may no longer fit it."""
        task, recorded = self.task, self._parts.get(f"test/{language}", {}).get("files", {})
        gold = str(language_file(Path("labels"), task, language))
        changed = [name for name in recorded if (self.root / name).exists() and not self._is_ours(name)]
        if not changed or gold not in recorded or not is_labelled(examples):
            return
        # Other line endings, or another encoding, are no edit.
        texts = {f"{task.name}/{name}": text for name, text in prepared_texts(task, "test", language, examples).items()}
        texts[gold] = task.scorer.format_gold(examples)
        for name in changed:
            if hashlib.sha256(texts.get(name, "").encode()).hexdigest() != recorded[name]:
                raise UserError(
                    f"{self.root / name}: was changed since `xflax data` wrote it, so the examples and their labels "
                    f"may no longer match. Delete it and get it again. If the change is meant, delete {self._manifest}."
                )

    def convert(self, source: Path, parts: Sequence[Part]) -> int:
        """Takes the parts that `source` holds, in any layout that the task reads, and says how many."""
        folder = open_folder(self.task, source)
        with self._locked():
            return sum(self._try(folder, part) for part in parts)

    def download(self, parts: Sequence[Part], fetcher: Fetcher) -> None:
        """Adds the parts that are lacking. What the folder already holds, in any layout, is not fetched.

        A file that cannot be had does not keep the others away: its error is raised at the end.
        """
        own = open_folder(self.task, self.root)
        failures: dict[tuple[str, ...], DownloadError | Outage] = {}
        with self._locked():
            lacking = [part for part in parts if self.recorded_count(*part) is None]
            lacking = [part for part in lacking if not (self._is_usable(own, *part) and self._try(own, part))]
            for part in filter(self.sources, lacking):
                try:
                    (folder, examples), origin = fetcher.first(self.sources(part), partial(self._read_source, part))
                except (DownloadError, Outage) as error:
                    failures.setdefault(self.sources(part)[0].paths, error)
                    continue
                if examples is None:  # Several languages have no treebank to train on.
                    self._record(*part, 0, [], origin)
                else:
                    self._keep(folder, part, examples, origin)
        if failures:
            raise joined(failures)

    def _read_source(self, part: Part, source: Source, root: Path) -> tuple[DataFolder, Any]:
        (split, language), folder = part, open_folder(self.task, root)
        if not root.is_dir():  # One archive serves many parts, and is opened once.
            folder = self._archives.setdefault(root, folder)
        examples = self._read(folder, split, language)
        fault = self._count_fault(self.task.name, split, language, 0 if examples is None else count(examples))
        if examples is None and (split == "test" or part == ("train", "en") or source.rebuild):
            raise UserError(f"it holds no {split} data for {language}.")
        # The authors' checksum vouches for no copy, so its count must.
        if fault and source.rebuild:
            raise UserError(f"{fault} as in XTREME.")
        return folder, examples

    def _is_usable(self, folder: DataFolder, split: str, language: str) -> bool:
        with contextlib.suppress(UserError):
            examples = self.task.read(folder, split, language)
            return bool(examples) and (split != "test" or has_gold(self.task, language, examples))
        return False

    def _read(self, source: DataFolder, split: str, language: str) -> Any:
        reader = self.task.read
        if split == "translate-test" and isinstance(reader, translations.TranslationReader):
            # A run matches it with the prepared test set, which may have come from another source.
            path = translations.find_translation(source, split, language)
            examples = path and reader.from_file(path, open_folder(self.task, self.root), split, language)
        else:
            examples = reader(source, split, language)
        if examples is not None and not count(examples):
            raise UserError(f"{source.home}: the {split} file for {language} is empty.")
        return examples

    def _try(self, source: DataFolder, part: Part) -> bool:
        try:
            examples = self._read(source, *part)
        except UserError as error:
            self.faults.append(str(error))
            return False
        return examples is not None and self._keep(source, part, examples, {})

    def _keep(self, source: DataFolder, part: Part, examples: Any, origin: dict[str, Any]) -> bool:
        split, language = part
        try:
            if split in translations.SPLITS:
                names = [self._copy_translation(source, split, language)]
            else:
                names = self._store(split, language, examples)
        except UserError as error:
            self.faults.append(str(error))
            return False
        if fault := self._count_fault(self.task.name, split, language, count(examples)):
            log.warning(f"{self.task.name}: {fault} as in XTREME.")
        self._record(split, language, count(examples), names, origin)
        return True

    def _store(self, split: str, language: str, examples: Any) -> list[str]:
        """Writes a part, reads it back, and gives its files' names."""
        task = self.task
        if split == "test" and not has_gold(task, language, examples):
            log.warning(f"{task.name}: the source has no gold test labels for {language}.")
            examples = without_labels(examples)
        texts = {f"{task.name}/{name}": text for name, text in prepared_texts(task, split, language, examples).items()}
        names = list(texts)
        changed = [name for name, text in texts.items() if self._differs(name, text.encode())]
        if theirs := [name for name in changed if not self._is_ours(name)]:
            # Files from XTREME's own scripts differ only in form. They stay, and get their gold labels.
            if without_labels(self._read_back(split, language)) != without_labels(examples):
                raise self._in_the_way(theirs[0])
            texts = {}
        if split == "test":
            gold = str(language_file(Path("labels"), task, language))
            if is_labelled(examples):
                text = task.scorer.format_gold(examples)
                if self._differs(gold, text.encode()) and not self._is_ours(gold):
                    raise self._in_the_way(gold)
                texts, names = {gold: text} | texts, [*names, gold]
            elif changed and not theirs and self._is_ours(gold):
                (self.root / gold).unlink()  # They belong to the examples that are being replaced.
        for name, text in texts.items():
            files.write_text(self.root / name, text)
        stored = self._read_back(split, language)
        if (stored if is_labelled(examples) else without_labels(stored)) != examples:
            raise UserError(f"{self.root / names[0]}: does not read back as the examples that it was made from.")
        return names

    def _copy_translation(self, source: DataFolder, split: str, language: str) -> str:
        """Translations stay as they are, so that every run counts what is wrong with them."""
        path = translations.find_translation(source, split, language)
        assert path is not None
        home = f"labels/{self.task.name}" if split == "translate-test" else self.task.name
        name, content = f"{'squad' if path.name.startswith('squad.') else home}/{split}/{path.name}", path.read_bytes()
        if self._differs(name, content) and not self._is_ours(name):
            raise self._in_the_way(name)
        files.write_bytes(self.root / name, content)
        return name

    def _read_back(self, split: str, language: str) -> Any:
        return self.task.read(open_folder(self.task, self.root), split, language)

    def _differs(self, name: str, content: bytes) -> bool:
        return (self.root / name).exists() and (self.root / name).read_bytes() != content

    def _is_ours(self, name: str) -> bool:
        recorded = next((part["files"][name] for part in self._parts.values() if name in part["files"]), None)
        return recorded is not None and (self.root / name).exists() and files.sha256(self.root / name) == recorded

    def _in_the_way(self, name: str) -> UserError:
        return UserError(f"{self.root / name}: holds other data, and is not overwritten. Move it, or change --data.")

    def _record(self, split: str, language: str, examples: int, names: list[str], origin: dict[str, Any]) -> None:
        hashes = {name: files.sha256(self.root / name) for name in names}
        self._parts[f"{split}/{language}"] = {"examples": examples, "files": hashes, "downloads": {}} | origin
        tests = {code: part["examples"] for code in self.task.languages if (part := self._parts.get(f"test/{code}"))}
        faults = [
            fault for code, found in tests.items() if (fault := self._count_fault(self.task.name, "test", code, found))
        ]
        note = self.root / "labels" / self.task.name / PARTIAL_NOTE
        if faults:
            files.write_text(note, join_lines(faults))
        elif split == "test":
            note.unlink(missing_ok=True)
        files.write_json(self._manifest, {"format": _MANIFEST_FORMAT, "parts": self._parts})

    def _read_manifest(self) -> dict[str, Any]:
        if not self._manifest.exists():
            return {}
        manifest = read_json(self._manifest)
        if not isinstance(manifest, dict) or manifest.get("format") not in range(1, _MANIFEST_FORMAT + 1):
            raise UserError(f"{self._manifest}: is not a manifest that this xflax reads. Upgrade, or delete it.")
        return manifest["parts"]

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with taking_turns():
            self._parts = self._read_manifest()
            yield
