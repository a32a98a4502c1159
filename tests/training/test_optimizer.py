"""Schedules beside Transformers', and the user's optimiser beside a plain optax loop."""

import functools
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
import torch
import transformers

from xflax import UserError
from xflax.config import Experiment, Model, Train
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.train import train
from xflax.learners.encoder.learner import EncoderLearner
from xflax.models import params
from xflax.models.pretrained import WORDS
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS, open_folder
from xflax.tasks.splits import Splits
from xflax.training.optimizer import learning_rate, own_optimizer

TRAIN = Train(steps=4, batch_size=8, max_length=48, learning_rate=1e-2, clip_norm=0.5, checkpoint_every=2)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
@pytest.mark.parametrize(("share", "steps"), [(0.1, 35), (0.07, 100), (0, 9)])
def test_a_schedule_is_transformers(schedule, share, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    theirs = transformers.get_scheduler(schedule, optimizer, -(-round(100 * share) * steps // 100), steps)
    settings = Train(learning_rate=0.5, schedule=schedule, warmup_share=share, warmup_steps=99)
    expected = [0.5 * theirs.lr_lambdas[0](step) for step in range(steps + 1)]
    np.testing.assert_allclose(learning_rate(settings, steps, np.arange(steps + 1), np), expected, atol=1e-12)
    np.testing.assert_allclose(learning_rate(settings, steps, jax.numpy.arange(steps + 1)), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "arguments"),
    # The first decays word rows that are never read. The second goes by each tensor's norm, the third by its shape.
    [
        ("lion", {"weight_decay": 3.0}),
        ("lamb", {"eps": 1e-3}),
        ("adafactor", {"min_dim_size_to_factor": 8, "eps": 1e-6}),
    ],
)
def test_the_shortcuts_for_adamw_turn_off(tiny_model, invented_data, tmp_path, name, arguments):
    task, settings = TASKS["udpos"], replace(TRAIN, optimizer=f"optax.{name}")
    model = Model(name=str(tiny_model()), dropout=0, layers="scan")
    bindings = {f"optax.{name}.{key}": value for key, value in arguments.items()}
    splits = Splits(train={"en": task.read(open_folder(task, invented_data), "train", "en")})
    experiment = Experiment(task=task.name, model=model, train=settings, bindings=bindings)
    learner = EncoderLearner(task, experiment, Layout(devices=jax.devices()[:1]), splits)

    weights, plan = learner.load(), learner.stages()[0].plan
    plain = getattr(optax, name)(optax.linear_schedule(1e-2, 0, 4), **arguments)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), plain)

    @jax.jit
    def step(weights, state, batch):
        gradients = jax.grad(
            lambda held: jax.numpy.divide(*learner.loss(params.merge(learner.graph, held), batch, None))
        )
        updates, state = optimizer.update(gradients(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimizer.init(weights)
    for number in range(4):
        weights, state = step(weights, state, plan.batch(number))
    assert weights[WORDS].shape == learner.shapes[WORDS].shape
    for attempt in ("from the start", "from the checkpoint"):
        ours = train(learner, RunFolder(tmp_path))[0]
        # A key's bias has no gradient but for rounding, whose sign Lion follows.
        for key in (key for key in weights if not key.endswith("key/bias")):
            assert np.isclose(ours[key], weights[key], atol=2e-5).mean() > 0.995, (attempt, key)


def updates_of(build, **settings):
    weights = {"encoder/kernel": np.ones((1, 1), np.float32), "head/bias": np.ones(1, np.float32)}
    optimizer = own_optimizer(build, Train(optimizer="any.name", schedule="constant", clip_norm=0, **settings), 5)
    return [update.item() for update in optimizer.update(weights, optimizer.init(weights), weights)[0].values()]


def test_trains_other_settings_reach_the_optimiser_or_are_refused():
    assert updates_of(optax.sgd, learning_rate=0.5, encoder_learning_rate=0.25) == [-0.25, -0.5]
    assert updates_of(optax.lion, learning_rate=0.5, weight_decay=2) == [-1.5, -0.5]
    assert updates_of(lambda learning_rate: optax.MultiSteps(optax.sgd(learning_rate), 1), learning_rate=1) == [-1, -1]
    for build, settings, cause in (
        (optax.sgd, {"weight_decay": 0.1}, "takes no weight_decay"),
        (functools.partial(optax.lion, weight_decay=1), {"weight_decay": 0.1}, "one of its own"),
        (optax.lion, {"adam_beta2": 0.9}, "xflax's own AdamW"),
        (functools.partial(optax.sgd, learning_rate=1), {}, "gets its learning_rate from xflax"),
        (dict, {}, "gives a dict"),
    ):
        with pytest.raises(UserError, match=cause):
            updates_of(build, **settings)
