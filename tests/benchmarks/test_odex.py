import json
from collections import Counter
from pathlib import Path

import pytest

import xflax
from tests.helpers import results_of, write
from tests.invented_code import write_code_data
from tests.sandbox_helpers import needs_bubblewrap
from xflax.benchmarks.odex import verdicts
from xflax.benchmarks.odex.benchmark import BENCHMARK
from xflax.benchmarks.odex.problems import COUNTS, as_completion, cut, read_solutions
from xflax.config import Data, Execution, Experiment, Generate, Model, Train, Transfer
from xflax.errors import UserError
from xflax.experiment.runner import with_languages_to_run, with_run_tasks
from xflax.gin_files import load_experiments
from xflax.metrics.programs import TIMED_OUT, Runner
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


RIGHT = [one["canonical_solution"] for one in PROBLEMS]


@pytest.fixture
def score(tmp_path, command, monkeypatch):
    """In place of running them, it passes the first two problems' reference solutions, and times out on `slow`."""
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    passing = [one.problem.program(one) for one in read_solutions(save(tmp_path / "data/odex/en_test.jsonl", PROBLEMS))]

    def judge(self, programs, workers):
        score.runs += len(programs)
        yield from ("passed" if one in passing[:2] else TIMED_OUT if "slow" in one[0] else "failed" for one in programs)

    def score(records, *flags, status=0):
        path = save(tmp_path / "llm.jsonl", [{"completion": one} if isinstance(one, str) else one for one in records])
        against = [] if any("--labels" in flag for flag in flags) else [f"--data={tmp_path}/data"]
        out = command("score", f"--predictions={path}", "--task=odex", *against, "--json", *flags, status=status)
        return out if status else json.loads(out)

    score.runs = 0
    monkeypatch.setattr(Runner, "verdicts", judge)
    monkeypatch.setattr(Runner, "check", lambda *_: None)
    monkeypatch.setattr(Runner, "digest", lambda self: str(self.timeout))
    return score


@pytest.mark.parametrize(
    ("form", "cause"), [("```python\n{1}\n```", "code fences"), ("{0}{1}", "`def`"), ("import os\n\n{0}{1}", "`def`")]
)
def test_a_chat_models_completions_are_named_and_not_repaired(score, form, cause):
    chat = [form.format(one["prompt"], one["canonical_solution"]) for one in PROBLEMS]
    assert cause in score(chat, status=2)
    assert score(chat, "--malformed=wrong")["odex"]["avg_metric"] == 0
    found = score([chat[0], f"{RIGHT[1]}\ndef f_7(x):\n```", RIGHT[2]])
    assert found["odex"]["avg_metric"] == 50 and "1 of 3 completions do not compile (en-0)" in found["warnings"][0]
    assert f"{cause} (en-0)" in found["warnings"][1]


def test_the_flags_of_xflax_score_hold(score):
    named = [{"key": f"en-{n}", "completion": "x", "clean": [one] * 2} for n, one in enumerate(RIGHT)][::-1]
    flags = ("--column=clean", "--id-column=key")
    assert score(named, *flags)["odex"]["pass@2"] == {"en": 100}
    assert "no record has the key 'other'" in score(named, "--column=other", status=2)
    named[2]["clean"][1] = None
    assert "--malformed wrong counts" in score(named, *flags, status=2)
    found = score(named[::2], *flags, "--malformed=wrong")
    assert (found["odex"]["pass@1"], found["odex"]["pass@2"]) == ({"en": 25}, {"en": 50})
    assert "3 of 6 completions are missing" in found["warnings"][0]
    assert "nothing for en-0" in score(named[:2], *flags, "--malformed=wrong", status=2)
    uneven = [{"completions": [one] * (9 + n)} for n, one in enumerate(RIGHT)]
    assert "(en-0), so there is no pass@10" in score(uneven)["warnings"][0]


def test_a_scorer_that_reads_only_its_own_format_refuses_the_flags(score, monkeypatch):
    monkeypatch.delattr(type(TASKS["odex"].scorer), "read_other")
    assert "leave out --column" in score(RIGHT, "--column=completion", status=2)
    assert "--malformed wrong does not help" in score(RIGHT[1:], "--malformed=wrong", status=2)


def test_a_timeout_is_stored_as_a_warning_and_not_as_a_verdict(score, tmp_path):
    score(["slow", *RIGHT[1:]], f"--out={tmp_path}/run")
    assert "1 completions fail by taking longer" in results_of(tmp_path / "run")["warnings"][0] and score.runs == 4
    verdicts._timed_out.clear()
    score(["slow", *RIGHT[1:]])
    assert score.runs == 5


def test_a_folder_has_its_own_verdicts_and_keeps_them_when_a_task_is_added(score, tmp_path):
    score(RIGHT, f"--out={tmp_path}/first")
    found = score(["x", *RIGHT[1:]], f"--labels={tmp_path}/first", "--set=Execution.seconds=2", f"--out={tmp_path}/run")
    items = map(json.loads, (tmp_path / "run/items/odex/en.jsonl").read_text().splitlines())
    assert [(one["right"], one["verdicts"]) for one in items] == [(False, ["failed"]), (True, ["passed"]), (None, None)]
    write(tmp_path / "news/test-en.csv", "text,label\nx,a\ny,b\n")
    runs = score.runs
    xflax.evaluate("custom_classify", lambda _: ["a", "b"], data=tmp_path / "news", out=tmp_path / "run")
    both = results_of(tmp_path / "run")["scores"]
    assert (both["odex"], both["intervals"].get("odex")) == (found["odex"], found["intervals"].get("odex"))
    assert score.runs == runs and both["partial_mean"] == 75


@pytest.mark.parametrize(
    "snippet", ["x * 2", "# twice\nx * 2", "y = x * 2", "x *= 2", "import os\nx * 2", "abs(x); x * 2", "return x * 2"]
)
def test_a_snippet_of_statements_can_answer_a_prompt_that_returns(tmp_path, snippet):
    (solution,) = read_solutions(save(tmp_path / "en_test.jsonl", PROBLEMS[:1]))
    exec(solution.problem.program_around(snippet)[0], names := {})
    assert names["f_7"](3) == 6
