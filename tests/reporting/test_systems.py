"""Which runs stand in one row, and what the table says of the others."""

import itertools
import json
import re
import shutil

import pytest

from tests.helpers import results_of, write
from tests.reporting.test_results import TASK, edit, language, lines
from xflax.api.reports import compare, report, sweep
from xflax.config import Experiment, Model, Run, Train, Transfer
from xflax.errors import UserError
from xflax.formats.examples import Answer, Question
from xflax.gin_files import format_experiments
from xflax.reporting.sweeps import Sweep, cell_record
from xflax.tasks.registry import TASKS


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    """The runs' own pages take most of the time, and are not read here."""
    monkeypatch.setattr("xflax.experiment.runner.render_page", lambda runs: "")


@pytest.fixture
def scored(make_run):
    """As `xflax score --out` leaves it, with no seed or model."""

    def make(name, **languages):
        run = make_run(name, TASK, languages)
        edit(run, lambda results: results.update(settings={TASK: {}}, model=None))
        return run

    return make


@pytest.fixture
def stored_sweep(make_run, tmp_path):
    """`cell` gives a cell's languages, sections and dev score from its values."""

    def make(grid, cell):
        cells = []
        for index, point in enumerate(itertools.product(*grid.values())):
            languages, sections, dev = cell(*point)
            run = make_run(f"grid/{index}", TASK, languages, **sections)
            edit(run, lambda results, dev=dev: results["tasks"][TASK].update(training={"dev_score": dev}))
            cells.append(cell_record(str(index), dict(zip(grid, point, strict=True)), results_of(run)))
        return write(tmp_path / "grid/sweep.json", json.dumps(Sweep(tmp_path, grid, cells).as_json())).parent

    return make


def test_scored_outputs_are_seeds_only_if_the_user_says_so(scored, tmp_path):
    gpt, llama = scored("llm/gpt", en=language(90)), scored("llm/llama", en=language(30))
    assert lines(gpt.parent)[2:4] == ["llm/gpt >90.0", "llm/llama 30.0§"]
    assert lines(f"A={gpt.parent}", f"A={gpt}")[2:4] == ["A, gpt >90.0", "A, llama 30.0§"]
    with pytest.raises(UserError, match="record no seed or model"):
        compare(gpt, gpt.parent)
    assert lines(f"A={gpt}", f"A={llama}", f"A={llama}/../gpt")[2] == "A 60.0 ± 42.4"
    first = gpt.rename(gpt.with_name("seed-1"))
    llama.rename(llama.with_name("2"))
    assert lines(f"A={gpt.parent}", f"A={first}")[2] == "A 60.0 ± 42.4"


def test_a_parent_folder_gives_each_system_in_it(make_run, tmp_path):
    for seed in (1, 2):
        make_run(f"all/mbert/seed={seed}", TASK, {"en": language(20 * seed)}, train=Train(seed=seed))
    make_run("all/try", TASK, {"en": language(30)})
    write(tmp_path / "all/begun/config.gin", "")
    found = lines(tmp_path / "all")
    assert found[2:4] == ["all/try >30.0", "all/mbert >30.0 ± 14.1"]
    assert "all/begun has no finished run of this task." in found
    make_run("two/a", "xnli", {"en": language(50, labels=TASKS["xnli"].labels)})
    make_run("two/b", TASK, {"en": language(20)}, model=Model(name="other"))
    assert lines(tmp_path / "two")[2:4] == ["two/a 50.0†", "two/b 20.0"]
    assert lines(f"A={tmp_path}/two")[2] == "A 50.0† 20.0"


def test_a_sweep_keeps_earlier_seeds_and_reads_its_cells_anew(make_run, monkeypatch, tmp_path):
    def run(experiments):
        (one,) = experiments
        root = make_run(one.run.out, TASK, {"en": language(10 * one.train.seed)}, train=one.train)
        write(root / "config.gin", format_experiments(experiments))
        return results_of(root)

    def swept(seeds, epochs=1, **train):
        one = Experiment(task=TASK, train=Train(**train))
        return sweep(one, grid={"Train.epochs": [epochs]}, seeds=seeds, out=root)

    monkeypatch.setattr("xflax.experiment.sweep.run_experiments", run)
    monkeypatch.setattr("xflax.experiment.sweep._forget_programs", lambda: None)
    root = tmp_path / "grid"
    swept([1, 2])
    assert "20.00 ± 10.00" in str(swept([3]))
    assert lines(root)[2] == "grid 20.0 ± 10.0"
    assert "seeds' values of Train.batch_size differ" in str(swept([4], batch_size=8))
    shutil.rmtree(root / "Train.epochs=1/seed=4")
    swept([3])
    shutil.rmtree(root / "Train.epochs=1/seed=1")
    make_run(root / "Train.epochs=1/seed=1", TASK, {"de": language(70)}, train=Train(seed=1, epochs=1))
    edit(root / "Train.epochs=1/seed=1", lambda results: results["settings"][TASK].update({"Run.languages": ["de"]}))
    assert "seeds' languages differ" in report(root)
    assert lines(root)[1] == "grid has no mean: its seeds have other languages."
    other = make_run("nli", "xnli", {"en": language(50, labels=TASKS["xnli"].labels)})
    assert f"{TASK}: grid has no mean: its seeds have other languages." in lines(root, other)
    assert "outside its grid: 3 of the runs" in str(swept([1], epochs=2)) and "3 of the runs" in lines(root)[-1]


def test_other_data_is_not_joined_or_averaged(scored, make_run):
    topics = scored("topics", en=language(50, labels="abc"))
    for cause, other in (
        ("labels a b c and another n p", scored("sentiment", ha=language(50, labels="pn"))),
        ("other gold labels", scored("relabelled", en=language(50, labels="cab"))),
    ):
        with pytest.raises(UserError, match=cause):
            report(f"A={topics}", f"A={other}")
    runs = [make_run(code, TASK, {code: language(50)}) for code in ("de", "sw")]
    for what in ("training sets", "model files"):
        for run in runs:
            edit(run, lambda results, own={what: run.name}: results["tasks"][TASK].update(inputs=own))
        with pytest.raises(UserError, match=f"other {what}"):
            report(*(f"A={run}" for run in runs))


def test_a_collapsed_seed_is_in_the_caption_and_every_warning_on_stderr(make_run, caplog):
    runs = [make_run(f"a/{seed}", TASK, {"en": language(50)}, train=Train(seed=seed)) for seed in (1, 2)]
    warnings = [f"{TASK} en: the model predicts one class, 'b', for everything.", f"{TASK}: a file is odd."]
    edit(runs[0], lambda results: results.update(warnings=warnings))
    note = "The mean of a includes 1 of 2 seeds that predict one class for everything in en."
    assert note in lines(runs[0].parent) and note in str(compare(runs[0].parent, runs[1]))
    assert f"a (1 of 2 runs): {warnings[1]}" in caplog.messages


def test_the_table_of_tasks_shows_the_metric_and_tasks_are_renamed_on_the_whole_page(make_run):
    questions = [Question(str(n), "en", "?", "one two", (Answer("one two", 0),)) for n in range(20)]
    qa = make_run("qa", "xquad", {"en": (questions, {one.id: "one" for one in questions})}, transfer=Transfer(shots=5))
    folders = f"A={qa}", f"A={make_run('topics', TASK, {'en': language(50), 'de': language(40)})}"
    found = lines(*folders, metrics=["f1"], names={TASK: "Topics"})
    assert found[2:4] == ["A 66.7† 45.0", "Each task's mean over its languages; xquad: f1; Topics: accuracy."]
    assert "mBERT, zero-shot (published) 83.5" in found
    page = report(qa.with_name("topics"), names={TASK: "Topics"}, format="html")
    assert TASK not in re.sub("<[^>]*>", " ", page.partition('id="provenance"')[0])


def test_the_odd_system_is_the_partial_one_wherever_it_stands(scored):
    odd, a, b = (scored(name, en=language(50, text)) for name, text in (("odd", "other"), ("a", "text"), ("b", "text")))
    assert lines(odd, a, b)[2:5] == ["odd 50.0†", "a >50.0", "b >50.0"]


def test_dev_chooses_over_a_model_for_each_language(stored_sweep, tmp_path):
    def cell(epochs, codes):
        left_out = "sw" if codes == ["de"] else "de"
        index = 2 * (epochs - 1) + (codes == ["sw"])
        write(tmp_path / f"grid/{index}/labels/{TASK}/partial.txt", f"--languages leaves out {left_out}\n")
        sections = {"run": Run(languages=tuple(codes)), "transfer": Transfer(setting="in-language")}
        own = language(10 * epochs, labels="ab" if codes == ["de"] else "abc")
        return {codes[0]: own}, sections | {"train": Train(epochs=epochs)}, [90, 10, 60, 60][index]

    root = stored_sweep({"Train.epochs": [1, 2], "Run.languages": [["de"], ["sw"]]}, cell)
    assert lines(root)[2:4] == ["epochs 1 10.0 10.0 10.0", "epochs 2 ✓ >20.0§ >20.0§ >20.0§"]
    assert lines(root, choose_on_dev=True)[2] == "grid 20.0 20.0 20.0"
    assert "--languages leaves out sw" in lines(root / "0")[-1]


def test_dev_chooses_for_each_model_and_names_ties_and_tasks_without_a_choice(stored_sweep):
    def cell(model, epochs):
        sections = {"model": Model(name=model), "train": Train(epochs=epochs)}
        return {"en": language(10 * epochs)}, sections, epochs * model.endswith("b")

    root = stored_sweep({"Model.name": ["../alice/a", "./alice/b"], "Train.epochs": [1, 2]}, cell)
    found = lines(root, choose_on_dev=True)
    assert found[2:4] == ["name a 10.0", "name b >20.0§"]
    assert found[-1] == "Chosen on dev: name a, epochs 1 (the first of a tie with epochs 2); name b, epochs 2."
    for run in root.glob("[0-9]"):
        edit(run, lambda results: results["scores"].update(tatoeba=results["scores"][TASK]))
    assert "tatoeba: Dev chooses no point of name a's sweep: no run has a dev score." in lines(root, choose_on_dev=True)


def test_in_language_runs_have_no_targets_to_compare(make_run):
    languages = dict.fromkeys(("en", "de", "sw"), language(50))
    run = make_run("a", TASK, languages, transfer=Transfer(setting="in-language"))
    assert "targets" not in str(compare(run, run))
