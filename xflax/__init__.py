"""Fine-tune and score multilingual and code models with JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

from xflax.errors import UserError
from xflax.formats.examples import Answer, Question, TaggedSentence, TextExample

if TYPE_CHECKING:
    from xflax.api.batches import TrainingBatches, logits_predictor
    from xflax.api.encoder import load_encoder
    from xflax.api.evaluation import evaluate
    from xflax.api.opened import OpenedRun, open_run
    from xflax.api.registration import register_task
    from xflax.api.reports import compare, report, sweep
    from xflax.api.tasks import load_config, run

__version__ = "0.1.0"
__all__ = [
    "Answer", "OpenedRun", "Question", "TaggedSentence", "TextExample", "TrainingBatches", "UserError", "__version__",
    "compare", "evaluate", "load_config", "load_encoder", "logits_predictor", "open_run", "register_task", "report",
    "run", "sweep",
]  # fmt: skip

# Imported when first used, so that `xflax score` starts without JAX.
_MODULES = {
    "TrainingBatches": "batches",
    "logits_predictor": "batches",
    "load_encoder": "encoder",
    "evaluate": "evaluation",
    "OpenedRun": "opened",
    "open_run": "opened",
    "register_task": "registration",
    "compare": "reports",
    "report": "reports",
    "sweep": "reports",
    "load_config": "tasks",
    "run": "tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'xflax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"xflax.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
