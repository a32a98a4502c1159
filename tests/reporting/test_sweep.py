import json
import statistics

import pytest

from tests.helpers import ROOT, files_in, results_of, write
from xflax.config import Train
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.gin_files import format_experiments, load_experiments

XNLI = ["sweep", "--config=configs/xtreme/xnli.gin"]
ADAPTERS, RATES = "gin/ablations/adapters.gin", "gin/ablations/learning_rate.gin"


@pytest.mark.parametrize("path", sorted((ROOT / "gin/ablations").iterdir()), ids=lambda path: path.stem)
def test_each_ablation_gives_its_cells(xflax, path):
    task = "tatoeba" if "retrieval" in path.stem else "panx"
    cells = xflax("sweep", f"--config=configs/xtreme/{task}.gin", f"--config={path}", "--dry-run").splitlines()
    assert len(set(cells)) == {"adapters": 9, "few_shot": 12, "learning_rate": 12, "retrieval_layer": 9}[path.stem]


def test_a_variant_beats_the_recipe_and_one_cell_runs_alone():
    def cell(*settings):
        (experiment,) = load_experiments(["configs/xtreme/xnli.gin", ADAPTERS], settings)
        return experiment.adapter.train, experiment.train.learning_rate

    assert cell("variant='houlsby'", "Train.seed=1") == ("houlsby", 1e-4)
    assert cell("variant='full'", "Train.seed=1") == (None, 2e-5)
    for settings in (["variant='full'"], ["Train.seed=1"], ["variant='lora'", "Train.seed=1"]):
        with pytest.raises(UserError, match="Run them all with `xflax sweep`"):
            cell(*settings)


def test_values_that_are_paths_get_distinct_folders_inside_the_sweeps(xflax):
    cells = xflax(*XNLI, "--grid=Model.name=['../a/b', '../a_b', '..']", "--out=grid", "--dry-run").splitlines()
    assert len(set(cells)) == 3
    assert all(cell.startswith("grid/Model.name=") and cell.count("/") == 1 for cell in cells)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to vary"),
        (["--grid=Train.epochs=3"], "a list of the values"),
        (["--grid=Train.epoch=[1, 2]"], "Did you mean epochs?"),
        (["--grid=Train.epochs=[1, 'two']"], "must be a number"),
        (["--seeds=1,2,1"], "lists 1 twice"),
        (["--grid=Run.out=['a', 'b']"], "Run.out cannot vary"),
        (["--grid=Retrieval.layer=[1, 2]"], "no effect on xnli"),
        (["--grid=panx/Train.epochs=[1, 2]"], "would have the same settings"),
        (["--grid=Model.name=['a', 'b']", "--model=c"], "would have the same settings"),
        ([f"--config={RATES}", "--set=xnli/Train.learning_rate=1e-3"], "learning_rate.gin, line 2 varies"),
        ([f"--config={ADAPTERS}", "--config=configs/xtreme/xnli.gin"], "Give the grid after the other configs"),
        (["--seeds=1", "--languages=yo"], "not a language of xnli"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(xflax, tmp_path, arguments, cause):
    assert cause in xflax(*XNLI, *arguments, f"--out={tmp_path}/out", status=2)
    assert not (tmp_path / "out").exists()


def test_failed_partial_and_pending_cells_are_marked(make_run, xflax, monkeypatch, tmp_path):
    examples = [TextExample(str(n), "en", "text", label="ab"[n % 2]) for n in range(10)]
    mishaps = {(2, 3): RuntimeError("out of memory"), (1, 3): KeyboardInterrupt()}

    def run(experiments):
        epochs, seed, out = experiments[0].train.epochs, experiments[0].train.seed, experiments[0].run.out
        if (epochs, seed) in mishaps:
            raise mishaps[epochs, seed]
        write(tmp_path / out / "config.gin", format_experiments(experiments))
        if epochs == 3 or (epochs, seed) == (4, 2):
            write(tmp_path / out / "labels/custom_classify/partial.txt", "a file is short\n")
        predictions = [example.label if n < seed**2 else "c" for n, example in enumerate(examples)]
        return results_of(make_run(out, "custom_classify", {"en": (examples, predictions)}, train=Train(seed=seed)))

    def rows():
        return [" ".join(line.split()) for line in xflax("report", tmp_path, "--format=text").splitlines()[2:]]

    monkeypatch.setattr("xflax.experiment.sweep.run_experiments", run)
    monkeypatch.setattr("xflax.experiment.sweep._forget_programs", lambda: None)
    command = ["sweep", "--config=configs/custom/classify.gin", "--grid=Train.epochs=[1, 2, 3, 4]", "--seeds=1,2,3"]
    xflax(*command, f"--out={tmp_path}", status=130)
    assert rows()[0] == "1 2 finished, 1 pending 25.00* ± 21.21"
    del mishaps[1, 3]
    assert "1 of 12 cells failed" in xflax(*command, f"--out={tmp_path}", status=2)
    assert rows()[:4] == [
        f"1 3 finished 46.67 ± {statistics.stdev([10, 40, 90]):.2f}",
        "2 2 finished, 1 failed 25.00* ± 21.21",
        "3 3 partial 46.67† ± 40.41",
        "4 2 finished, 1 partial seeds' test items differ",
    ]
    assert "Failed: Train.epochs=2/seed=3: RuntimeError('out of memory')" in rows()
    stored = json.loads((tmp_path / "sweep.json").read_text())["points"][1]["scores"]["custom_classify"]
    assert (stored["seeds"], stored["seeds_planned"]) == (2, 3)


def test_a_sweep_runs_grows_and_keeps_its_cells(xflax, tiny_model, invented_data, tmp_path):
    command = ["sweep", "--config=configs/xtreme/tatoeba.gin", f"--model={tiny_model()}", f"--data={invented_data}"]
    command += ["--languages=de", "--set=Train.max_length=32", f"--out={tmp_path}"]
    assert "1 of 2 cells failed" in xflax(*command, "--grid=Retrieval.layer=[9, 0]", status=2)
    predictions = tmp_path / "Retrieval.layer=0/predictions/tatoeba/test-de.tsv"
    written = predictions.stat().st_mtime_ns
    table = xflax(*command, "--grid=Retrieval.layer=[0, 2]")
    assert predictions.stat().st_mtime_ns == written
    for layer, line in zip((0, 2), table.splitlines()[2:], strict=False):
        results = results_of(tmp_path / f"Retrieval.layer={layer}")
        assert results["tasks"]["tatoeba"]["languages"]["de"]["layer"] == layer
        assert line.split() == [str(layer), "1", "partial", f"{results['scores']['tatoeba']['avg_metric']:.2f}†"]
    assert "layer 2" in (tmp_path / "report.html").read_text()
    assert "Retrieval.layer is 0 in A and 2 in B" in xflax("compare", *sorted(tmp_path.glob("*=[02]")))
    before = files_in(tmp_path)
    shorter = "--set=Train.max_length=16"
    assert "Train.max_length was 32" in xflax(*command, "--grid=Retrieval.layer=[1, 2]", shorter, status=2)
    assert files_in(tmp_path) == before
