import json
from collections import Counter
from pathlib import Path

import pytest

import xflax
from tests.helpers import write
from tests.invented_code import write_code_data
from tests.sandbox_helpers import needs_bubblewrap
from xflax.benchmarks.odex.benchmark import BENCHMARK
from xflax.benchmarks.odex.problems import COUNTS, as_completion, cut, read_solutions
from xflax.config import Data, Execution, Experiment, Generate, Model, Train, Transfer
from xflax.errors import UserError
from xflax.experiment.runner import with_languages_to_run, with_run_tasks
from xflax.gin_files import load_experiments
from xflax.metrics.programs import Runner
from xflax.tasks.registry import TASKS, is_built_in, open_folder, task_of
from xflax.tasks.scoring import read_and_score, score_folder
from xflax.tasks.splits import read_splits


def problem(task_id, intent, solution, tests, opening="return ", suffix="", imports=""):
    return {
        "task_id": task_id,
        "intent": intent,
        "prompt": f"def f_{task_id}(x):\n\t{opening}",
        "suffix": suffix,
        "canonical_solution": solution,
        "test_start": f"\n{imports}\ndef check(candidate):",
        "test": [f"\n    assert candidate({given}) == {wanted}\n" for given, wanted in tests],
        "entry_point": f"f_{task_id}",
        "library": [],
    }


PROBLEMS = [
    problem(7, "double `x`", "2 * x", [(2, 4), (3, "6 * bool(urllib.request)")], imports="import urllib"),
    problem(7, "add 1 to `x` as `y`", "y = x\n\ty += 1", [(1, 2)], opening="", suffix="\n\treturn y"),
    problem(9, "frob `x`", "absent.frob(x)", [(1, 1)], imports="import absent"),
]
SNIPPETS = ["x + x", "if x:\n    y = 2\nelse:\n    y = 1", "x"]


def save(path, records):
    return write(path, "".join(f"{json.dumps(record)}\n" for record in records))


@pytest.fixture
def data(tmp_path):
    needs_bubblewrap()
    for code in ("en", "es"):
        save(tmp_path / f"data/odex/data/{code}_test.jsonl", PROBLEMS)
    return tmp_path / "data"


def scores(data, records, **others):
    for code, own in {"en": records, **others}.items():
        save(data.parent / f"outputs/odex/test-{code}.jsonl", own)
    return score_folder(data.parent / "outputs", data)


def test_pass_at_k_is_unbiased_on_all_tests_and_names_what_cannot_run(data, monkeypatch):
    # x * x passes the first test only.
    first, second = ["2 * x\nprint(unknown)", *["x * x"] * 4], ["y = 2"] * 3 + [""] * 3
    records = [{"predictions": own, "output": [[0, {"passed": True}]]} for own in (first, second, ["x"] * 5)]
    found = scores(data, records)
    expected = {"pass@1": (20 + 50) / 2, "pass@2": (40 + 80) / 2, "pass@5": 100}
    assert {name: own["en"] for name, own in found["odex"].items() if name.startswith("pass")} == pytest.approx(
        expected
    )
    low, high = found["intervals"]["odex"]["pass@1"]["en"]
    assert low <= 20 and high >= 50
    assert found["odex"]["partial_reasons"][:2] == [
        "en has 3 problems, and the benchmark has 439",
        "1 of the 3 en problems are left out, as their reference solutions do not pass here (no absent: en-2)",
    ]

    # The same, a completion a line and backwards. Nothing runs again.
    monkeypatch.setattr(Runner, "_verdict", None)
    lines = [
        {"id": f"en-{place}", "task_id": PROBLEMS[place]["task_id"], "completion": one}
        for place, record in enumerate(records)
        for one in record["predictions"]
    ]
    assert scores(data, lines[::-1]) == found


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"task_id": 7, "completion": "x"}] * 6, "answers 6 problems, but the test set has 3. ODEX's task ids repeat"),
        ([{"task_id": key, "completion": "x"} for key in (7, 9, 7)], "line 2: task_id is 9, but that problem's is 7"),
        ([{"id": key, "snippet": "x"} for key in ("en-0", "en-2")], "has nothing for en-1"),
        ([{"id": "en-0", "snippet": "x"}] * 2, "line 2: en-0 is given twice"),
        ([{"id": key, "snippet": "x"} for key in ("en-0", "es-1")], "line 2: the id is .*es-1.*no en problem's"),
        ([{"id": f"es-{place}", "snippet": "x"} for place in range(3)], "ids are those of es"),
        ([{"completions": []}] * 3, "line 1: completions must be a list of one or more strings"),
        ([{"completion": None}] * 3, "line 1: completion must be a string"),
        ([{"code": "x"}] * 3, "line 1: expected a JSON object with just one of"),
    ],
)
def test_answers_that_do_not_line_up_are_refused(data, records, message):
    with pytest.raises(UserError, match=message):
        scores(data, records)


def test_languages_need_equally_many_completions(data):
    with pytest.raises(UserError, match=r"pass@2, but in test-en\.jsonl for pass@1"):
        scores(data, [{"completion": "x"}] * 3, es=[{"completions": ["x", "x"]}] * 3)


@pytest.mark.parametrize(
    ("change", "message"), [({"test": []}, "line 1: test must be a list"), ({"prompt": 3}, "prompt must be a string")]
)
def test_a_malformed_problem_is_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        read_solutions(save(tmp_path / "en_test.jsonl", [PROBLEMS[0] | change] * 2))


def test_only_the_settings_turn_isolation_off(data, tmp_path):
    records = [{"completion": f"open({str(tmp_path / 'ran')!r}, 'w') and 2 * x", "isolation": "none"}] * 3
    for folder in (data, data / "odex", tmp_path / "outputs", tmp_path / "outputs/odex"):
        write(folder / "config.gin", "Execution.isolation = 'none'\n")
    assert scores(data, records)["odex"]["pass@1"] == {"en": 0}
    assert not (tmp_path / "ran").exists()
    task = task_of(Experiment(task="odex", execution=Execution(isolation="none")))
    assert read_and_score(task, tmp_path / "outputs", data).by_language["en"] == {"pass@1": 50}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": Train(epochs=1)}, "no training data"),
        ({"transfer": Transfer(setting="translate-test")}, "no translations"),
        ({"execution": Execution(python="no-such-python")}, "no-such-python is no program"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(UserError, match=message):
        BENCHMARK.check(TASKS["odex"], Experiment(**{"task": "odex", "train": Train(epochs=0)} | settings))


def test_a_snippet_is_indented_but_for_its_strings():
    assert as_completion('a = """x\ny"""\nb = 1\n') == 'a = """x\ny"""\n\tb = 1'


def test_the_library_scores_snippets(data):
    found = xflax.evaluate(task="odex", predict=lambda examples: SNIPPETS, data=data)
    assert found["pass@1"] == {"en": 100, "es": 100}


def test_overlap_with_the_training_data_is_counted(tmp_path):
    write_code_data(tmp_path / "mconala")
    pair = json.loads(next(tmp_path.rglob("train.json")).read_text())[0]
    save(tmp_path / "odex/en_test.jsonl", [*PROBLEMS, problem(1, "another", f" {pair['snippet']}", [(1, 1)])])
    experiment = Experiment(
        task="odex",
        data=Data(folder=str(tmp_path)),
        model=Model(name="none"),
        train=Train(epochs=0),
        generate=Generate(data=("curated",)),
        transfer=Transfer(after="conala"),
    )
    note = "CoNaLa's curated pairs have the reference solution of some problems (1 en), which are kept"
    assert note in read_splits(TASKS["odex"], experiment).notes


def test_items_are_right_by_their_tests_and_not_by_their_likeness(data):
    task = TASKS["odex"]
    examples = task.read(open_folder(task, data), "test", "en")
    items = task.family.items(task.scorer, examples, ["x + x", "y = 1 / 0", "x"], "en")
    assert [(item["right"], item["verdicts"]) for item in items] == [
        (True, ["passed"]),
        (False, ["failed: division by zero"]),
        (None, None),
    ]
    assert not is_built_in(task)  # So a run stores its items' scores, and comparing needs no program.


@pytest.mark.parametrize("system", ["mbart", "mt5", "tae", "tranx"])
def test_a_config_trains_on_conala_and_then_only_predicts(system):
    needs_bubblewrap()
    experiments = with_languages_to_run(with_run_tasks(load_experiments([f"configs/odex/{system}.gin"])))
    assert [(one.task, one.after, one.train.epochs > 0) for one in experiments] == [
        ("conala", None, True),
        ("odex", "conala", False),
    ]


def test_the_real_problems(shared):
    by_language = {code: read_solutions(Path(shared, f"data/further/odex/data/{code}_test.jsonl")) for code in COUNTS}
    assert {code: len(own) for code, own in by_language.items()} == COUNTS
    assert all(cut(solution) == solution for own in by_language.values() for solution in own)
    needs_bubblewrap()
    plain = [one for own in by_language.values() for one in own[:12] if "import" not in one.problem.test_start][::3]
    assert Counter(Runner().verdicts([one.problem.program(one) for one in plain], 2)).keys() == {"passed"}
