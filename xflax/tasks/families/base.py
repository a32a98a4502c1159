"""What a run needs to know of a kind of task, whatever the model."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.code_lines import to_line
from xflax.formats.examples import is_labelled
from xflax.formats.own.columns import composed
from xflax.tasks.scorers import Scorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits

# `input` has texts by name. `gold` and `predicted` are texts, or with `words` a tag for each of those.
Error = dict[str, Any]
# (rank, error). The lowest rank is the worst.
Ranked = Iterator[tuple[Any, Error]]
# A line of a run's items/.
Item = dict[str, Any]
# How often each (gold, predicted) label came together. None stands for no label, such as a span that was missed.
Pairs = Counter[tuple[str | None, str | None]]


class Family:
    """A subclass sets the first four attributes. The rest suit one text with one label."""

    name: str
    # A frozen dataclass with an `id`, a `language` and a `label`, which is None where a file gives none.
    example: type
    scorer: Scorer
    # The Objective that an encoder learns it by, or where that lies, as "module:name".
    objective: Any
    # The sections of settings that only this family reads.
    sections: tuple[str, ...] = ()
    trains = True
    transfer_settings: tuple[str, ...] = ("zero-shot", "translate-train", "translate-test", "in-language")
    # Whether a task's labels are the classes that its training data has, and whether each word has one.
    has_classes = tags_words = False
    # Whether an empty label is an answer too, and not the lack of one.
    label_may_be_empty = False
    # Whether the scorer takes predictions as a dictionary by example id, and not as a list.
    keyed_by_id = False
    # Whether a prediction ranks a pool of candidates.
    searches = False
    # What `xflax.evaluate` takes for a prediction. None if it cannot score this family.
    prediction: type | None = object
    # (path, language, columns, labels=...) to the examples of a user's own file, and the formats that it takes.
    read_own: Callable[..., Any] | None = None
    own_formats = "CSV, TSV or JSON Lines"
    # Whether `xflax predict` serves it, and its flag for a second text.
    labels_text, second_flag = True, "--second"
    # How the report orders `errors`. Empty if it lists none.
    error_order, predicts_code = "", False

    def learner(self, experiment: Experiment) -> str:
        """Where the Learner's class lies."""
        return "xflax.learners.encoder.learner:EncoderLearner"

    def check_settings(self, task: str, experiment: Experiment) -> None:
        """Refuses what has no meaning for this family."""

    def check_example(self, example: Any, where: str) -> None:
        """Refuses what a program's own reader may have got wrong."""
        labels = () if example.label is None else example.label if self.tags_words else [example.label]
        if self.prediction is str and not all(isinstance(label, str) and label for label in labels):
            raise UserError(f"{where} has the label {example.label!r}. Labels are strings.")

    def check_prediction(self, example: Any, value: Any, labels: Sequence[str], where: str) -> None:
        known = labels if self.has_classes else ()
        if not isinstance(value, self.prediction or object) or (known and value not in known):
            wanted = f"one of {', '.join(known)}" if known else "a string"
            raise UserError(f"{where}: the prediction {value!r} for example {example.id} is not {wanted}.")

    def inputs(self, example: Any) -> tuple[str, ...]:
        """What the model reads, without what differs between copies of an example: spacing and accents' encoding."""
        names = (field.name for field in fields(example) if field.name not in ("id", "language", "label"))
        return tuple("".join(composed(str(getattr(example, name) or "")).split()) for name in names)

    def teaches(self, example: Any) -> bool:
        """False for an example of a dev set that can be scored, but not trained on."""
        return True

    def limited(self, examples: Any, limit: int, scorer: Scorer) -> Any:
        return examples[:limit]

    def tunes_on_dev(self, scorer: Scorer) -> bool:
        """Whether predicting reads each tested language's dev set."""
        return False

    def trained_on(self, splits: "Splits") -> Sequence[Any]:
        """What a run folder knows its training examples by."""
        return list(splits.train.values())

    def settle(self, task: str, splits: "Splits", experiment: Experiment) -> None:
        """Once all is read: refuses splits that do not fit together, and takes off test labels that allow no score."""

    def facts(self, task: str, splits: "Splits") -> dict[str, Any]:
        """What `xflax predict` must know once the data is gone."""
        return {}

    def takes_two(self, facts: Mapping[str, Any]) -> bool:
        return False

    def composed_texts(self, text: str, second: str | None) -> tuple[str, str | None]:
        """What `from_text` gets under Data.compose_accents."""
        return text, second

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        return self.example(key, language, text)

    def as_text(self, examples: Sequence[Any], predictions: Sequence[Any]) -> str:
        return "".join(f"{to_line(str(value)) if len(predictions) > 1 else value}\n" for value in predictions)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        return iter(())

    def shown(self, example: Any) -> dict[str, Any]:
        """What the model read, for a run's items. The main text is under `text`."""
        names = (field.name for field in fields(example) if field.name not in ("id", "language", "label"))
        return {name: value for name in names if (value := getattr(example, name)) is not None}

    def items(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> list[Item]:
        """In the labels' order. `gold` and `right` are None where there is no label, or no right and wrong."""
        golds, wrong = [None] * len(examples), None
        if is_labelled(examples):
            golds = self._in_order(scorer.gold(examples), examples)
            if self.error_order and self.prediction is not float:
                # Ids may repeat where predictions go by place.
                numbered = examples if self.keyed_by_id else [replace(e, id=str(n)) for n, e in enumerate(examples)]
                erring = {one["id"] for _, one in self.errors(scorer, numbered, predictions, language)}
                wrong = [example.id in erring for example in numbered]
        return [
            item(example.id, self.shown(example), gold, predicted, None if wrong is None else not wrong[place])
            for place, (example, gold, predicted) in enumerate(
                zip(examples, golds, self._in_order(predictions, examples), strict=True)
            )
        ]

    def label_pairs(self, gold: Any, predictions: Any) -> Pairs:
        """From which the scores of each label and the confusion matrix follow. Empty if it has no such labels."""
        return Counter()

    def distribution(self, logits: Any, labels: Sequence[str]) -> Any:
        """From one example's logits, the probability of each label or choice. None if it has no such."""
        return None

    def entities(self, example: Any, prediction: Any, labels: Sequence[str]) -> list[dict[str, Any]] | None:
        """The spans of words that a prediction marks. None if it tags no words."""
        return None

    @staticmethod
    def _in_order(values: Any, examples: Any) -> list[Any]:
        return [values.get(example.id) for example in examples] if isinstance(values, Mapping) else list(values)

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        """An example made of four words or more, for `xflax plan` where there is no data."""
        raise UserError(f"The family {self.name} has no stand-in for its examples. Give --data a folder of them.")


def label_for(word: str, labels: Sequence[str]) -> str:
    return labels[sum(word.encode()) % len(labels)]


def by_confusion(errors: Sequence[Error]) -> Ranked:
    """Wrong labels are equally wrong, so each kind of confusion gets its turn."""
    sizes, seen = Counter((one["gold"], one["predicted"]) for one in errors), Counter[tuple[str, str]]()
    for one in errors:
        seen[kind := (one["gold"], one["predicted"])] += 1
        yield (seen[kind], -sizes[kind]), one | {"alike": sizes[kind]}


def item(key: str, shown: Mapping[str, Any], gold: Any, predicted: Any, is_right: bool | None) -> Item:
    return {"id": key, **shown, "gold": gold, "prediction": predicted, "probability": None, "right": is_right}


def softmax(logits: np.ndarray) -> list[float]:
    powers = np.exp(logits.astype(np.float64) - logits.max())
    return (powers / powers.sum()).round(7).tolist()


def error(key: str, gold: Any, predicted: Any, **texts: str | None) -> Error:
    given = {name: text for name, text in texts.items() if text}
    return {"id": key, "input": given, "gold": gold, "predicted": predicted}
