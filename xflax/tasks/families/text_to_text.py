"""A text for a text, such as its summary or its translation."""

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.own.columns import composed
from xflax.formats.own.texts import read_rewritten
from xflax.models.hub import ModelFiles
from xflax.tasks.families.generate import Generate
from xflax.tasks.text_scorer import TextOverlap

_LEARNERS = {"bart": "bart:Bart", "mbart": "bart:Bart", "t5": "t5:T5", "mt5": "t5:T5"}


class TextToText(Generate):
    name, scorer = "text_to_text", TextOverlap()  # type: ignore[assignment]
    read_own = staticmethod(read_rewritten)
    predicts_code, input_name = False, "text"

    def learner(self, experiment: Experiment) -> str:
        """The checkpoint says which, whatever Generate.system is."""
        name = experiment.model.name
        if (kind := ModelFiles(name).settings().get("model_type")) not in _LEARNERS:
            raise UserError(f"{name} is a {kind} model, and text to text needs one of {', '.join(_LEARNERS)}.")
        return f"xflax.learners.code.{_LEARNERS[kind]}"

    def check_settings(self, task: str, experiment: Experiment) -> None:
        if experiment.generate.system in ("tae", "tranx"):
            raise UserError(f"{task}: {experiment.generate.system} writes only code. Remove Generate.system.")
        super().check_settings(task, experiment)

    def composed_texts(self, text: str, second: str | None) -> tuple[str, str | None]:
        return composed(text), second
