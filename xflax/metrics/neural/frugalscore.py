"""FrugalScore: a sequence classifier with one output, on (prediction, reference)."""

from collections.abc import Sequence
from typing import Any

from xflax.config import Mesh
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.metrics.neural.runner import ModelMetric, check_cuts, regress
from xflax.models.checkpoint import Place
from xflax.models.heads import TaskModel
from xflax.models.pretrained import Pretrained


class FrugalScore(ModelMetric):
    def load(self, name: str, place: Place) -> tuple[TaskModel, Any]:
        pretrained = Pretrained(name)
        # Any other checkpoint would get a new head, and give random scores.
        if pretrained.head_kind != "sequence" or len(pretrained.labels) != 1 or pretrained.config.languages:
            raise UserError(f"{name} is not a FrugalScore model: expected a sequence classifier with one output.")
        return pretrained.load("sequence", pretrained.labels, place=place), pretrained.tokenizer().backend

    def __call__(
        self,
        predictions: Sequence[str],
        references: Sequence[str],
        *,
        max_length: int,
        truncate: bool,
        mesh: Mesh | None,
    ) -> dict[str, list[float]]:
        runner = self.runner(self.checkpoint, mesh)
        if max_length > (most := runner.model.encoder.config.max_length):
            raise UserError(f"max_length is {max_length}, but {self.checkpoint} has positions for {most} pieces.")
        sides = (list(predictions), list(references))
        whole = runner.text(*sides, truncation=False, verbose=False)["input_ids"]
        check_cuts(list(map(len, whole)), max_length, max_length, "pairs", truncate=truncate)
        pairs = runner.text(*sides, truncation=True, max_length=max_length, return_token_type_ids=True)
        return regress(runner, Sequences.from_lists(input_ids=pairs["input_ids"], type_ids=pairs["token_type_ids"]))
