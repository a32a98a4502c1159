"""The benchmark's parts for a run."""

from collections.abc import Sequence

from xflax.benchmarks.mconala.layout import Part
from xflax.benchmarks.mconala.reading import as_examples, read_part
from xflax.benchmarks.mconala.tasks import MCONALA
from xflax.benchmarks.registry import open_folder
from xflax.benchmarks.task import Task
from xflax.benchmarks.xtreme.supply import root_of
from xflax.config import Data
from xflax.errors import UserError
from xflax.formats.code_pairs import CodePair
from xflax.formats.examples import TextExample
from xflax.progress import log


class CodeSupply:
    def __init__(self, task: Task, settings: Data) -> None:
        self.task, self.settings = task, settings
        # Both tasks look in the same places, so that they train on the same files.
        self.folder = open_folder(MCONALA, root_of(settings))
        self.folder.name = task.name
        self._pairs: dict[Part, list[CodePair] | None] = {}

    def gather(self, parts: Sequence[Part], purpose: str, *, all_needed: bool) -> list[Part]:
        """The parts that are at hand, of which there must be some."""
        for part in parts:
            if part not in self._pairs:
                self._pairs[part] = read_part(self.folder, part)
        lacking = [part for part in parts if self._pairs[part] is None]
        names = " or ".join(part.path for part in lacking)
        if lacking and (all_needed or len(lacking) == len(parts)):
            raise UserError(f"{self.task.name}: {self.folder.home} holds no {names} {purpose}.")
        if lacking:
            log.warning(f"{self.task.name}: there is no {names}; the average will be partial.")
        return [part for part in parts if part not in lacking]

    def pairs(self, part: Part) -> list[CodePair]:
        return self._pairs[part] or []

    def examples(self, part: Part, limit: int | None = None) -> list[TextExample]:
        return as_examples(part, self.pairs(part)[:limit])

    def note(self, text: str) -> None:
        self.folder.note(text)

    def notes(self) -> dict[str, bool]:
        return self.folder.notes

    def hashes(self) -> dict[str, str]:
        return self.folder.hashes()
