"""BLEURT scores, on [CLS] reference [SEP] prediction [SEP]."""

from collections.abc import Sequence
from pathlib import Path

from xflax import files
from xflax.config import Mesh
from xflax.data.archives import is_archive, unpacked
from xflax.data.download import DownloadError, Remote, fetch
from xflax.data.packing import Sequences
from xflax.errors import UserError, suggest
from xflax.metrics.neural.bleurt_model import BleurtText, load_bleurt
from xflax.metrics.neural.runner import ModelMetric, regress, warn_of_cuts
from xflax.models.heads import TaskModel
from xflax.models.weights import Place

_BUCKETS = {f"bleurt-{size}-{length}": "bleurt-oss" for size in ("tiny", "base", "large") for length in (128, 512)}
_BUCKETS |= {f"BLEURT-20{depth}": "bleurt-oss-21" for depth in ("", "-D3", "-D6", "-D12")}


class Bleurt(ModelMetric):
    def load(self, name: str, place: Place) -> tuple[TaskModel, BleurtText]:
        path = files.as_path(name)
        path = path if path.exists() else _download(name)
        folder = unpacked(path) if path.is_file() and is_archive(path) else path
        found = (
            [folder]
            if (folder / "bleurt_config.json").exists()
            else [p.parent for p in folder.rglob("bleurt_config.json")]
        )
        if len(found) != 1:
            raise UserError(
                f"{path}: expected one BLEURT checkpoint, with its bleurt_config.json, but found {len(found)}."
            )
        return load_bleurt(found[0], place)

    def __call__(
        self, predictions: Sequence[str], references: Sequence[str], *, mesh: Mesh | None
    ) -> dict[str, list[float]]:
        runner = self.runner(self.checkpoint, mesh)
        text: BleurtText = runner.text
        pairs, budget = list(zip(text.pieces(references), text.pieces(predictions), strict=True)), text.max_length - 3
        warn_of_cuts([len(gold) + len(predicted) for gold, predicted in pairs], budget, text.max_length, "pairs")
        rows, types = [], []
        for gold, predicted in pairs:
            # The longer side loses pieces first, and the prediction on a tie.
            predicted = predicted[: max(budget // 2, budget - len(gold))]
            gold = gold[: budget - len(predicted)]
            rows.append([text.first_id, *gold, text.separator_id, *predicted, text.separator_id])
            types.append([0] * (len(gold) + 2) + [1] * (len(predicted) + 1))
        return regress(runner, Sequences.from_lists(input_ids=rows, type_ids=types))


def _download(name: str) -> Path:
    known = next((known for known in _BUCKETS if known.lower() == name.lower()), None)
    if known is None:
        raise UserError(f"{name!r} is no folder, file or published checkpoint. {suggest(name, _BUCKETS)}")
    remote = Remote(f"{known}.zip", f"https://storage.googleapis.com/{_BUCKETS[known]}/{known}.zip")
    folder = files.cache_folder("bleurt")
    try:
        fetch(remote, folder)
    except DownloadError as error:
        cause = str(error).partition(" Get ")[0]
        raise UserError(f"{cause} Or get {remote.url} another way, and give that file as the config.") from None
    return folder / remote.path
