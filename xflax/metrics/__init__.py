"""The 42 metrics of Hugging Face `evaluate`, with the same names, options and results, and `conala_bleu`.

Each is imported when it is loaded, so that this package needs neither JAX nor the network.
"""

from xflax.metrics.interface import Combined, Metric, combine, load, names
from xflax.metrics.schema import MetricWarning

__all__ = ["Combined", "Metric", "MetricWarning", "combine", "load", "names"]
