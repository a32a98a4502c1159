"""What each kind of task's examples mean: one module for each. None imports JAX."""

from xflax.registry import Registry
from xflax.tasks.families.base import Family

_BUILT_IN = ("classify", "regress", "multilabel", "tag", "span", "retrieve", "generate", "cloze", "masked")
FAMILIES = Registry[Family]("family", {name: f"xflax.tasks.families.{name}:{name.title()}" for name in _BUILT_IN})
