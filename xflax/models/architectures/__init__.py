"""The encoders that Hugging Face checkpoints are read into: one module for each."""

from xflax.models.architectures.base import Architecture
from xflax.registry import Registry

# By config.json's model_type.
ARCHITECTURES = Registry[Architecture](
    "architecture",
    {
        "bert": "xflax.models.architectures.bert:Bert",
        "camembert": "xflax.models.architectures.roberta:Camembert",
        "deberta-v2": "xflax.models.architectures.deberta:Deberta",
        "distilbert": "xflax.models.architectures.distilbert:DistilBert",
        "electra": "xflax.models.architectures.electra:Electra",
        "modernbert": "xflax.models.architectures.modernbert:ModernBert",
        "mt5": "xflax.models.architectures.t5:MT5",
        "roberta": "xflax.models.architectures.roberta:Roberta",
        "t5": "xflax.models.architectures.t5:T5",
        "xlm-roberta": "xflax.models.architectures.roberta:XlmRoberta",
        "xlm": "xflax.models.architectures.xlm:Xlm",
    },
)
