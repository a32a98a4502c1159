"""Code for an intent. An example's `text` is the intent, and its `label` the code."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rapidfuzz import fuzz

from xflax import config
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.own.texts import read_intents
from xflax.tasks.code_scorer import CodeBleu
from xflax.tasks.families.base import Family, Ranked, error
from xflax.tasks.scorers import Scorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits

# By Generate.system.
_LEARNERS = {"mbart": "bart:Bart", "t5": "t5:T5", "tranx": "tranx:Tranx", "tae": "tae:Tae"}


class Generate(Family):
    name, example, scorer = "generate", TextExample, CodeBleu()
    objective, sections = None, ("Generate", "Pretrain", "Tae", "Tranx")
    transfer_settings, prediction = ("zero-shot", "translate-train", "in-language"), str
    read_own = staticmethod(read_intents)
    error_order, predicts_code = "the least like the reference first", True
    input_name = "intent"

    def learner(self, experiment: Experiment) -> str:
        return f"xflax.learners.code.{_LEARNERS[experiment.generate.system]}"

    def check_settings(self, task: str, experiment: Experiment) -> None:
        generate = experiment.generate
        corpora = (generate.data, generate.mined_limit, experiment.pretrain.data)
        faults = {
            "Generate.data, Generate.mined_limit and Pretrain.data choose among CoNaLa's corpora. Remove them": (
                corpora != (config.Generate().data, None, ())
            ),
            "there is no mined code to auto-encode. Set Tae.monolingual_ratio = 0": (
                auto_encodes(experiment) and experiment.train.total_steps(1)
            ),
        }
        refuse(task, experiment, faults, writes_code=self.predicts_code)

    def trained_on(self, splits: "Splits") -> Sequence[Any]:
        return splits.train, splits.pretrain, splits.unpaired

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        return TextExample(key, language, text.strip())

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for example, gold, predicted in zip(examples, scorer.gold(examples), predictions, strict=True):
            if "".join(gold.split()) != "".join(predicted.split()):
                yield fuzz.ratio(gold, predicted), error(example.id, gold, predicted, **{self.input_name: example.text})

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return TextExample(key, "en", " ".join(words[:3]), label=f"{words[0]}({words[3]})")


def auto_encodes(experiment: Experiment) -> bool:
    return experiment.generate.system == "tae" and experiment.tae.monolingual_ratio > 0


def refuse(task: str, experiment: Experiment, faults: Mapping[str, object], *, writes_code: bool = True) -> None:
    """The first of `faults` that applies, or of those that hold for any data."""
    generate, adapter, trains = experiment.generate, experiment.adapter, experiment.train.total_steps(1) > 0
    for_text = (generate.metric, generate.prompt, generate.target_language)
    general = {
        "Generate.metric, prompt and target_language are for text to text": (
            writes_code and for_text != (config.Generate.metric, "", None)
        ),
        "Train.freeze is for encoders": experiment.train.freeze is not None,
        "Model.module is an encoder, and cannot write code or text": experiment.model.module,
        "Model.lowercase does not apply, since code keeps its case": experiment.model.lowercase,
        "Pretrain settings are given, but Pretrain.data names no corpus": (
            experiment.pretrain != config.Pretrain() and not experiment.pretrain.data
        ),
        "Data.tfds does not apply. Give --data a folder": experiment.data.tfds is not None,
        "Model.special_tokens does not apply": experiment.model.special_tokens != "auto",
        f"adapters do not apply to {generate.system}. Remove the Adapter settings": (
            adapter != config.Adapter() and generate.system in ("tae", "tranx")
        ),
        "the adapters of code generation are Adapter.train = 'lora', and a PEFT folder as Adapter.task": (
            adapter.train not in (None, "lora") or adapter.language or adapter.load_head
        ),
        "Adapter.train needs training, and Adapter.task needs Train.epochs = 0": adapter.task
        if trains
        else adapter.train,
        **{fault.removesuffix("."): applies for fault, applies in adapter.faults().items()},
        f"Tae settings are given, but Generate.system is {generate.system!r}": (
            experiment.tae != config.Tae() and generate.system != "tae"
        ),
        f"Tranx settings are given, but Generate.system is {generate.system!r}": (
            experiment.tranx != config.Tranx() and generate.system != "tranx"
        ),
    }
    for fault, applies in {**faults, **general}.items():
        if applies:
            raise UserError(f"{task}: {fault}.")
