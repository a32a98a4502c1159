"""Our encoder beside PyTorch Transformers'."""

import numpy as np
import pytest
import torch
from flax import nnx

from tests.tiny_models import ARCHITECTURES, AUTO_CLASSES
from xflax.config import Experiment
from xflax.data.packing import Placement, assemble, pack
from xflax.formats.examples import TextExample
from xflax.learners.encoder.classify import Classify
from xflax.models import params
from xflax.models.pretrained import Pretrained

PAIRS = [("the cat sees the dog.", "yes"), ("Anna eats fish in Paris", "who eats?"), ("北京是中国的首都。", "no")]
LABELS = ("a", "b", "c")


def our_logits(pretrained, model):
    """Per pair, from rows that hold several."""
    family = Classify(pretrained.tokenizer(), LABELS, Experiment(task="xnli"))
    examples = [TextExample("", "en", *pair) for pair in PAIRS]
    sequences = family.encoded(examples).sequences
    rows = pack(sequences.lengths, range(len(PAIRS)), 64)
    assert len(rows) < len(PAIRS)
    logits = np.asarray(nnx.jit(lambda model, batch: model(batch))(model, assemble(sequences, rows, (len(rows), 64))))
    placement = Placement.of(sequences, rows, 64)
    in_order = logits.reshape(-1, logits.shape[-1])[placement.targets][np.argsort(placement.sources)]
    return family.tokenizer.backend, sequences.split(in_order)


def assert_same_logits(pretrained, model, reference, head):
    tokenizer, ours = our_logits(pretrained, model)
    for pair, logits in zip(PAIRS, ours, strict=True):
        inputs = dict(tokenizer(*pair, return_tensors="pt"))
        if reference.config.model_type != "bert":
            inputs.pop("token_type_ids", None)
        if reference.config.model_type == "xlm":
            inputs["langs"] = torch.full_like(inputs["input_ids"], reference.config.lang2id["en"])
        with torch.no_grad():
            output = reference.eval()(**inputs)
        expected = torch.stack([output.start_logits, output.end_logits], -1) if head == "span" else output.logits
        np.testing.assert_allclose(logits[0] if head == "sequence" else logits, expected[0], atol=1e-4, rtol=0)


def exported(pretrained, model, head, labels, folder):
    weights = {name: np.asarray(weight) for name, weight in params.split(model)[1].items()}
    pretrained.save(folder, weights, head, labels)
    reference, report = AUTO_CLASSES[head].from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return reference


@pytest.mark.parametrize("head", ["sequence", "token", "span"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tiny_fine_tuned_models_load_and_export(tiny_model, tmp_path, architecture, head):
    folder = tiny_model(architecture, head, () if head == "span" else LABELS)
    pretrained = Pretrained(str(folder))
    assert pretrained.head_kind == head
    model = pretrained.load(head, pretrained.labels)
    original = AUTO_CLASSES[head].from_pretrained(folder)
    assert_same_logits(pretrained, model, original, head)
    again = exported(pretrained, model, head, pretrained.labels, tmp_path)
    torch.testing.assert_close(again.state_dict(), original.state_dict(), atol=0, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("google-bert/bert-base-multilingual-cased", "sequence"),
        ("FacebookAI/xlm-roberta-base", "token"),
        ("answerdotai/ModernBERT-base", "sequence"),
        ("distilbert/distilbert-base-multilingual-cased", "token"),
    ],
)
def test_real_models_match_and_export(tmp_path, name, head):
    pretrained = Pretrained(name)
    model = pretrained.load(head, LABELS)
    # PyTorch reads the published checkpoint itself; only the new output layer is copied over.
    reference = AUTO_CLASSES[head].from_pretrained(name, num_labels=len(LABELS))
    reference.classifier.weight.data = torch.tensor(np.asarray(model.head.output.kernel[...]).T)
    reference.classifier.bias.data.zero_()
    assert_same_logits(pretrained, model, reference, head)
    assert_same_logits(pretrained, model, exported(pretrained, model, head, LABELS, tmp_path), head)
    (tmp_path / "model.safetensors").unlink()
