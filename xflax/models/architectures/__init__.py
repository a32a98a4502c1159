"""The encoders that Hugging Face checkpoints are read into: one module for each."""

from xflax.models.architectures.base import Architecture
from xflax.registry import Registry

# By config.json's model_type.
ARCHITECTURES = Registry[Architecture](
    "architecture",
    {
        "bert": "xflax.models.architectures.bert:Bert",
        "distilbert": "xflax.models.architectures.distilbert:DistilBert",
        "roberta": "xflax.models.architectures.roberta:Roberta",
        "xlm-roberta": "xflax.models.architectures.roberta:XlmRoberta",
        "xlm": "xflax.models.architectures.xlm:Xlm",
    },
)
