"""The regression and multi-label heads, in packed rows on a mesh, beside PyTorch Transformers' own losses."""

import random
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.tiny_models import WORDS
from xflax.config import Experiment, Mesh, Model, Train
from xflax.data.plan import BatchPlan
from xflax.learners.encoder.learner import EncoderLearner
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import Splits
from xflax.training.step import TrainStep

# More than one column of bits holds.
LABELS = tuple(f"label {number}" for number in range(40))


@pytest.mark.parametrize("name", ["custom_regress", "custom_multilabel"])
def test_loss_and_gradients_are_pytorchs(tiny_model, name):
    rng, task = random.Random(0), TASKS[name]
    is_sets = task.family.has_classes
    labels = [tuple(rng.sample(LABELS, count % 9)) if is_sets else rng.uniform(-2, 5) for count in range(11)]
    texts = [[" ".join(rng.choices(WORDS, k=rng.randint(1, 6))) for _ in labels] for _ in range(2)]
    examples = [task.family.example("", "en", *fields) for fields in zip(*texts, labels, strict=True)]
    folder = tiny_model("bert", "sequence", LABELS if is_sets else ("LABEL_0",))
    train, layout = Train(max_length=32), Layout(Mesh(fsdp=2), jax.devices()[:4])
    experiment = Experiment(task=name, model=Model(name=str(folder), dropout=0), train=train)
    task = replace(task, labels=LABELS * is_sets)
    learner = EncoderLearner(task, experiment, layout, Splits(train={"en": examples}))
    sequences = learner.encode(examples, training=True).sequences
    batch = BatchPlan(sequences, batch_size=11, row_length=32, seed=0, steps=1, row_multiple=4).batch(0)
    assert batch["segment_ids"].max() > 1
    step = TrainStep(learner.graph, learner.loss, learner.shapes, train, 1, layout)
    loss, gradients = layout.jit(step.gradients)(learner.load(), {}, layout.place_batch(batch), jax.random.key(0))

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, problem_type=learner.objective.problem_type
    )
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    targets = [[float(label in own) for label in LABELS] for own in labels] if is_sets else labels
    expected = model(**inputs, labels=torch.tensor(targets)).loss
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    theirs = {key: weight.grad.numpy() for key, weight in model.named_parameters()}
    for key, gradient in gradients.items():
        wanted = theirs.pop(learner.pretrained.architecture.tensor_name(key, "sequence"))
        np.testing.assert_allclose(gradient, wanted.T if key.endswith("kernel") else wanted, rtol=1e-3, atol=2e-6)
    assert not theirs
