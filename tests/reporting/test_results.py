"""Systems by languages over seeds, from invented predictions."""

import csv
import io
import itertools
import json
import re
import shutil
import statistics
import subprocess

import pytest

from tests.helpers import results_of, write
from xflax.api.reports import compare, report, sweep
from xflax.config import Experiment, Run, Train, Transfer
from xflax.errors import UserError
from xflax.formats.examples import Answer, Question, TextExample
from xflax.gin_files import format_experiments
from xflax.reporting.export import export
from xflax.reporting.published import PUBLISHED
from xflax.reporting.sweeps import Sweep, cell_record
from xflax.reporting.tables import Number, Table
from xflax.tasks.registry import TASKS

TASK = "custom_classify"


def language(right, text="text", labels="ab"):
    examples = [TextExample(str(n), "en", f"{text} {n}", label=labels[n % len(labels)]) for n in range(100)]
    return examples, [labels[(n + (n >= right)) % len(labels)] for n in range(100)]


@pytest.fixture
def seeds(make_run, tmp_path):
    """seeds(name, en=[right for each seed], ...) gives a folder of seeds."""

    def make(name, task=TASK, sections=None, **rights):
        for seed, own in enumerate(zip(*rights.values(), strict=True), 1):
            languages = {
                code: language(right, labels=TASKS[task].labels or "ab")
                for code, right in zip(rights, own, strict=True)
            }
            make_run(f"{name}/seed={seed}", task, languages, train=Train(seed=seed), **sections or {})
        return tmp_path / name

    return make


def lines(*folders, **options):
    return [" ".join(line.split()) for line in report(*folders, tables=["results"], **options).splitlines()]


def edit(run, change):
    change(results := results_of(run))
    write(run / "results.json", json.dumps(results))


def test_the_table_has_means_spreads_targets_the_best_and_marks(seeds, xflax):
    a = seeds("a", en=[80, 81, 82], de=[50, 52, 54], sw=[40, 70, 55])
    b = seeds("b", en=[80, 79, 81], de=[90, 91, 92], sw=[45, 75, 60])
    arguments = [f"A & co={a}", b, f"--name={TASK}=Topics", "--name=b=Ours", "--table=results"]
    assert [" ".join(line.split()) for line in xflax("report", *arguments).splitlines()[:4]] == [
        "results: Topics",
        "system en° de sw average targets",
        "A & co >81.0 ± 1.0 52.0 ± 2.0 55.0 ± 15.0 62.7 ± 5.6 53.5 ± 8.0",
        "Ours 80.0 ± 1.0 >91.0* ± 1.0 >60.0 ± 15.0 >77.0* ± 5.0 >75.5* ± 7.8",
    ]
    assert r"\textbf{91.0}$^{*}_{\pm 1.0}$" in xflax("report", *arguments, "--format=latex")
    assert r"| **91.0**\* ± 1.0 |" in xflax("report", *arguments, "--format=markdown")
    ours = list(csv.DictReader(io.StringIO(xflax("report", *arguments, "--format=csv"))))[1]
    assert (float(ours["targets sd"]), ours["de best"]) == (pytest.approx(statistics.stdev([67.5, 83, 76])), "yes")
    assert "52.0*" in xflax("report", *arguments, "--against=Ours")
    for flag, cause in (("--against=x", "no system"), ("--name=x=y", "to name"), ("--metric=f", "has the metric")):
        assert cause in xflax("report", *arguments, flag, status=2)


def test_seeds_that_spread_are_no_finding_and_one_seed_a_side_says_so(seeds, xflax):
    a, b = seeds("a", en=[50, 70, 90]), seeds("b", en=[85, 60, 80])
    found = compare(a, b)
    assert (found.seeds, found.differences[0].a_sd, found.differences[0].difference) == ((3, 3), 20, 5)
    assert found.differences[0].p > 0.5
    alone = xflax("compare", a / "seed=1", a / "seed=3")
    assert "0.0001" in alone and "cannot conclude" in alone and "Only the seed differs" in alone
    assert "§" in lines(a / "seed=1", a / "seed=3")[3]
    assert "its own spread is unknown" in xflax("compare", a / "seed=1", b)


def test_runs_that_are_no_seeds_of_one_system_are_not_averaged(seeds, make_run, tmp_path):
    folder = seeds("a", en=[50, 60])
    for cause, languages, sections in (
        ("Train.epochs is 1 in one run and 3.0", {"en": language(1)}, Train(seed=3, epochs=1)),
        ("two runs have the seed 2", {"en": language(1)}, Train(seed=2)),
        ("other languages", {"de": language(1)}, Train(seed=3)),
        ("other test items", {"en": language(1, "other")}, Train(seed=3)),
    ):
        odd = make_run("a/odd", TASK, languages, train=sections)
        with pytest.raises(UserError, match=cause):
            report(folder)
        shutil.rmtree(odd)
    write(folder / "seed=3/config.gin", "")
    assert lines(folder)[2] == "a ‡ 55.0 ± 7.1"


def test_partial_scores_stay_marked_and_other_items_are_not_ranked(seeds, make_run, tmp_path):
    write(tmp_path / f"cut/labels/{TASK}/partial.txt", "only the first 100 examples of each split\n")
    runs = [seeds("whole", en=[50], de=[50]), seeds("english", en=[90]), seeds("cut2", en=[40], de=[40])]
    runs.append(make_run("cut", TASK, {"en": language(99), "de": language(99)}))
    runs.append(make_run("relabelled", TASK, {code: language(99, labels="ba") for code in ("en", "de")}))
    found = lines(*runs)
    assert found[2:4] == ["whole 50.0 >50.0 >50.0 >50.0", "english >90.0§ 90.0†"]
    assert found[5:7] == [f"{name} 99.0† 99.0† 99.0† 99.0†" for name in ("cut", "relabelled")]
    assert "cut: only the first 100" in found[-1]


def test_one_name_joins_tasks_and_languages_and_scored_outputs_are_systems(seeds, make_run):
    parts = [seeds(code, **{code: [60, 70]}) for code in ("de", "sw")] + [seeds("nli", "xnli", en=[70, 80])]
    scored = make_run("scored", TASK, {"de": language(99), "sw": language(99)})
    edit(scored, lambda results: results.update(settings={TASK: {}}, model=None, tasks={TASK: {}}))
    shutil.rmtree(scored / "details")
    folders = [*(f"ours={part}" for part in parts), scored]
    found = lines(*folders)
    assert found[1:4] == [f"system {TASK} xnli", "ours 65.0 ± 7.1 75.0† ± 7.1", "scored >99.0"]
    assert "ours 65.0 ± 7.1 65.0 ± 7.1 65.0 ± 7.1" in found
    assert "Differences" in report(*folders, format="html")
    shutil.rmtree(scored / "predictions")
    assert "Not tested: scored; `xflax compare` says why." in lines(*folders)


def test_a_sweep_with_a_model_for_each_language_is_one_system(make_run, tmp_path):
    cells, setting = [], Transfer(setting="in-language")
    for seed, code in itertools.product((1, 2), ("hau", "swa")):
        sections = {"run": Run(languages=(code,)), "train": Train(seed=seed), "transfer": setting}
        run = make_run(f"each/{code}/{seed}", TASK, {code: language(50 + 10 * seed)}, **sections)
        cells.append(cell_record(f"{code}/{seed}", {"Train.seed": seed, "Run.languages": [code]}, results_of(run)))
    grid = {"Train.seed": [1, 2], "Run.languages": [["hau"], ["swa"]]}
    write(tmp_path / "each/sweep.json", json.dumps(Sweep(tmp_path, grid, cells).as_json()))
    assert lines(tmp_path / "each")[1:3] == ["system hau swa average", "each" + " 65.0 ± 7.1" * 3]
    assert [one.p for one in compare(tmp_path / "each", tmp_path / "each").differences] == [1] * 3
    failed = [cell_record(cell["folder"], cell["values"], None, "out of memory") for cell in cells]
    write(tmp_path / "each/sweep.json", json.dumps(Sweep(tmp_path, grid, failed).as_json()))
    assert "out of memory" in report(tmp_path / "each", format="html")


def test_each_headline_metric_has_a_table(make_run):
    questions = [Question(str(n), "en", "?", "one two", (Answer("one two", 0),)) for n in range(20)]
    answers = ({one.id: answer for one in questions} for answer in ("one", "one two"))
    runs = [make_run(name, "xquad", {"en": (questions, own)}) for name, own in zip("ab", answers, strict=True)]
    assert {"results: xquad, exact_match", "results: xquad, f1", "mBERT (published) 72.2"} <= set(lines(*runs))
    assert lines(*runs, metrics=["f1"])[:5] == [
        "results: xquad",
        "system en",
        "a 66.7",
        "b >100.0§",
        "mBERT (published) 83.5",
    ]


def test_predictions_that_changed_since_they_were_scored_are_not_tested(seeds):
    a = seeds("a", en=[50, 60])
    write(a / f"seed=1/predictions/{TASK}/test-en.tsv", "a\nb\n" * 50)
    assert "now give other scores" in str(compare(a, a))
    assert "Not tested: again; predictions have changed since they were scored." in lines(a, f"again={a}")


def test_published_scores_stand_only_beside_the_same_languages_and_setting(seeds):
    every = {code: [50] for code in TASKS["pawsx"].languages}
    whole = seeds("whole", "pawsx", **every)
    assert "XLM-R large (published) 86.4" in lines(whole)
    assert not any("published" in line for line in lines(whole, published=False))
    translated = seeds("translated", "pawsx", {"transfer": Transfer(setting="translate-train")}, **every)
    for other in (seeds("some", "pawsx", en=[50], de=[50]), translated):
        assert not any("published" in line for line in lines(other))


def test_published_scores_name_real_languages_and_their_averages_add_up():
    for one in (one for one in PUBLISHED if one.task in TASKS):
        assert set(one.by_language) <= set(TASKS[one.task].languages)
        if one.by_language and one.average:
            assert statistics.fmean(one.by_language.values()) == pytest.approx(one.average, abs=0.06)


@pytest.fixture
def swept(make_run, monkeypatch, tmp_path):
    """A sweep over two local models, of which dev prefers the one that is worse on test."""

    def run(experiments):
        (one,) = experiments
        is_small = one.model.name.endswith("small")
        scored = {"en": language((60 if is_small else 80) + one.train.seed)}
        root = make_run(one.run.out, TASK, scored, train=one.train, model=one.model)
        write(root / "config.gin", format_experiments(experiments))

        def change(results):
            results["tasks"][TASK]["training"] = {"dev_score": (75 if is_small else 70) + one.train.seed}
            results["warnings"] += [f"{tmp_path}/data/x.tsv is odd."] * is_small

        edit(root, change)
        return results_of(root)

    monkeypatch.setattr("xflax.experiment.sweep.run_experiments", run)
    monkeypatch.setattr("xflax.experiment.sweep._forget_programs", lambda: None)
    grid = {"Model.name": [f"{tmp_path}/private/{size}" for size in ("small", "large")]}
    return sweep(Experiment(task=TASK), grid=grid, seeds=[1, 2], out=tmp_path / "grid")


def test_a_sweep_marks_the_point_that_dev_chooses(swept):
    assert [point["chosen"] for point in swept.as_json()["points"]] == [[TASK], []]
    rows = [" ".join(line.split()) for line in report(swept.root).splitlines()[2:4]]
    assert rows == [
        "small 2 finished, 2 warned 61.50 ± 0.71 76.50✓ ± 0.71",
        "large 2 finished 81.50 ± 0.71 71.50 ± 0.71",
    ]
    best = lines(f"best={swept.root}", choose_on_dev=True)
    assert (best[2], best[-1]) == ("best 61.5 ± 0.7", "Chosen on dev: best, name small.")
    with pytest.raises(UserError, match="a sweep of 2 points"):
        compare(swept.root, swept.root)
    for cell in swept.cells:
        cell["dev"][TASK] |= {"sign": -1}
    assert swept.chosen()[TASK][0]["Model.name"].endswith("large")
    swept.cells[0]["dev"][TASK]["set"]["Transfer.source"] = "de"
    assert "Transfer.source gives the points other dev sets" in str(swept)
    del swept.cells[0]["dev"]
    assert not swept.chosen()


def test_a_sweeps_page_links_to_its_runs_and_has_their_warnings_but_no_local_path(swept, tmp_path):
    page = (swept.root / "report.html").read_text()
    links = re.findall('href="([^"#:]+)"', page)
    assert len(links) == 4 and all((swept.root / link).exists() for link in links)
    assert "name small, seed 1; name small, seed 2: x.tsv is odd." in page
    points = sorted(swept.root.glob("Model*"))
    texts = [
        page,
        report(swept.root, points[0], out=tmp_path / "mix.html"),
        export([compare(*points).table()], "latex"),
    ]
    assert not any(word in text for text in texts for word in ("private", tmp_path.parent.name))


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"Train.epoch": [1]}, "Did you mean Train.epochs"),
        ({"Train.epochs": 1}, "needs a list"),
        ({"Train.epochs": ["x"]}, "must be a number"),
        ({"panx/Train.epochs": [1]}, "no experiment has the task"),
        ({"Train.optimizer": [print]}, "a grid holds"),
    ],
)
def test_a_bad_grid_is_refused_by_the_library(tmp_path, grid, cause):
    with pytest.raises(UserError, match=cause):
        sweep(Experiment(task=TASK), grid=grid, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("systems", [4, 12])
def test_forty_languages_fit_two_columns_without_shrinking(tmp_path, systems):
    rows = [
        [f"XLM-R_{n} ‡✓", *[Number(88.8, spread=1, mark="*†", style=".1f", is_best=True)] * 42] for n in range(systems)
    ]
    text = export([Table("results: panx", ["system", *(f"l{n}" for n in range(42))], rows, wraps=True)], "latex")
    assert text.count("88.8") == 42 * systems and r"\begin{table*}" in text
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\newcommand{\resizebox}[3]{#3}\begin{document}"
    write(tmp_path / "t.tex", f"{preamble}\n{text}\n\\end{{document}}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "t"], cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"too large" not in log
