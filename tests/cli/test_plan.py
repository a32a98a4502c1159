"""xflax plan with the real TPU compiler, in a process that has no network."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from tests.helpers import ROOT, write
from tests.invented_code import write_code_data

SHORT = ["Train.batch_size=8", "Train.max_length=128", "Train.eval_batch_tokens=1024", "Span.max_question_length=16"]
CHIP = 16 * 2**30


@pytest.fixture(scope="module")
def offline():
    """The prefix of a command that runs with no network."""
    if importlib.util.find_spec("libtpu") is None:
        pytest.skip("compiling for a TPU needs libtpu, which the tpu extra installs")
    for prefix in (["unshare", "-rn"], ["unshare", "-n"]) if shutil.which("unshare") else ():
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    pytest.skip("libtpu must be kept off the network, and unshare cannot make a network namespace here")


@pytest.fixture(scope="module")
def weightless(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weightless") / "model"
    return shutil.copytree(tiny_model(), folder, ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.fixture(scope="module")
def plan(offline, weightless):
    def planned(tasks, *settings, topology="v5e:2x2", model=weightless):
        arguments = [f"--config=configs/xtreme/{task}.gin" for task in tasks]
        arguments += [f"--model={model}", f"--topology={topology}", f"--set=Run.tasks={tasks}"]
        arguments += [setting if setting.startswith("--") else f"--set={setting}" for setting in (*SHORT, *settings)]
        # The command must set these itself, and the compiler must do all that it would for a user.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "TPU_"))}
        command = [*offline, sys.executable, "-m", "xflax", "plan", *arguments]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    return planned


@pytest.fixture(scope="module")
def families(plan, invented_data, tmp_path_factory):
    """One process for all four, each set up differently. xquad has no data."""
    data = tmp_path_factory.mktemp("plan") / "data"
    shutil.copytree(invented_data, data, ignore=shutil.ignore_patterns("squad", "xquad", "mlqa"))
    settings = ["xnli/Train.eval_every=1", "xquad/Train.batch_size=6", "tatoeba/Model.attention='fused'"]
    settings += ["udpos/Model.attention='fused'", "udpos/Model.dropout=0", "udpos/Mesh.fsdp=2", "udpos/Mesh.tensor=2"]
    result = plan(["xnli", "udpos", "xquad", "tatoeba"], *settings, f"--data={data}", "--json")
    assert result.returncode == 0, result.stderr
    assert "libtpu" not in result.stderr
    report = json.loads(result.stdout)
    assert (report["format"], report["devices"], report["fits"]) == (1, 4, True)
    assert 0.95 * CHIP < report["chip_memory"] <= CHIP
    return report["tasks"]


@pytest.mark.parametrize(
    ("task", "names"),
    [("xnli", "train predict"), ("udpos", "train predict"), ("xquad", "train predict"), ("tatoeba", "embed")],
)
def test_each_family_compiles_for_v5e(families, task, names):
    assert families[task]["precision"] == "bfloat16"
    assert [step["name"] for step in families[task]["steps"]] == names.split()
    for step in families[task]["steps"]:
        assert step["cost"]["flops"] > 0
        assert step["memory"] == step["cost"]["memory"] + sum(step["beside"].values())
        assert step["rows"] % 2 == 0
    assert families[task]["steps"][0]["cost"]["collectives"]


def test_the_fused_kernel_compiles_on_a_mesh_with_and_without_dropout(families):
    assert all(step["fused_attention"] for plan in families.values() for step in plan["steps"])
    assert families["udpos"]["mesh"] == {"data": 1, "fsdp": 2, "tensor": 2}


def test_what_stays_beside_the_step_is_counted(families, tiny_model):
    weights = load_file(tiny_model() / "model.safetensors")
    encoder_bytes = sum(value.nbytes for name, value in weights.items() if name.startswith("bert."))
    train, predict = families["xnli"]["steps"]
    assert train["beside"]["pretrained word table"] == weights["bert.embeddings.word_embeddings.weight"].nbytes
    # A quarter on each chip, give or take the unseen words, the head and the vectors that stay whole.
    assert train["beside"]["best weights"] == pytest.approx(encoder_bytes / 4, rel=0.2)
    assert predict["beside"]["train state"] > 2 * train["beside"]["best weights"]
    assert "best weights" not in families["xquad"]["steps"][0]["beside"]


def test_real_data_is_packed_and_absent_data_is_the_worst_case(families):
    real, worst = families["xnli"], families["xquad"]
    assert real["worst_case_reason"] is None
    assert real["steps"][0]["rows"] == 4
    assert "holds no train data for xquad" in worst["worst_case_reason"]
    step = worst["steps"][0]
    assert (step["rows"], step["padding_share"]) == (8, 0.25)
    # XLA's own count, which includes the padding and all that is not a matrix product.
    assert 1 < 4 * step["cost"]["flops"] / (step["model_flops"] / 0.75) < 2


@pytest.mark.slow
def test_what_does_not_fit_is_said_with_what_to_change(plan, weightless, invented_data, tmp_path):
    model = shutil.copytree(weightless, tmp_path / "model")
    settings = json.loads((model / "config.json").read_text())
    write(model / "config.json", json.dumps({**settings, "vocab_size": CHIP // (4 * settings["hidden_size"])}))
    result = plan(["pawsx"], f"--data={invented_data}", model=model)
    assert result.returncode == 1, result.stderr
    # The train step alone is tiny: only the table beside it is too large. The compiler itself refuses the other.
    assert "The train step does not fit. It needs 16.0" in result.stdout
    assert "The predict step does not fit. Ran out of memory" in result.stdout
    assert "Mesh.fsdp = -1" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("Does not fit v5e:2x2.")


@pytest.mark.parametrize(("topology", "message"), [("v5litepod-8", "is not a topology"), ("v9:2x2", "libtpu has no")])
def test_an_unknown_topology_is_one_message(plan, topology, message):
    result = plan(["xnli"], topology=topology)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_v4_chip_is_one_device_as_in_the_cloud(offline):
    script = "from xflax.training.topology import slice_devices as s; print(len(s('v4:2x2x1')), len(s('v6e:1x1')))"
    result = subprocess.run([*offline, sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "4 1\n", result.stderr


@pytest.mark.slow
def test_cloze_and_adapter_training_compile_for_v5e(plan, tmp_path):
    write(tmp_path / "cloze-all/cloze_test_words.txt", "a\nb")
    write(tmp_path / "cloze-all/go/clozeTest.json", '[{"idx": "all-1", "nl_tokens": [], "pl_tokens": ["<mask>"]}]')
    settings = ["--config=configs/xtreme/xnli.gin", "Run.tasks=['cloze_all', 'language_adapter']", "Train.steps=9"]
    settings += ["language_adapter/Adapter.train='pfeiffer'", "language_adapter/Adapter.invertible=True"]
    result = plan([], *settings, f"--data={tmp_path}", "--json")
    assert result.returncode == 0, result.stderr
    steps = {
        task: [step["name"] for step in plan["steps"]] for task, plan in json.loads(result.stdout)["tasks"].items()
    }
    assert steps == {"cloze_all": ["predict"], "language_adapter": ["train", "predict"]}


def code_plan(plan, system, model, *settings):
    settings = [f"--config=configs/mconala/{system}.gin", "Run.tasks=['conala']", "Generate.beam_size=2", *settings]
    result = plan([], *settings, "Generate.max_length=32", "--json", model=model)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["tasks"]["conala"]


@pytest.mark.slow
def test_mbart_without_data_compiles_its_worst_case_and_its_search(plan, tiny_code_model):
    planned = code_plan(plan, "mbart", tiny_code_model("mbart"), "Train.max_length=48")
    train, search = planned["steps"]
    assert "holds no train data" in planned["worst_case_reason"]
    assert (train["name"], train["rows"], train["row_length"]) == ("train", 8, 48 + 32)
    assert search["name"] == "search"
    assert search["rows"] % (4 * 2) == 0  # Each chip has whole searches.
    assert search["cost"]["flops"] > 0


@pytest.mark.slow
def test_tranx_compiles_the_batches_of_its_data(plan, tmp_path):
    planned = code_plan(plan, "tranx", "none", f"--data={write_code_data(tmp_path)}", "Generate.dev_size=8")
    (train,) = planned["steps"]
    assert planned["worst_case_reason"] is None
    assert 0 < train["padding_share"] < 1
    assert train["beside"]["best weights"] > 0
    assert train["cost"]["collectives"]
