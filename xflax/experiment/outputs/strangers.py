"""The warning that counts and names the answers outside a label set."""

from collections import Counter

from xflax.errors import excerpt
from xflax.experiment.outputs.kinds import Kind
from xflax.formats.predictions import shareable
from xflax.tasks.registry import benchmark_of
from xflax.tasks.scoring import Outputs
from xflax.tasks.task import Task

_NAMED = 8


def warn_of_strangers(outputs: Outputs, task: Task, where: str, kind: Kind, strangers: Counter[str]) -> None:
    """Of private data, the results keep no answer that is long enough to repeat a text."""
    is_public = benchmark_of(task.name).is_public
    kept = strangers if is_public else Counter(shareable(name, ()) for name in strangers.elements())
    outputs.warn(f"{where}: {_describe(kind, strangers)}.", kept=f"{where}: {_describe(kind, kept)}.")


def _describe(kind: Kind, strangers: Counter[str]) -> str:
    named = ", ".join(f"{excerpt(name, 30)} ({count})" for name, count in strangers.most_common(_NAMED))
    more = f", and {len(strangers) - _NAMED} others" * (len(strangers) > _NAMED)
    return f"{strangers.total()} {kind.unknown}, and {kind.if_unknown}: {named}{more}"
