"""Schemas of the metrics that run a model."""

from typing import Any

from xflax.metrics.catalogue.numeric import both
from xflax.metrics.catalogue.text import ACCENTS, WITH_REFERENCES
from xflax.metrics.kinds import (
    COUNT,
    FLAG,
    INTEGER,
    LOCATION,
    MATRIX,
    NOT_NEGATIVE,
    POSITIVE,
    TEXT,
    Checked,
    Choice,
    Either,
    Integer,
    Number,
    Text,
)
from xflax.metrics.schema import REQUIRED, Option, Spec, Variant


def _mesh(value: Any) -> Any:
    from xflax.config import Mesh

    return value if isinstance(value, Mesh) else Mesh(**value)


_MESH = {
    "mesh": Option(
        Checked("an xflax.config.Mesh, or a dictionary of its sizes", _mesh),
        None,
        "by default every device holds the model and takes a share of the rows",
    )
}
_PAIRED = {
    "truncate": Option(FLAG, False, "score the beginning of a text that is too long, in place of refusing it"),
    **ACCENTS,
    **_MESH,
}
_TWO_OR_MORE = Integer("an integer from 2", 2)
_UNVERIFIED = "Unverified against the published weights."

SPECS = (
    Spec(
        "bertscore",
        "Greedy cosine matching of an encoder's token vectors.",
        (Variant("neural.bertscore:BertScore", WITH_REFERENCES, "the lists precision, recall and f1; hashcode"),),
        {
            "lang": Option(TEXT, None, "chooses the model: roberta-large for en, and mBERT for most others"),
            "model_type": Option(LOCATION, None, "a BERT, DistilBERT, RoBERTa, XLM-R or XLM model"),
            "num_layers": Option(COUNT, None, "the layer; by default the one that bert-score tuned for the model"),
            "idf": Option(FLAG, False, "weigh tokens by their rarity among the references"),
            "all_layers": Option(FLAG, False, "give a list per layer, from the embeddings up"),
            "rescale_with_baseline": Option(FLAG, False, "map the baseline to 0"),
            "baseline_path": Option(LOCATION, None, "a LAYER,P,R,F file; by default an installed bert-score's"),
            "use_fast_tokenizer": Option(FLAG, False, "for BERT and DistilBERT, do not compose accents (NFC) first"),
            **_PAIRED,
        },
        notes="Empty text scores 0. Precision, recall and F1 each take their own best reference. RoBERTa's text "
        "gets a leading space, as bert-score gave it before Transformers 5.",
        differences="The idf table is built for each call; evaluate keeps its first. hashcode names xflax's version.",
        ignored=("batch_size", "device", "nthreads", "verbose"),
    ),
    Spec(
        "bleurt",
        "A regression model's rating of a prediction against its reference; unbounded.",
        (Variant("neural.bleurt:Bleurt", both(TEXT), "scores, a list"),),
        _PAIRED,
        notes=f"{_UNVERIFIED} The config is a checkpoint's folder or zip file, or its name, such as BLEURT-20.",
        checkpoint="bleurt-base-128",
    ),
    Spec(
        "comet",
        "A regression model's rating of a translation against its source and reference.",
        (Variant("neural.comet:Comet", {"sources": TEXT, **both(TEXT)}, "mean_score, and the list scores"),),
        _PAIRED,
        notes=f"{_UNVERIFIED} The config is a hub name or a folder with hparams.yaml and checkpoints/model.ckpt. "
        "Only regression_metric checkpoints are read, not CometKiwi or xCOMET.",
        checkpoint="Unbabel/wmt22-comet-da",
        ignored=("gpus", "progress_bar"),
    ),
    Spec(
        "frugalscore",
        "A small model's estimate of a costlier metric.",
        (Variant("neural.frugalscore:FrugalScore", both(TEXT), "scores, a list"),),
        {"max_length": Option(Integer("an integer from 6", 6), 128, "pieces per pair"), **_PAIRED},
        notes=f"{_UNVERIFIED} The config is a hub name or folder.",
        checkpoint="moussaKam/frugalscore_tiny_bert-base_bert-score",
        ignored=("batch_size", "device"),
    ),
    Spec(
        "mauve",
        "How close two sets of texts are in distribution.",
        (
            Variant(
                "neural.mauve:Mauve",
                both(TEXT),
                "an object with mauve, frontier_integral, mauve_star, frontier_integral_star, num_buckets, "
                "p_hist, q_hist and divergence_curve",
            ),
        ),
        {
            "p_features": Option(MATRIX, None, "vectors in place of the predictions"),
            "q_features": Option(MATRIX, None, "vectors in place of the references"),
            "num_buckets": Option(Either(Choice("auto"), POSITIVE), "auto", "auto is a tenth of the smaller set"),
            "pca_max_data": Option(INTEGER, -1, "fit the PCA to a sample of this size; -1 for all"),
            "kmeans_explained_var": Option(Number("a number between 0 and 1", 1e-9, 1 - 1e-9), 0.9, "kept by the PCA"),
            "kmeans_num_redo": Option(POSITIVE, 5, "restarts"),
            "kmeans_max_iter": Option(POSITIVE, 500, "iterations per restart"),
            "featurize_model_name": Option(LOCATION, "gpt2-large", "a GPT-2 model"),
            "max_text_length": Option(POSITIVE, 1024, "pieces per text"),
            "divergence_curve_discretization_size": Option(_TWO_OR_MORE, 25, "points on the curve"),
            "mauve_scaling_factor": Option(NOT_NEGATIVE, 5, "scales the divergences"),
            "seed": Option(Integer("an integer from 0 to 2**30", 0, 2**30), 25, "for the clustering"),
            "skip_empty": Option(FLAG, False, "leave out empty texts, in place of refusing them"),
            **ACCENTS,
            **_MESH,
        },
        differences="The two sets may differ in size, and features need no texts beside them.",
        aligned=False,
        replaced_by={"predictions": "p_features", "references": "q_features"},
        ignored=("device_id", "verbose", "batch_size"),
    ),
    Spec(
        "perplexity",
        "Each text's perplexity under a causal language model.",
        (
            Variant(
                "neural.perplexity:Perplexity",
                {"predictions": Text("a string that is not empty", may_be_empty=False)},
                "the list perplexities, and mean_perplexity, their plain mean",
            ),
        ),
        {
            "model_id": Option(LOCATION, REQUIRED, "a model of the GPT-2 architecture"),
            "add_start_token": Option(FLAG, True, "so that the first piece is scored too"),
            "max_length": Option(_TWO_OR_MORE, None, "cut texts to this many pieces, counting the start token"),
            **_MESH,
        },
        notes="evaluate's sum on CPU rounds the rarest words away, so GPT-2's perplexity is about 0.012% higher here.",
        differences="Only GPT-2 models load. Nothing is padded, so no pad token or padding side can matter, "
        "and it runs on Transformers 5, where evaluate crashes.",
        aliases={"input_texts": "predictions", "data": "predictions"},
        ignored=("batch_size", "device"),
    ),
)
