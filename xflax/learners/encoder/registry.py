"""The families, by the names that tasks give."""

from xflax.learners.encoder.classify import Classify
from xflax.learners.encoder.cloze import Cloze
from xflax.learners.encoder.masked import Masked
from xflax.learners.encoder.objective import Family
from xflax.learners.encoder.retrieve import Retrieve
from xflax.learners.encoder.span import Span
from xflax.learners.encoder.tag import Tag

FAMILIES: dict[str, type[Family]] = {
    "classify": Classify,
    "tag": Tag,
    "span": Span,
    "retrieve": Retrieve,
    "cloze": Cloze,
    "masked": Masked,
}
