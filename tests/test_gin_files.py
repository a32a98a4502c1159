import math
import sys
import textwrap

import pytest

from tests.helpers import ROOT, write
from xflax import UserError
from xflax.config import Train
from xflax.gin_files import format_experiments, load_experiments, load_grid
from xflax.user_code import bound, resolve, source_hashes

XNLI, ALL = "configs/xtreme/xnli.gin", "configs/xtreme/all.gin"


def by_task(*arguments):
    return {experiment.task: experiment for experiment in load_experiments(*arguments)}


def test_recipes_are_the_published_ones():
    found = {
        task: (train.learning_rate, train.epochs, train.max_length, train.warmup_steps, train.seed, train.eval_every)
        for task, experiment in by_task([ALL]).items()
        if task not in ("tatoeba", "bucc2018") and (train := experiment.train).batch_size == 32
    }
    assert found == {
        "xnli": (2e-5, 5, 128, 0, 42, 100),
        "pawsx": (2e-5, 5, 128, 0, 42, 200),
        "udpos": (2e-5, 10, 128, 0, 1, 500),
        "panx": (2e-5, 10, 128, 0, 1, 1000),
        **dict.fromkeys(("xquad", "mlqa", "tydiqa"), (3e-5, 3, 384, 500, 42, 0)),
    }


def test_a_preset_changes_only_its_tasks():
    experiments = by_task([ALL, "gin/models/xlm_r_large.gin"])
    assert [experiments[task].retrieval.layer for task in ("tatoeba", "bucc2018")] == [14, 20]
    assert [experiments[task].train.learning_rate for task in ("xnli", "pawsx")] == [3e-5, 2e-5]


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("configs/**/*.gin"), *ROOT.glob("gin/**/*.gin")]), ids=lambda p: p.name
)
def test_every_bundled_file_loads_from_any_folder_and_round_trips(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    macros = ["language='de'"] if "%language" in path.read_text() else []
    configs = [XNLI, str(path.relative_to(ROOT))]
    last_cell = [f"{name}={values[-1]!r}" for name, values in load_grid(configs).items()]
    experiments = load_experiments(configs, [*macros, *last_cell])
    assert load_experiments([str(write(tmp_path / "config.gin", format_experiments(experiments)))]) == experiments


def test_the_last_binding_wins_whatever_its_scope():
    experiments = by_task([ALL], ["Train.steps=7", "Train.epochs=1", "panx/Train.epochs=2"])
    assert [experiments[task].train.total_steps(64) for task in ("xnli", "panx")] == [2, 4]


def test_includes_macros_and_blocks(tmp_path):
    write(tmp_path / "base.gin", f"include '{XNLI}'\nRATE = 1e-5\nTrain:\n  learning_rate = %RATE\n  seed = 3\n")
    config = write(tmp_path / "mine.gin", "\ufeffinclude 'base.gin'\r\nRun.languages = ['de']\r\n")
    (experiment,) = load_experiments([str(config)], ["RATE = 4e-5"])
    assert (experiment.train.learning_rate, experiment.train.seed, experiment.run.languages) == (4e-5, 3, ("de",))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Train.epochs = 'ten'", "Train.epochs must be a number"),
        ("Train.batch_size = 2.5", "must be a whole number"),
        ("Train.batch_size = True", "must be a whole number"),
        ("Train.batch_size = 0", "at least 1"),
        ("Train.epoch = 1", "Did you mean epochs?"),
        ("Trian.epochs = 1", "Did you mean Train?"),
        ("xlni/Train.epochs = 1", "Did you mean xnli?"),
        ("xnli/Run.limit = 1", "take no scope"),
        ("Run.languages = 'de'", "must be a list"),
        ("Model.precision = 'float16'", "one of 'auto'"),
        ("Train.epochs = %EPOCHS", "%EPOCHS has no value"),
        ("epochs = 3", "Settings look like Train.epochs"),
        ("Model.name = bert", "quotes around a string"),
        ("import no_such_module", "there is no no_such_module"),
        ("Train.optimizer = @optax.loin", "there is no optax.loin. Did you mean lion?"),
        ("Train.optimizer = 3", "must be an @reference"),
        ("Train.epochs = @optax.lion", "must be a number"),
        ("optax.lion.b1 = 0.5", "no @reference to it"),
        ("optax.lion.b3 = 0.5\nTrain.optimizer = @optax.lion", "has no parameter 'b3'"),
        ("optax.lion.b1 = 1e999\nTrain.optimizer = @optax.lion", "must be made of numbers"),
        ("Run.tasks = ['xlni']", "Did you mean xnli?"),
    ],
)
def test_mistakes_name_the_file_the_line_and_the_cause(tmp_path, line, cause):
    config = write(tmp_path / "mine.gin", f"include '{XNLI}'\n{line}\n")
    with pytest.raises(UserError, match=r"mine\.gin, line 2") as raised:
        load_experiments([str(config)])
    assert cause in str(raised.value)


def test_missing_and_circular_configs(tmp_path):
    with pytest.raises(UserError, match=f"Did you mean {XNLI}"):
        load_experiments(["configs/xtreme/xnl.gin"])
    with pytest.raises(UserError, match="includes itself"):
        load_experiments([str(write(tmp_path / "loop.gin", "include 'loop.gin'\n"))])


def test_sections_check_themselves_without_gin():
    with pytest.raises(UserError, match="must be a number"):
        Train(learning_rate=float("nan"))


def test_the_later_of_two_ways_to_warm_up_holds():
    def share(*bindings):
        return by_task([ALL], bindings)["xquad"].train.warmup_share

    assert share("Train.warmup_share=0.1") == 0.1
    assert share("Train.warmup_share=0.1", "xquad/Train.warmup_steps=3") is None


MINE = """
import gin

def Net(depth=1, parts=(), act=None):
    return depth, parts, act

def part(size=0):
    return size

@gin.configurable
def knob(turn="unset"):
    return turn
"""


def test_references_scopes_and_the_users_own_configurables(own_code, tmp_path):
    own_code(MINE)
    text = f"""
        from __gin__ import dynamic_registration
        include '{ALL}'
        import mine as m
        from math import tanh
        SIZE = 7
        Model.module = @m.Net
        Net.depth = 2
        m.Net.act = @tanh
        m.Net.parts = (@small/m.part(), {{'plain': @m.part()}})
        m.part.size = %SIZE
        small/m.part.size = 3
        panx/small/part.size = 4
        panx/mine.Net.depth = 5
        tatoeba/Model.module = None
        knob.turn = 'up'
    """
    experiments = by_task([str(write(tmp_path / "mine.gin", textwrap.dedent(text)))])

    def built(task):
        return resolve(experiments[task].model.module, experiments[task].bindings)()

    assert built("xnli") == (2, (3, {"plain": 7}), math.tanh)
    assert built("panx") == (5, (4, {"plain": 7}), math.tanh)
    assert experiments["tatoeba"].bindings == {"knob.turn": "up"}
    knob = sys.modules["mine"].knob
    with bound(experiments["xnli"]):
        assert knob() == "up"
    assert knob() == "unset"

    recorded = str(write(tmp_path / "run/config.gin", format_experiments(list(experiments.values()))))
    assert by_task([recorded]) == experiments
    own_code("raise SystemExit('it was imported')")
    assert load_experiments([recorded], imports=False) == list(experiments.values())


def test_a_grid_varies_references_and_their_arguments():
    axes = ["Train.optimizer=[None, @optax.lion]", "lion.b1=[0.5, 0.9]"]
    grid = load_grid([XNLI], axes=axes)
    (cell,) = load_experiments([XNLI], [f"{name}={values[-1]!r}" for name, values in grid.items()])
    assert (cell.train.optimizer, cell.bindings) == ("@optax.lion", {"optax.lion.b1": 0.9})


def test_a_module_that_fails_names_its_own_line(own_code, tmp_path):
    own_code("import os\nimport no_such_package")
    with pytest.raises(
        UserError, match=r"mine.gin, line 1: Importing mine failed \(.*mine.py, line 2\): ModuleNotFound"
    ):
        load_experiments([XNLI, str(write(tmp_path / "mine.gin", "import mine"))])


def test_no_binding_is_recorded_that_another_beats(own_code, tmp_path):
    own_code(MINE)
    configs = [XNLI, str(write(tmp_path / "mine.gin", "import mine\nModel.module = @s/mine.Net\ns/Net.depth = 2"))]
    (experiment,) = load_experiments(configs, ["Net.depth=3", "knob.turn=1", "mine.knob.turn=0", "knob.turn=2"])
    assert experiment.bindings == {"s/mine.Net.depth": 2, "knob.turn": 2}
    with pytest.raises(UserError, match="there is no @s/knob"):
        load_experiments(configs, ["s/knob.turn=1"])


def test_a_traced_function_follows_each_tasks_bindings(own_code, tmp_path):
    own_code(MINE + "import jax\ntraced = jax.jit(lambda: knob())")
    bindings = ["knob.turn=1", "panx/knob.turn=2"]
    experiments = by_task([ALL, str(write(tmp_path / "mine.gin", "import mine"))], bindings)
    for task, expected in (("xnli", 1), ("panx", 2), ("udpos", 1)):
        with bound(experiments[task]):
            assert sys.modules["mine"].traced() == expected


def test_the_source_of_all_the_users_modules_is_hashed_and_no_librarys(own_code, tmp_path):
    own_code("import numpy, scipy.stats, json\nfrom constants import SIZE\ndef later(): import lib.layers, absent")
    own_code("SIZE = 1", "constants")
    write(tmp_path / "lib/layers.py", "from . import parts")
    write(tmp_path / "lib/parts.py", "")
    write(tmp_path / "lib/unused.py", "")
    load_experiments([XNLI, str(write(tmp_path / "mine.gin", "import mine"))])
    assert list(source_hashes(["mine", "optax.lion"])) == ["constants", "lib.layers", "lib.parts", "mine"]
