"""What each kind of task's examples mean: one module for each. None imports JAX."""

from xflax.registry import Registry
from xflax.tasks.families.base import Family

_BUILT_IN = (
    "classify", "regress", "multilabel", "choice", "tag", "slots", "span", "retrieve", "search", "generate",
    "text_to_text", "cloze", "masked",
)  # fmt: skip
FAMILIES = Registry[Family](
    "family", {name: f"xflax.tasks.families.{name}:{name.title().replace('_', '')}" for name in _BUILT_IN}
)
