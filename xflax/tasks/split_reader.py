"""Which of a task's examples a run trains, selects and tests on."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from xflax.config import Experiment
from xflax.data.hub_data import is_on_hub
from xflax.errors import UserError, abridged
from xflax.formats.examples import Bitext, is_labelled, without_labels
from xflax.formats.own.columns import columns_of
from xflax.languages import only_spelling, spellings_of
from xflax.progress import log
from xflax.tasks.scoring import find_placeholders
from xflax.tasks.supply import Supply
from xflax.tasks.task import Task

ByLanguage = dict[str, Any]


@dataclass(frozen=True)
class SplitReader:
    task: Task
    experiment: Experiment
    supply: Supply

    def __post_init__(self) -> None:
        folder = self.supply.folder
        folder.columns = columns_of(self.experiment)
        folder.source = self.experiment.transfer.source or self.task.source_language
        folder.source = self.source

    @cached_property
    def source(self) -> str:
        """The language that zero-shot transfer trains on, as the data spells it."""
        asked, trainable = self.experiment.transfer.source, self._present("train")
        if asked is None and len(trainable) == 1:
            return trainable[0]
        wanted, present = asked or self.task.source_language, trainable or self._present(self.experiment.data.split)
        found = spellings_of(wanted, present)
        if len(found) > 1 and (asked or trainable):
            choice = f"--set \"Transfer.source='{found[0]}'\""
            raise UserError(f"{self.task.name}: {' and '.join(found)} could each be the source. Choose with {choice}.")
        if asked and trainable and not found:
            raise UserError(f"Transfer.source is {asked!r}, but the training data is in {' '.join(trainable)}.")
        return found[0] if len(found) == 1 else wanted

    def _present(self, *splits: str) -> list[str]:
        """For a task that lists no languages, those of its files."""
        read = self.task.read_languages
        return sorted({code for split in splits for code in read(self.supply.folder, split)}) if read else []

    @staticmethod
    def _as_spelt(codes: tuple[str, ...] | None, present: list[str]) -> tuple[str, ...] | None:
        return codes and tuple(only_spelling(code, present) or code for code in codes)

    def _tested_languages(self) -> list[str]:
        task, asked, split = self.task, self.experiment.run.languages, self.experiment.data.split
        if task.languages:
            return [code for code in task.languages if asked is None or code in asked]
        location = self.experiment.data.folder
        if location is None or not (is_on_hub(location) or self.supply.folder.home.exists()):
            cause = "reads your own files" if location is None else f"finds no folder {self.home}"
            raise UserError(f"{task.name} {cause}. Give --data a folder with {task.expected_files}.")
        is_translated = self.experiment.transfer.setting == "translate-test"
        present = self._present(split, *(["translate-test"] if is_translated else []))
        asked = self._as_spelt(asked, present)
        if left_out := [code for code in present if asked is not None and code not in asked]:
            self.supply.folder.note(f"--languages leaves out {' '.join(left_out)}", partial=True)
        return list(dict.fromkeys(asked or present or self._present("dev") or [self.source]))

    def test(self) -> ByLanguage:
        task, asked, split = self.task, self.experiment.run.languages, self.experiment.data.split
        wanted = self._tested_languages()
        translated = self._translated_tests(wanted)
        found: ByLanguage = {}
        for name, codes in (("translate-test", translated), (split, [c for c in wanted if c not in translated])):
            # The source language alone is no reason to fetch anything, or to stop, when the others are translated.
            if name == split and translated and asked is None and self.experiment.data.folder is not None:
                codes = [code for code in codes if self.read(name, code) is not None]
            present = self.supply.gather(name, codes, all_needed=asked is not None)
            lacking = [code for code in codes if code not in present]
            if lacking and (asked is not None or not present):
                has_dev = name == "test" and self.read("dev", lacking[0]) is not None
                hint = f" To score its dev split, add --set \"{task.name}/Data.split='dev'\"." if has_dev else ""
                hint += f" It has {' '.join(others)}." if (others := self._present(name)) else ""
                raise self._absent(name, f"data for {' '.join(lacking) if asked else 'any language'}", hint)
            found |= {code: self.limited(self._without_placeholders(code, self.read(name, code))) for code in present}
        if missing := [code for code in wanted if code not in found]:
            log.warning(f"{task.name}: no {split} data for {abridged(missing)}; the average will be partial.")
        if unlabelled := [code for code, examples in found.items() if not is_labelled(examples)]:
            log.warning(f"{task.name}: no gold labels for {' '.join(unlabelled)}: predictions, but no score.")
        return {code: found[code] for code in wanted if code in found}

    def _translated_tests(self, wanted: list[str]) -> list[str]:
        if self.experiment.transfer.setting != "translate-test":
            return []
        if "translate-test" not in self.task.family.transfer_settings:
            raise UserError(f"{self.task.name} has no translate-test setting: its labels do not survive translation.")
        if self.experiment.data.split != "test":
            raise UserError("translate-test reads translations of the test split. Leave Data.split at 'test'.")
        return [code for code in wanted if code != self.source]

    def train(self, tested: list[str]) -> ByLanguage:
        transfer, purpose = self.experiment.transfer, "to train on"
        if transfer.setting in ("zero-shot", "translate-test"):
            if others := [code for code in self._present("train") if code != self.source]:
                remedy = "--set \"Transfer.setting='in-language'\" trains on every language"
                if self.read("train", self.source) is None:
                    raise UserError(
                        f"{self.task.name}: there is training data in {' '.join(others)}, but none in English. "
                        f"--set \"Transfer.source='{others[0]}'\" trains on one, and {remedy}."
                    )
                if not transfer.shots:
                    self.supply.folder.note(f"the training data in {' '.join(others)} is not used; {remedy}")
            return self.labelled("train", [self.source], purpose)
        split = "translate-train" if transfer.setting == "translate-train" else "train"
        source = self.source if self.task.languages or self.source in self._present("train") else None
        own = [*filter(None, [source]), *self._present(split), *tested]
        codes = (
            self._as_spelt(transfer.languages, self._present(split)) or self.task.languages or tuple(dict.fromkeys(own))
        )
        others = [code for code in codes if code != source]
        if not transfer.languages:
            present = self.supply.gather(split, others, all_needed=False)
            if not present:
                but = f" but {'English' if source == 'en' else source}" * (source in codes)
                raise self._absent(split, f"data for any language{but}, which {transfer.setting} needs")
            if lacking := [code for code in others if code not in present]:
                # All-language training changes every score if it lacks one; a tested language is then zero-shot.
                partial = split == "translate-train" or any(code in tested for code in lacking)
                self.supply.folder.note(f"{transfer.setting} has no data for {abridged(lacking)}", partial=partial)
            others = present
        found = self.labelled("train", [code for code in codes if code == source], purpose)
        found |= self.labelled(split, others, purpose)
        return {code: found[code] for code in codes if code in found}

    def dev_for_selection(self, train: ByLanguage) -> ByLanguage:
        """The training languages' dev sets, or else the source language's; nothing if there is no choice to make."""
        settings = self.experiment.train
        if not settings.eval_every:
            return {}
        if self.task.read_languages:
            if not (codes := self._own_dev_languages(train)):
                instead = f" in {' '.join(train)}" if self._present("dev") else ""
                log.info(f"{self.task.name}: there is no dev file{instead}, so the last state is used.")
            return self.labelled("dev", codes, "")
        if self.task.dev_is_test:
            raise UserError(
                f"{self.task.name} has no dev set apart from its test questions, so nothing can be selected on "
                "one. Set Train.eval_every = 0 to use the last state, as XTREME does."
            )
        codes = self.supply.gather("dev", list(train), all_needed=False, optional=True) or [self.source]
        purpose = "to choose the best checkpoint on (Train.eval_every = 0 uses the last instead)"
        return self.labelled("dev", codes, purpose)

    def dev_at_hand(self, trained: list[str]) -> ByLanguage:
        """Those of the trained languages that there are. It may be none."""
        if self.task.dev_is_test:
            return {}
        if self.task.read_languages:
            return self.labelled("dev", self._own_dev_languages(trained), "")
        return self.labelled("dev", self.supply.gather("dev", trained, all_needed=False, optional=True), "")

    def _own_dev_languages(self, trained: Collection[str]) -> list[str]:
        present = self._present("dev")
        return [code for code in present if any(code in spellings_of(one, present) for one in trained)]

    def labelled(self, split: str, codes: list[str], purpose: str) -> ByLanguage:
        self.supply.gather(split, codes, all_needed=True)
        found = {}
        for code in codes:
            if (examples := self.read(split, code)) is None:
                raise self._absent(split, f"data for {code} {purpose}")
            if not is_labelled(examples) or (isinstance(examples, Bitext) and not examples.label):
                raise UserError(f"{self.task.name}: the {split} data for {code} in {self.home} lacks labels.")
            found[code] = self.limited(examples)
        return found

    @property
    def home(self) -> Path | str:
        location = str(self.experiment.data.folder)
        return location if is_on_hub(location) else self.supply.folder.home

    def read(self, split: str, code: str) -> Any:
        examples = self.supply.read(split, code)
        sides = (examples.foreign, examples.english) if isinstance(examples, Bitext) else (examples,)
        if examples is not None and not all(sides):
            raise UserError(f"{self.task.name}: the {split} file for {code} in {self.home} is empty.")
        return examples

    def _without_placeholders(self, code: str, examples: Any) -> Any:
        if not is_labelled(examples):
            bare = [e.id for e in examples if e.label is None] if isinstance(examples, list) else []
            if bare and len(bare) < len(examples):
                raise UserError(f"{self.task.name}: {len(bare)} {code} examples, such as {bare[0]}, have no label.")
            return examples
        if not (fault := find_placeholders(self.task, {code: self.task.scorer.gold(examples)})):
            return examples
        log.warning(f"{self.task.name}: the test labels for {code} are placeholders ({fault[1]}).")
        return without_labels(examples)

    def limited(self, examples: Any) -> Any:
        limit = self.experiment.run.limit
        return examples if limit is None else self.task.family.limited(examples, limit, self.task.scorer)

    def _absent(self, split: str, what: str, hint: str = "") -> UserError:
        task, expected = self.task, self.supply.expected_files(split)
        message = f"{task.name}: {self.home} holds no {split} {what}. Give --data a folder with {expected}.{hint}"
        return UserError(f"{message} {self.supply.obstacle}".rstrip())
