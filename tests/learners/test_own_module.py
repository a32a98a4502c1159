"""Model.module: encoders as users write them, mistakes included."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import xflax
from tests.helpers import files_in, results_of, write
from tests.tiny_models import WORDS
from xflax import UserError, cli
from xflax.config import Data, Experiment, Model, Run, Train
from xflax.data.packing import assemble
from xflax.formats.examples import TextExample
from xflax.gin_files import load_experiments
from xflax.learners.encoder.learner import EncoderLearner
from xflax.models import params
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS

SOURCE = """
import jax, jax.numpy as jnp
from flax import nnx

class Net(nnx.Module):
    def __init__(self, vocab_size, rngs, width=8):
        self.width = width
        self.words, self.places = nnx.Embed(vocab_size, width, rngs=rngs), nnx.Embed(64, width, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(width, width, rngs=rngs) for _ in range(2)])
        self.gate, self.fixed = nnx.Param(jnp.zeros(())), nnx.Variable(jnp.ones(width))
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        {setup}

    def __call__(self, batch, key):
        ids, segments = batch["input_ids"], batch["segment_ids"]
        x = self.layers[1](self.layers[0](self.words(ids))) * self.fixed[...]
        own, real = segments[:, :, None] == segments[:, None], (segments > 0)[:, None]
        mean = lambda mask: mask / mask.sum(-1, keepdims=True) @ x
        return {states}
"""
SOUND = "x + mean(own)"
EXAMPLES = [TextExample(str(n), "en", " ".join(WORDS[n : 2 * n + 1]), label="food") for n in range(7)]


@pytest.fixture
def config(own_code, tmp_path, tiny_model):
    def save(states=SOUND, *settings, setup=""):
        own_code(SOURCE.format(states=states, setup=setup))
        lines = ["include 'configs/quickstart.gin'", "import mine", "Model.module = @mine.Net", "Train.steps = 3"]
        lines += [f"Model.name = '{tiny_model()}'", f"Run.out = '{tmp_path}/run'", "Run.languages = ['en']", *settings]
        return str(write(tmp_path / "mine.gin", "\n".join(lines)))

    return save


def learner_of(config):
    (experiment,) = load_experiments([config])
    return EncoderLearner(TASKS["quickstart"], experiment, Layout(devices=jax.devices()[:1]))


@pytest.mark.parametrize(
    ("states", "packs"),
    [
        (SOUND + " + self.places(batch['positions'])", True),
        ("self.dropout(x)", True),
        ("x + mean(real)", False),
        ("x + x.mean(1, keepdims=True)", False),
        ("x + self.places(jnp.arange(ids.shape[1]))", False),
        ("(x + mean(own) + 0.01 * self.places(jnp.arange(ids.shape[1]))).astype('bfloat16')", False),
        ("x + self.gate[...] * mean(real)", False),
        ("x + 1e-3 * jnp.roll(x, 1, 1)", False),
        ("x if key is None else x + mean(real)", False),
    ],
    ids=[
        "sound",
        "dropout",
        "padding mask",
        "no mask",
        "own positions",
        "faintly",
        "zero gate",
        "convolution",
        "in training",
    ],
)
def test_no_example_sees_another(config, states, packs):
    learner = learner_of(config(states))
    assert learner.packs == packs
    weights = {name: weight + 0.5 for name, weight in learner.load().items()}
    together = learner.predictor(weights, learner.encode(EXAMPLES).sequences)["logits"]
    alone = [learner.predictor(weights, learner.encode([one]).sequences)["logits"][0] for one in EXAMPLES]
    np.testing.assert_allclose(together, alone, rtol=1e-5)
    learner.splits.train["en"] = EXAMPLES
    batch = learner.stages()[0].plan.batch(0)
    assert (batch["segment_ids"].max() > 1) == packs and (batch["positions"] == 1).sum() == len(EXAMPLES)


def test_nnx_dropout_follows_the_steps_key_and_rests_in_prediction(config):
    learner = learner_of(config("self.dropout(x)"))
    assert not [name for name in learner.shapes if "dropout" in name or "fixed" in name]
    batch = assemble(learner.encode(EXAMPLES).sequences, [[6]], (1, 16))
    weights = learner.load()
    states = jax.jit(lambda key: params.merge(learner.graph, weights).states(batch, key) == 0)
    first, again, second = (states(jax.random.key(seed)) for seed in (1, 1, 2))
    assert (first == again).all() and 0.3 < (first != second).mean() < 0.7
    assert not states(None).any()


@pytest.mark.parametrize(
    ("states", "setup", "setting", "cause"),
    [
        ("x.mean(1)", "", "", "here (3, 64, 8), but gives float32 of shape (3, 8)"),
        ("(x, x)", "", "", "but gives a tuple"),
        ("x @ x", "", "", "mine.py, line 19): TypeError"),
        ("x + batch['targets']", "", "", "KeyError: 'targets'"),
        ("x - x.mean(0)", "", "", "mixes the rows"),
        ("jax.nn.softmax(jnp.where(own & real, 0, -jnp.inf)) @ x", "", "", "gives NaN at padding"),
        (SOUND, "del self.width", "", "must have a `width`"),
        (SOUND, "self.norm = nnx.BatchNorm(width, rngs=rngs)", "", "keeps batch statistics"),
        (SOUND, "import numpy; self.noise = numpy.random.randn(2)", "", "Draw them from its `rngs`"),
        (SOUND, "1 / 0", "", "mine.py, line 12): ZeroDivisionError"),
        (SOUND, "", "mine.Net.vocab_size = 3", "gets its vocab_size from xflax"),
        (SOUND, "", "Model.dropout = 0.2", "cannot reach into @mine.Net"),
        (SOUND, "", "Adapter.train = 'pfeiffer'", "cannot reach into @mine.Net"),
        (SOUND, "", "Model.precision = 'bfloat16'", "sets its own, and gives float32"),
        (SOUND, "", "Model.module = @dict", "cannot be imported"),
        (SOUND, "", "Train.optimizer = @optax.lbfgs", "An update by @optax.lbfgs failed"),
        (SOUND, "", "Train.optimizer = @optax.lion()", "Calling @optax.lion() with its bindings failed"),
    ],
)
def test_a_mistake_gets_one_message_before_training(config, capsys, states, setup, setting, cause):
    assert cli.main(["run", "--gin_file", config(states, setup=setup), "--gin_bindings", setting]) == 2
    errors = capsys.readouterr().err
    assert cause in errors and errors.count("error: ") == 1 and ": training" not in errors


def test_a_run_knows_its_modules_source_and_bindings(config, own_code, tmp_path, capsys):
    def refusal(*arguments):
        assert cli.main(list(arguments)) == 2
        return capsys.readouterr().err

    own_code("SCALE = 1", "helper")
    states = "jnp.sin(9 * x @ self.noise[...]) + mean(real) * SCALE"
    setup = "self.noise = nnx.Variable(rngs.normal((width, width)))\n\n    global SCALE\n    from helper import SCALE"
    path = config(states, "Net.width = 4", setup=setup)
    assert cli.main(["run", f"--config={path}"]) == 0
    assert results_of(tmp_path / "run")["settings"]["quickstart"]["mine.Net.width"] == 4
    assert "mine.Net.width was 4, and is now 6" in refusal("run", f"--config={path}", "--set=mine.Net.width=6")
    assert "was 4, and is now not bound" in refusal("run", f"--config={config(states, setup=setup)}")

    saved, out = f"--model={tmp_path}/run/checkpoints/quickstart/model", f"--out={tmp_path}/again"
    assert "was trained with Model.module = @mine.Net. " in refusal(
        "run", "--config=configs/quickstart.gin", saved, out
    )
    untrained = ["run", f"--config={path}", saved, out, "--set=Train.steps=0", "--set=Train.seed=1"]
    assert "and mine.Net.width = 4. Set just that" in refusal(*untrained, "--set=Net.width=6")
    path = config(states, "Net.width = 4", setup=setup)
    assert cli.main(untrained) == 0
    assert files_in(tmp_path / "again/predictions") == files_in(tmp_path / "run/predictions")

    own_code("SCALE = 2", "helper")
    config(states, "Net.width = 4", setup=setup)
    assert "work on other code: helper differs" in refusal("run", f"--config={path}")
    assert "was run with: helper differs" in refusal("predict", str(tmp_path / "run"), "the cat")


def test_from_python_with_a_folder_that_holds_only_a_tokenizer(config, tiny_model, tmp_path):
    load_experiments([config()])
    import mine
    import optax

    for path in tiny_model("roberta").glob("tokenizer*"):
        write(tmp_path / "pieces" / path.name, path.read_text())
    sections = {
        "task": "quickstart",
        "run": Run(out=str(tmp_path / "run"), languages=("en",)),
        "data": Data(folder="configs/samples"),
        "model": Model(name=str(tmp_path / "pieces"), module=mine.Net),
        "train": Train(steps=2, max_length=64, optimizer=optax.sgd),
    }
    with pytest.raises(UserError, match=r"no setting refers to optax\.lion"):
        xflax.run(Experiment(**sections, bindings={"optax.lion.b1": 0.5}))
    results = xflax.run(Experiment(**sections, bindings={"mine.Net.width": 6, "optax.sgd.momentum": 0.9}))
    assert results["settings"]["quickstart"]["Train.optimizer"] == "@optax.sgd"
    model = tmp_path / "run/checkpoints/quickstart/model"
    assert load_file(model / "model.safetensors")["head.output.kernel"].shape == (6, 4)
    assert json.loads((model / "config.json").read_text())["xflax_module"]["bindings"] == {"mine.Net.width": 6}
    assert f"Run.import_paths = ('{tmp_path}',)" in (tmp_path / "run/config.gin").read_text()
    assert cli.main(["predict", str(tmp_path / "run"), "the cat"]) == 0
    write(tmp_path / "pieces/tokenizer.json", (tiny_model("bert") / "tokenizer.json").read_text())
    with pytest.raises(UserError, match=r"tokenizer\.json differs"):
        xflax.run(Experiment(**sections, bindings={"mine.Net.width": 6, "optax.sgd.momentum": 0.9}))
    with pytest.raises(UserError, match="cannot be recorded"):
        Model(module=lambda vocab_size, rngs: None)
