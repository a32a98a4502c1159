"""Resuming, signals, checkpoints and logs, on a model of four matrices."""

import json
import os
import shutil
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx

from xflax.config import Mesh, Train
from xflax.errors import Preempted, UserError, outcome_of
from xflax.models import params
from xflax.models.flops import FlopCount
from xflax.models.layer_loop import through_layers
from xflax.models.layers import Dense, dropout
from xflax.models.stacking import find_stacks
from xflax.runtime import peaks, preemption
from xflax.runtime.layout import Layout
from xflax.training.checkpoints import Checkpoints
from xflax.training.loop import fit
from xflax.training.monitor import Monitor
from xflax.training.pace import PLAIN, Pace
from xflax.training.step import TrainStep

STEPS = 12
TRAIN = Train(learning_rate=0.01, eval_every=3, checkpoint_every=4)
# The best comes early, and a later score would beat it if it were saved as float32.
SCORES = {3: 70.000000002, 6: 70.000000001, 9: 60.0, 12: 70.000000002}


class Layer(nnx.Module):
    def __init__(self, rngs):
        self.expand = Dense(16, 16, rngs=rngs)


class Net(Dense):
    def __init__(self):
        rngs = nnx.Rngs(0)
        super().__init__(16, 16, rngs=rngs)
        self.layers = nnx.List([Layer(rngs) for _ in range(3)])


def loss(model, batch, key):
    x = through_layers(model.layers, [lambda layer, x, _: x + layer.expand(x)] * 3, batch["positions"] / 8, [None] * 3)[
        -1
    ]
    outputs = dropout(model(x), 0.3, key)
    return ((outputs - 1) ** 2 * batch["segment_ids"][:, :1]).sum(), batch["segment_ids"].sum().astype(float)


def train(
    folder,
    settings=TRAIN,
    *,
    layout=None,
    scores=None,
    on_step=None,
    on_evaluation=None,
    profile=False,
    seen=None,
    pace=PLAIN,
):
    layout = layout or Layout(devices=jax.devices()[:1])
    graph, weights = params.split(Net())
    weights = {name: layout.place_weight(np.asarray(weight)) for name, weight in weights.items()}

    def batches_from(first):
        for step in range(first, STEPS):
            if on_step:
                on_step(step + 1)
            rows = 16 if pace.stacks and step == 6 else 8  # Another shape, with the same examples.
            positions, segment_ids = np.zeros((2, rows, 16), np.int32)
            positions[:8], segment_ids[:8, :10] = np.random.default_rng(step).integers(8, size=(8, 16)), 1
            yield {"positions": positions, "segment_ids": segment_ids}

    def evaluate(weights, step):
        if on_evaluation:
            on_evaluation(step, layout)
        if seen is not None:
            seen[step] = np.array(weights["kernel"])
        return scores[step]

    monitor = Monitor("toy", STEPS, folder / "logs", FlopCount(100, 0), layout, profile=profile)
    with preemption.handling_sigterm(), Checkpoints(folder / "steps", settings.keep_checkpoints) as checkpoints:
        trainer = TrainStep(graph, loss, weights, settings, STEPS, layout, pace)
        options = {"train": settings, "steps": STEPS, "layout": layout, "monitor": monitor, "checkpoints": checkpoints}
        return fit(trainer, weights, {}, batches_from, evaluate=evaluate if scores else None, **options)


def sigterm_at(target, number=signal.SIGTERM):
    return lambda step: step == target and os.kill(os.getpid(), number)


def saved(folder):
    return sorted(int(path.name) for path in (folder / "steps").iterdir())


def as_bytes(chosen):
    return chosen.step, chosen.score, {name: np.asarray(weight).tobytes() for name, weight in chosen.weights.items()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return train(tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize("step", [1, 4, STEPS])
def test_sigterm_saves_that_step_and_resuming_is_exact(tmp_path, undisturbed, step):
    with pytest.raises(Preempted, match=f"Step {step} is saved"):
        train(tmp_path, on_step=sigterm_at(step))
    steps = []
    assert as_bytes(train(tmp_path, on_step=steps.append)) == as_bytes(undisturbed)
    assert steps == list(range(step + 1, STEPS + 1))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, 129)])
def test_ctrl_c_and_sighup_save_too(tmp_path, number, status):
    before = signal.signal(number, lambda *_: None)  # The tests may run with it ignored.
    try:
        with pytest.raises(Preempted, match="Step 3 is saved") as stop:
            train(tmp_path, on_step=sigterm_at(3, number))
    finally:
        signal.signal(number, before)
    assert (outcome_of(stop.value)[0], saved(tmp_path)) == (status, [3])


@pytest.mark.parametrize("scores", [None, SCORES])
def test_finished_training_is_not_done_again(tmp_path, monkeypatch, scores):
    options, steps = as_on_an_accelerator(monkeypatch, layout=Layout(Mesh(fsdp=-1))) if scores else {}, []
    first = train(tmp_path, scores=scores, **options)
    again = train(tmp_path, scores=scores, on_step=steps.append, **options)
    assert (as_bytes(again), again.last_step, steps) == (as_bytes(first), STEPS, [])
    assert {name: weight.sharding for name, weight in again.weights.items()} == {
        name: weight.sharding for name, weight in first.weights.items()
    }
    # It needs no room for the optimiser's state.
    assert "optimizer" in (tmp_path / "steps/8/_METADATA").read_text()
    assert "optimizer" not in (tmp_path / "steps/12/_METADATA").read_text()


def as_on_an_accelerator(monkeypatch, *, has_room=True, layout=None):
    """Stacked layers, several steps in a dispatch, batches placed ahead, and saving from a copy."""
    monkeypatch.setattr("xflax.training.loop.has_room_for_copy", lambda _: has_room)
    layout = layout or Layout(devices=jax.devices()[:1])
    layout.lag = 1
    return {"layout": layout, "pace": Pace(find_stacks(params.split(Net())[1]), scans=True, steps_per_dispatch=5)}


def assert_close(chosen, expected):
    assert (chosen.step, chosen.weights.keys()) == (expected.step, expected.weights.keys())
    for name, weight in chosen.weights.items():
        np.testing.assert_allclose(weight, expected.weights[name], atol=2e-6)


@pytest.mark.parametrize("has_room", [True, False])
def test_an_accelerators_pace_changes_nothing_that_is_evaluated_or_stored(tmp_path, monkeypatch, has_room):
    settings, plain, quick = replace(TRAIN, weight_decay=0.5, polyak=0.5), {}, {}
    scores = SCORES | {6: 80.0}
    expected = train(tmp_path / "plain", settings, scores=scores, seen=plain)
    options = as_on_an_accelerator(monkeypatch, has_room=has_room)
    chosen = train(tmp_path / "quick", settings, scores=scores, seen=quick, **options)
    assert_close(chosen, expected)
    assert list(quick) == list(SCORES) and saved(tmp_path / "quick") == [8, 12]
    np.testing.assert_allclose(list(quick.values()), list(plain.values()), atol=2e-6)
    # Each resumes from step 8 of the other, and now the last evaluation is the best.
    scores = scores | {12: 90.0}
    for last in tmp_path.glob("*/steps/12"):
        shutil.rmtree(last)
    crossed = train(tmp_path / "plain", settings, scores=scores, **options)
    assert_close(crossed, train(tmp_path / "quick", settings, scores=scores))
    assert crossed.step == 12


def test_several_steps_in_a_dispatch_resume_exactly(tmp_path, monkeypatch):
    options = as_on_an_accelerator(monkeypatch, layout=Layout(Mesh(fsdp=-1)))
    expected = train(tmp_path / "whole", replace(TRAIN, checkpoint_every=0), **options)
    with pytest.raises(Preempted, match="is saved"):
        train(tmp_path, on_step=sigterm_at(5), **options)
    assert saved(tmp_path)[-1] < STEPS
    assert as_bytes(train(tmp_path, **options)) == as_bytes(expected)


def test_a_nan_inside_a_dispatch_names_its_step_and_is_not_saved(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="NaN at step 2"):
        train(tmp_path, replace(TRAIN, learning_rate=1e30), **as_on_an_accelerator(monkeypatch))
    assert not (tmp_path / "steps").exists()


def test_sigterm_saves_nothing_when_checkpoints_are_off(tmp_path):
    with pytest.raises(Preempted, match="nothing was saved"):
        train(tmp_path, replace(TRAIN, checkpoint_every=0), on_step=sigterm_at(2))
    assert not (tmp_path / "steps").exists()


@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")
def test_resuming_on_other_meshes(tmp_path, undisturbed):
    for step, mesh in ((3, Mesh(fsdp=8)), (7, Mesh(data=2, tensor=4))):
        with pytest.raises(Preempted):
            train(tmp_path, layout=Layout(mesh), on_step=sigterm_at(step))
    steps = []
    for name, weight in train(tmp_path, on_step=steps.append).weights.items():
        np.testing.assert_allclose(weight, undisturbed.weights[name], atol=1e-6)
    assert steps[0] == 8


def test_the_best_weights_survive_resuming_and_an_evaluation_cut_short(tmp_path):
    expected = train(tmp_path / "whole", scores=SCORES)
    assert (expected.step, expected.score) == (3, SCORES[3])

    def interrupt(step, layout):
        os.kill(os.getpid(), signal.SIGTERM)
        preemption.Votes(layout).stop_if_asked()  # As Predictor does before each batch.

    with pytest.raises(Preempted, match="Step 3 is saved"):
        train(tmp_path, scores=SCORES, on_evaluation=interrupt)
    with pytest.raises(Preempted, match="Step 5 is saved"):
        train(tmp_path, scores=SCORES, on_step=sigterm_at(5))
    assert as_bytes(train(tmp_path, scores=SCORES)) == as_bytes(expected)


def test_patience_goes_back_to_the_best_weights_at_half_the_rate_and_then_stops(tmp_path):
    settings = replace(TRAIN, learning_rate=1e-4, schedule="constant", eval_every=1, grace=3, patience=2, trials=2)
    scores, seen = dict.fromkeys(range(1, STEPS + 1), 1.0) | {1: 5.0, 6: 6.0}, {}
    chosen = train(tmp_path / "whole", settings, scores=scores, seen=seen)
    # Steps 2 and 3 are within the grace, so patience runs out at 5, and after the gain at 8.
    assert (chosen.step, chosen.last_step) == (6, 8)
    # While a gradient keeps its sign, Adam moves the weight by about the rate.
    assert np.abs(seen[5] - seen[4]).mean() == pytest.approx(1e-4, rel=0.2)
    assert np.abs(seen[6] - seen[1]).mean() == pytest.approx(5e-5, rel=0.2)
    for stop in (4, 6, 8):
        with pytest.raises(Preempted):
            train(tmp_path, settings, scores=scores, on_step=sigterm_at(stop))
    resumed = train(tmp_path, settings, scores=scores)
    assert (as_bytes(resumed), resumed.last_step) == (as_bytes(chosen), 8)


def test_the_polyak_average_is_what_is_evaluated_kept_and_resumed(tmp_path):
    settings, plain = replace(TRAIN, eval_every=1), {}
    rising = {step: float(step) for step in range(1, STEPS + 1)}
    train(tmp_path / "plain", settings, scores=rising, seen=plain)
    expected, averaged = np.asarray(Dense(16, 16, rngs=nnx.Rngs(0)).kernel[...]), {}
    with pytest.raises(Preempted):
        train(tmp_path, replace(settings, polyak=0.25), scores=rising, seen=averaged, on_step=sigterm_at(5))
    chosen = train(tmp_path, replace(settings, polyak=0.25), scores=rising, seen=averaged)
    for step, kernel in plain.items():
        expected = 0.75 * expected + 0.25 * kernel
        np.testing.assert_allclose(averaged[step], expected, atol=1e-6)
    np.testing.assert_allclose(chosen.weights["kernel"], expected, atol=1e-6)


def test_only_the_newest_checkpoints_are_kept(tmp_path):
    train(tmp_path, replace(TRAIN, checkpoint_every=2, keep_checkpoints=3))
    assert saved(tmp_path) == [8, 10, 12]


def test_checkpoints_are_also_saved_by_time(tmp_path):
    settings = replace(TRAIN, checkpoint_every=1000, checkpoint_minutes=1 / 60, keep_checkpoints=STEPS)
    train(tmp_path, settings, on_step=lambda step: step == 7 and time.sleep(1.1))
    assert 7 in saved(tmp_path)
    assert len(saved(tmp_path)) < 6


@pytest.mark.parametrize("name", ["manifest.json", "_METADATA", "manifest.ocdbt", "ocdbt.process_0/d/*"])
def test_a_cut_off_checkpoint_is_passed_over(tmp_path, undisturbed, caplog, name):
    train(tmp_path)
    path = next(tmp_path.glob(f"steps/12/{name}"))
    os.truncate(path, path.stat().st_size // 2)
    (tmp_path / "steps/13.orbax-checkpoint-tmp").mkdir()
    assert as_bytes(train(tmp_path)) == as_bytes(undisturbed)
    assert "is damaged" in caplog.text and "Resuming from step 8." in caplog.text
    assert saved(tmp_path) == [8, 12]


def test_a_checkpoint_that_cannot_be_read_is_not_deleted(tmp_path):
    train(tmp_path)
    path = tmp_path / "steps/12/manifest.ocdbt"
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(UserError, match="steps/12: cannot be read"):
        train(tmp_path)
    (tmp_path / "steps/12/manifest.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="newer xflax"):
        train(tmp_path)
    assert saved(tmp_path) == [8, 12]


def test_tensorflow_reads_the_log_of_real_tokens_and_mfu(tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.setitem(peaks._PEAKS, "cpu", 1e9)
    clock, record = SimpleNamespace(now=0), Monitor.record

    def record_a_second_later(*arguments):
        clock.now += 1
        record(*arguments)

    monkeypatch.setattr(Monitor, "record", record_a_second_later)
    monkeypatch.setattr("xflax.training.monitor.time", SimpleNamespace(perf_counter=lambda: clock.now))
    train(tmp_path, replace(TRAIN, checkpoint_every=0))
    (path,) = (tmp_path / "logs").iterdir()
    logged = {}
    for event in tf.compat.v1.train.summary_iterator(str(path)):
        for value in event.summary.value:
            logged.setdefault(value.tag, {})[event.step] = value.simple_value
    assert list(logged["train/loss"]) == list(range(1, STEPS + 1))
    # A step takes one tick. The first compiles, and is not timed.
    assert logged["train/tokens_per_second"] == dict.fromkeys(range(2, STEPS + 1), 8 * 10)
    assert logged["train/mfu"][STEPS] == pytest.approx(100 * 8 * 10 / 1e9)


def test_a_profile_holds_five_steps(tmp_path):
    train(tmp_path, replace(TRAIN, checkpoint_every=0), profile=True)
    (path,) = tmp_path.glob("logs/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    assert [dict(event.stats)["step_num"] for event in events if event.name == "train"] == [6, 7, 8, 9, 10]
