"""What registering refuses, and a scorer in place of a task's own. tests/test_examples.py has whole extensions."""

import dataclasses
import subprocess
import sys

import pytest

import xflax
from tests.helpers import results_of, write
from xflax import UserError, cli, extend
from xflax.experiment.digests import examples_digest, texts_digest
from xflax.tasks.registry import SCORERS

pytestmark = pytest.mark.usefixtures("own_code", "runs_on_one_device")


def task(name="mine", **changes):
    made = extend.Task(name, extend.FAMILIES["classify"], ("en",), lambda *_: None, extend.Accuracy())
    return dataclasses.replace(made, **changes)


@pytest.mark.parametrize(
    ("tasks", "options", "cause"),
    [
        ([task("xnli")], {}, "'xnli' cannot name"),
        ([task(), task()], {}, "'mine' cannot name"),
        ([task("../up")], {}, "cannot name"),
        ([task("intervals")], {}, "cannot name"),
        ([task()], {"groups": {"qa": ["mine"]}}, "'qa' cannot name"),
        ([task()], {"groups": {"both": ["mine", "mien"]}}, "Did you mean mine"),
        ([task()], {"counts": {("other", "test"): {"*": 1}}}, "has no task 'other'"),
        ([task()], {"overall": "mean"}, "must name one of the groups"),
        ([task(family="classify")], {}, "must be a Family"),
        ([task(languages="en")], {}, "a list of codes"),
        ([task(scorer=extend.Accuracy)], {}, "an instance of a Scorer"),
    ],
)
def test_a_faulty_benchmark_is_refused(tasks, options, cause):
    with pytest.raises(UserError, match=cause):
        extend.register_benchmark(extend.Benchmark("Mine", tasks, **options))


def test_nothing_built_in_is_replaced_and_nothing_half_made_is_added():
    from xflax.models.architectures import ARCHITECTURES

    for register, cause in (
        (lambda: extend.register_benchmark(extend.Benchmark("XTREME", [task()])), "is a built-in benchmark"),
        (lambda: extend.register_family(extend.FAMILIES["tag"]), "is a built-in family"),
        (lambda: extend.register_family(extend.Family()), "must set name and example"),
        (lambda: extend.register_family(extend.Family), "an instance"),
        (lambda: extend.register_architecture("bert", ARCHITECTURES["xlm"]), "is a built-in architecture"),
        (lambda: extend.register_architecture("new", extend.Architecture), "an instance"),
        (lambda: extend.register_scorer("xlni", extend.Accuracy()), "Did you mean xnli"),
    ):
        with pytest.raises(UserError, match=cause):
            register()


def test_every_name_resolves_and_a_benchmark_needs_no_jax():
    assert all(getattr(extend, name) for name in extend.__all__)
    program = "import sys; from xflax.extend import Benchmark, Family, Scorer, Task, register_benchmark; "
    subprocess.run([sys.executable, "-c", program + "assert 'jax' not in sys.modules"], check=True)


def test_every_field_of_a_users_example_counts():
    kind = dataclasses.make_dataclass("Weighted", [("weight", float, 1.0)], bases=(xflax.TextExample,), frozen=True)
    one, other = ([kind("1", "en", "a", weight=weight)] for weight in (2, 3))
    assert examples_digest(one) != examples_digest(other) and texts_digest(one) != texts_digest(other)


def test_another_scorer_is_never_taken_for_the_benchmarks_own(own_code, tiny_model, tmp_path, capsys):
    own_code("""
        from xflax import extend

        class Errors(extend.Accuracy):
            headline, lower_is_better = ("errors",), True

            def from_totals(self, totals):
                return super().from_totals(totals) | {"errors": 100 - super().from_totals(totals)["accuracy"]}

        extend.register_scorer("quickstart", Errors())
    """)
    arguments = ["run", "--config=configs/quickstart.gin", f"--model={tiny_model()}", "--set=Train.steps=2"]
    assert cli.main([*arguments, f"--out={tmp_path}/plain"]) == 0
    arguments.append(f"--config={write(tmp_path / 'mine.gin', 'import mine')}")
    assert cli.main([*arguments, f"--out={tmp_path}/plain"]) == 2
    assert cli.main([*arguments, f"--out={tmp_path}/own"]) == 0
    plain, own = (results_of(tmp_path / name)["scores"]["quickstart"] for name in ("plain", "own"))
    assert own["avg_metric"] == pytest.approx(100 - plain["avg_metric"])
    assert own["partial_reasons"] == ["scored by Errors, not as its benchmark scores it"]

    SCORERS.clear()
    assert cli.main(["report", f"{tmp_path}/own", "--format=text"]) == 0
    assert cli.main(["compare", f"{tmp_path}/own", f"{tmp_path}/own"]) == 0
    assert "errors" in capsys.readouterr().out
    assert cli.main(["compare", f"{tmp_path}/plain", f"{tmp_path}/own"]) == 2
    assert "The runs have other scorers" in capsys.readouterr().err
