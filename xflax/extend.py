"""What a family, an architecture, a benchmark or a scorer of your own is made of. See docs/extending.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xflax.api.registration import register_architecture, register_benchmark, register_family, register_scorer  # noqa: F401
    from xflax.data.folder import DataFolder  # noqa: F401
    from xflax.data.packing import Sequences  # noqa: F401
    from xflax.learners.encoder.objective import Encoded, Objective, cross_entropy, first_tokens  # noqa: F401
    from xflax.models.architectures.base import Architecture  # noqa: F401
    from xflax.models.attention import attend  # noqa: F401
    from xflax.models.encoder import EncoderConfig  # noqa: F401
    from xflax.models.layers import Dense, Embedding, LayerNorm, dropout, split_key  # noqa: F401
    from xflax.tasks.benchmark import Benchmark  # noqa: F401
    from xflax.tasks.families import FAMILIES  # noqa: F401
    from xflax.tasks.families.base import Family  # noqa: F401
    from xflax.tasks.scorers import Accuracy, AnswerOverlap, Scorer, SpanF1  # noqa: F401
    from xflax.tasks.task import Task  # noqa: F401

# Imported when first used, so that a benchmark or a scorer needs no JAX.
_NAMES = {
    "api.registration": "register_architecture register_benchmark register_family register_scorer",
    "data.folder": "DataFolder",
    "data.packing": "Sequences",
    "learners.encoder.objective": "Encoded Objective cross_entropy first_tokens",
    "models.architectures.base": "Architecture",
    "models.attention": "attend",
    "models.encoder": "EncoderConfig",
    "models.layers": "Dense Embedding LayerNorm dropout split_key",
    "tasks.benchmark": "Benchmark",
    "tasks.families": "FAMILIES",
    "tasks.families.base": "Family",
    "tasks.scorers": "Accuracy AnswerOverlap Scorer SpanF1",
    "tasks.task": "Task",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'xflax.extend' has no attribute {name!r}")
    return getattr(importlib.import_module(f"xflax.{_MODULES[name]}"), name)
