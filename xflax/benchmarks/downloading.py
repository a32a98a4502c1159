"""What the supplies of the benchmarks that download their data have in common."""

from collections.abc import Mapping
from typing import Any

from xflax.config import Data
from xflax.data.sources import Fetcher
from xflax.tasks.supply import Supply
from xflax.tasks.task import Task

_REBUILT = "some data was rebuilt from a copy on the Hugging Face hub; data_sources in results.json says which"


class DownloadingSupply(Supply):
    def __init__(self, task: Task, settings: Data) -> None:
        super().__init__(task, settings)
        self._fetcher = Fetcher(settings.mirror)
        self._sources: dict[str, list[str]] = {}

    def sources(self) -> dict[str, list[str]]:
        return dict(self._sources)

    def _note_origin(self, split: str, language: str, origin: Mapping[str, Any]) -> None:
        """`origin` is what the Fetcher recorded, or empty for a part that was not downloaded."""
        if origin:
            self._sources[f"{split}/{language}"] = origin["sources"]
            if origin["rebuilt"]:
                self.folder.note(_REBUILT)
