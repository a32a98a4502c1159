"""Reads and checks the data of a run that writes code, before any model is loaded."""

import hashlib
from collections.abc import Iterable, Sequence

from xflax.benchmarks.mconala.parts import LANGUAGES, Part
from xflax.benchmarks.mconala.supply import CodeSupply
from xflax.benchmarks.mconala.tasks import as_examples
from xflax.config import Experiment, Generate, Transfer
from xflax.errors import UserError, suggest
from xflax.formats.examples import TextExample
from xflax.tasks.families.generate import auto_encodes, refuse
from xflax.tasks.splits import Splits, trains
from xflax.tasks.task import Task

# TAE auto-encodes only snippets that are longer than this.
_SHORTEST_SNIPPET = 4


def read_code_splits(task: Task, experiment: Experiment) -> Splits:
    """`train` and `dev` have one language each. No training part depends on which task or test sets are run."""
    _check_settings(task, experiment)
    supply = CodeSupply(task, experiment.data)
    reader = _Reader(task, experiment, supply)
    splits = Splits(test=reader.test())
    if trains(task, experiment):
        reader.add_training(splits)
    elif experiment.data.split == "dev":
        supply.folder.note("the dev set is part of the training file: a model that did not hold it out has seen it")
    splits.describe(supply, experiment)
    return splits


def _check_settings(task: Task, experiment: Experiment) -> None:
    transfer, generate = experiment.transfer, experiment.generate
    reads_mined = "mined" in (*generate.data, *experiment.pretrain.data) or auto_encodes(experiment)
    faults = {
        "there is no in-language setting, since Spanish, Japanese and Russian have only test sets. Choose "
        "zero-shot, translate-test or translate-train": transfer.setting == "in-language",
        "Transfer.source does not apply, since only English has training data": transfer.source not in (None, "en"),
        "Transfer.shots does not apply, since a language's only examples are its test set": transfer.shots,
        f"Transfer.languages is set, but {transfer.setting} trains on English alone": (
            transfer.languages is not None and transfer.setting != "translate-train"
        ),
        f"Transfer.translator is set, but only translate-test reads it, and Transfer.setting is {transfer.setting!r}": (
            transfer.translator != Transfer().translator and transfer.setting != "translate-test"
        ),
        "English has no translate-train setting. Choose es, ja or ru with --languages": (
            transfer.setting == "translate-train" and "en" in task.languages
        ),
        "its only dev set is English, and belongs to the conala task. Add --languages en, or leave Data.split at "
        "'test'": experiment.data.split == "dev" and _training_language(task, experiment) not in task.languages,
        "Generate.data is empty. Name some of curated, mined and api": not generate.data and trains(task, experiment),
        "Generate.data or Pretrain.data names a corpus twice": any(
            len(set(names)) < len(names) for names in (generate.data, experiment.pretrain.data)
        ),
        "Generate.mined_limit is set, but no mined data is read. Set it to None, or add 'mined' to Generate.data or "
        "Pretrain.data": generate.mined_limit is not None and not reads_mined,
    }
    refuse(task.name, experiment, faults)


def _training_language(task: Task, experiment: Experiment) -> str:
    transfer, tested = experiment.transfer, experiment.run.languages
    if transfer.setting != "translate-train" or "en" in task.languages:
        return "en"
    codes = {*(transfer.languages or ()), *(tested or ())}
    for code in sorted(codes - set(LANGUAGES)):
        raise UserError(f"{task.name}: translate-train has no language {code!r}. {suggest(code, LANGUAGES)}")
    if len(codes) != 1:
        raise UserError(
            f"{task.name}: translate-train is a model per language, trained and tested in that language, but "
            f"Transfer.languages and --languages name {' '.join(sorted(codes)) or 'none'}. Run each of es, ja and ru "
            "with its own --languages and --out."
        )
    return codes.pop()


def _code(example: TextExample) -> str:
    """Equal for snippets that differ only in spacing and the kind of quote, which the metric ignores too."""
    return "".join((example.label or "").split()).replace('"', "'")


def _dev_places(count: int, settings: Generate) -> set[int]:
    if settings.dev_from == "last":
        return set(range(count - settings.dev_size, count))
    # Not by Train.seed or a library's generator: every run, version and translation holds out the same records.
    order = sorted(range(count), key=lambda index: hashlib.sha256(str(index).encode()).digest())
    return set(order[: settings.dev_size])


class _Reader:
    def __init__(self, task: Task, experiment: Experiment, supply: CodeSupply) -> None:
        self.task, self.experiment, self.supply = task, experiment, supply
        self.language = _training_language(task, experiment)
        self.limit = experiment.run.limit

    def test(self) -> dict[str, list[TextExample]]:
        transfer, asked = self.experiment.transfer, self.experiment.run.languages
        if self.experiment.data.split == "dev":
            return {self.language: self._curated()[1][: self.limit]}
        if transfer.setting == "translate-train":
            asked = (self.language,)
        parts = [
            Part(transfer.translator if transfer.setting == "translate-test" and code != "en" else "test", code)
            for code in self.task.languages
            if asked is None or code in asked
        ]
        present = self.supply.parts(parts, "to test on", all_needed=asked is not None)
        return {part.language: self._pairs(part)[: self.limit] for part in present}

    def add_training(self, splits: Splits) -> None:
        experiment = self.experiment
        dev = self._curated()[1] if self._holds_out else []
        first_stage = experiment.pretrain.data if experiment.pretrain.epochs else ()
        corpora = {name: self._corpus(name, dev) for name in dict.fromkeys([*first_stage, *experiment.generate.data])}
        splits.train = {self.language: self._joined(corpora[name] for name in experiment.generate.data)}
        splits.pretrain = self._joined(corpora[name] for name in first_stage)
        if experiment.train.eval_every:
            splits.dev = {self.language: dev[: self.limit]}
        if auto_encodes(experiment):
            splits.unpaired = self._monolingual(dev)[: self.limit]
        if experiment.data.split == "test":
            self._count_leaks(splits)

    @property
    def _holds_out(self) -> bool:
        return bool(self.experiment.train.eval_every) or self.experiment.data.split == "dev"

    def _joined(self, corpora: Iterable[list[TextExample]]) -> list[TextExample]:
        return [example for corpus in corpora for example in corpus][: self.limit]

    def _examples(self, part: Part, purpose: str) -> list[TextExample]:
        self.supply.parts([part], purpose, all_needed=True)
        return self._pairs(part)[: self.experiment.generate.mined_limit if part.kind == "mined" else None]

    def _pairs(self, part: Part) -> list[TextExample]:
        return as_examples(part, self.supply.read(part.kind, part.language))

    def _curated(self) -> tuple[list[TextExample], list[TextExample]]:
        """The pairs to train on, and those held out."""
        examples, settings = self._examples(Part("curated", self.language), "to train on"), self.experiment.generate
        if not self._holds_out:
            return examples, []
        if settings.dev_size >= len(examples):
            raise UserError(
                f"{self.task.name}: Generate.dev_size is {settings.dev_size}, but there are only {len(examples)} "
                "curated pairs to hold it out of. Lower it, or set Train.eval_every = 0 to have no dev set."
            )
        places = _dev_places(len(examples), settings)
        kept = [example for index, example in enumerate(examples) if index not in places]
        return kept, [examples[index] for index in sorted(places)]

    def _corpus(self, name: str, dev: Sequence[TextExample]) -> list[TextExample]:
        if name == "curated":
            return self._curated()[0]
        examples = self._examples(
            Part(name, self.language), f"to train on ({name!r} in Generate.data or Pretrain.data)"
        )
        return self._without_dev(examples, dev, f"{name} pairs")

    def _monolingual(self, dev: Sequence[TextExample]) -> list[TextExample]:
        # Translation leaves the code alone, so the English file serves every language.
        part, least = Part("mined", "en"), self.experiment.tae.min_probability
        examples = self._examples(part, "to auto-encode (Tae.monolingual_ratio = 0 does without)")
        pairs = self.supply.read(part.kind, part.language)[: len(examples)]
        if least and (unranked := sum(pair.probability is None for pair in pairs)):
            self.supply.folder.note(
                f"{unranked} mined snippets have no prob, so Tae.min_probability leaves them all in"
            )
        snippets = [
            TextExample(f"code-{index}", self.language, pair.snippet, label=pair.snippet)
            for index, pair in enumerate(pairs)
            if len(pair.snippet) > _SHORTEST_SNIPPET and (pair.probability is None or pair.probability >= least)
        ]
        if not snippets:
            rule = f"a prob of at least {least} and over {_SHORTEST_SNIPPET} characters"
            raise UserError(f"{self.task.name}: no mined snippet has {rule}. Lower Tae.min_probability.")
        if len(snippets) < len(pairs):
            left_out = f"{len(pairs) - len(snippets)} of {len(pairs)} mined snippets"
            self.supply.folder.note(f"{left_out} are too short or have too low a prob to be auto-encoded")
        return self._without_dev(snippets, dev, "snippets to auto-encode")

    def _without_dev(self, examples: list[TextExample], dev: Sequence[TextExample], what: str) -> list[TextExample]:
        if not dev:
            return examples
        held_out = set(map(_code, dev))
        kept = [example for example in examples if _code(example) not in held_out]
        if not kept:
            raise UserError(f"{self.task.name}: all {len(examples)} {what} have a dev item's code, so none is left.")
        if len(kept) < len(examples):
            self.supply.folder.note(f"{len(examples) - len(kept)} {what} have a dev item's code, and are left out")
        return kept

    def _count_leaks(self, splits: Splits) -> None:
        """They stay in, as in the published runs. Removing them would make the model depend on its test sets."""
        used = {example.id: example for example in (*splits.train[self.language], *splits.pretrain)}
        groups = {
            f"{name} pairs": [example for key, example in used.items() if key.startswith(name)]
            for name in ("curated", "mined", "api")
        } | {"snippets to auto-encode": splits.unpaired}
        tests = {language: list(map(_code, examples)) for language, examples in splits.test.items()}
        wanted = {code for codes in tests.values() for code in codes}
        for what, examples in groups.items():
            if seen := [code for code in map(_code, examples) if code in wanted]:
                counts = {language: sum(map(set(seen).__contains__, codes)) for language, codes in tests.items()}
                items = ", ".join(f"{count} {language}" for language, count in counts.items() if count)
                self.supply.folder.note(f"{len(seen)} {what} have the code of a test item ({items}), and are kept")
