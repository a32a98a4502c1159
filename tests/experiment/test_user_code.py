"""Runs with objectives and scorers of the user's, and the ways in which those could give a wrong score."""

import json
import shutil

import pytest

from tests.helpers import results_of, write
from xflax import cli

SOURCE = """
import gin, numpy as np
import xflax
from xflax import extend
from xflax.learners.encoder.classify import Classify

@gin.configurable
def credit(wrong=0.0):
    return wrong

class Lenient(extend.Accuracy):
    def tally(self, predictions, gold, language):
        return np.maximum(super().tally(predictions, gold, language), credit())
    {scorer}

class Other(Classify):
    {objective}

class Changed(type(extend.FAMILIES["classify"])):
    objective = Other

def read(folder, split, language):
    return [xflax.TextExample(str(n), "en", "the cat", label="ab"[n % 2]) for n in range(8)]

families = dict(plain=extend.FAMILIES["classify"], changed=Changed())
tasks = [extend.Task(name, family, ("en",), read, Lenient()) for name, family in families.items()]
extend.register_benchmark(extend.Benchmark("Mine", tasks))
"""

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.fixture
def xflax(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        found, output = cli.main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, output.err
        return output.err if status or arguments[0] == "run" else output.out

    return command


@pytest.fixture
def run(own_code, xflax, tiny_model, tmp_path):
    def command(*settings, out="run", scorer="pass", objective="pass", status=0):
        own_code(SOURCE.format(scorer=scorer, objective=objective))
        config = write(tmp_path / "mine.gin", "import mine\nRun.tasks = ['changed']\nTrain.steps = 1")
        data = write(tmp_path / "data/unread.txt", "").parent
        flags = [f"--config={config}", f"--model={tiny_model()}", f"--data={data}", f"--out={tmp_path / out}"]
        return xflax("run", *flags, *(f"--set={setting}" for setting in settings), status=status)

    return command


def test_a_scorers_bindings_reach_every_score_and_no_model_is_borrowed(run, xflax, tmp_path):
    notes = run("Run.tasks=['plain', 'changed']", "changed/credit.wrong=0.5")
    assert "already trained" not in notes
    scores, first = results_of(tmp_path / "run")["scores"], tmp_path / "run"
    assert (scores["plain"]["avg_metric"], scores["changed"]["avg_metric"]) == (50, 75)
    assert sum(scores["intervals"]["changed"]["avg_metric"]) / 2 > 60
    folders = f"--predictions={first}/predictions", f"--labels={first}/labels"
    assert json.loads(xflax("score", *folders, f"--config={first}/config.gin", "--json")) == scores

    run(out="second")
    compared = json.loads(xflax("compare", first, tmp_path / "second", "--tasks=changed", "--json"))
    assert (compared["differences"][0]["a"], compared["differences"][0]["b"]) == (75, 50)
    assert "credit.wrong is 0.5 in A and 'not bound' in B" in compared["notes"][-1]


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("loss(self, *given): return super().loss(*given)[0]", "Other.loss must give two numbers"),
        ("loss(self, model, batch, key): return batch['weights']", "Other.loss failed"),
        ("reduce(self, model, batch): return {'label': model(batch)}", "a value for each sequence of each row"),
        ("decode(self, *given): return super().decode(*given)[1:]", "gave 3 predictions for 4 examples"),
        (
            "encode(self, examples, *_, **__): self.framed(['a'], 'en').sequences.with_columns(many=np.ones((3, 2)))",
            "not one value for each of 3 tokens",
        ),
    ],
)
def test_a_faulty_objective_gets_one_message_before_training(run, method, cause):
    errors = run(objective=f"def {method}", status=2)
    assert cause in errors and ": training" not in errors


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("def score(self, *_): return {'accuracy': np.nan}", "must give finite numbers"),
        ("headline = ('f1',)", "f1 among them, but gives {'accuracy': 50.0}"),
        ("def from_totals(self, totals): return totals[9]", "Scoring changed en failed"),
    ],
)
def test_a_faulty_scorer_gets_one_message(run, member, cause):
    assert cause in run(scorer=member, status=2)


def test_a_model_that_older_code_trained_is_not_borrowed(own_code, xflax, tiny_model, invented_data, tmp_path):
    config, out = write(tmp_path / "mine.gin", "import mine\nRun.tasks = ['xquad', 'mlqa']"), tmp_path / "run"
    settings = ["Train.steps=1", "Train.max_length=48", "Span.max_question_length=16", "Run.languages=['en']"]
    arguments = ["run", f"--config={config}", f"--model={tiny_model()}", f"--data={invented_data}", f"--out={out}"]
    arguments += [f"--set={setting}" for setting in settings]
    own_code("SIZE = 1")
    assert "mlqa: using the model already trained for xquad" in xflax(*arguments)
    shutil.rmtree(out / "predictions/mlqa")
    own_code("SIZE = 2")
    notes = xflax(*arguments, status=2)
    assert "xquad work on other code" in notes and "already trained" not in notes
