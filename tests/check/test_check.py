import json
import os
import tempfile
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.helpers import write
from xflax import cli
from xflax.check import invented, runs
from xflax.check.children import Children
from xflax.check.families import open_learner
from xflax.check.invented import write_bart, write_bert
from xflax.check.parts import FAMILIES, PARTS
from xflax.check.rows import at_most, failed
from xflax.experiment.run_folder import RunFolder
from xflax.runtime.layout import Layout

# What every process of the check starts with: neither framework, and no connection to anything.
BARE = """
import os, sys
sys.modules.update(torch=None, tensorflow=None)
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(99))
"""
WRONG_MASKS = """
import jax.numpy as jnp
from xflax.models import attention
from xflax.models.seq2seq import blocks

# The encoder's examples see their neighbours, though never padding; the decoder sees every piece.
attention.same_segment = lambda ids: (ids[:, :, None] > 0) == (ids[:, None] > 0)
attend = blocks.Attention.__call__
blocks.Attention.__call__ = lambda self, x, seen, mask, *rest: attend(self, x, seen, jnp.ones_like(mask), *rest)
"""
CRASHES = """
from xflax.check import attention, families

def unreadable(name, folder, *rest):
    raise OSError(f"cannot read {folder}/weights")

families.start, attention.start_causal = unreadable, lambda *arguments: os.kill(os.getpid(), 9)
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs the command, whose processes first run `planted`. Gives its exit status and what it printed."""

    def run(*arguments, devices=1, planted=""):
        monkeypatch.syspath_prepend(write(tmp_path / "site" / "sitecustomize.py", BARE + planted).parent)
        monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(devices))
        (tmp_path / "temporary").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
        status = cli.main(["check", "--timeout=1200", *arguments])
        assert not list((tmp_path / "temporary").iterdir())
        return status, capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "asked"), [(4, PARTS), (1, ("tag", "speed"))], ids=["4", "1"])
def test_a_sound_installation_passes(check, devices, asked):
    only = [] if asked == PARTS else [f"--only={','.join(asked)}"]
    status, printed = check("--json", *only, devices=devices)
    report = json.loads(printed)
    assert [row for row in report["checks"] if row["verdict"] == "FAILED"] == []
    assert (status, report["passed"], report["devices"]["count"]) == (0, True, devices)
    parts = [row["name"].partition(":")[0] for row in report["checks"]]
    assert tuple(dict.fromkeys(parts)) == asked
    assert all(parts.count(family) == 2 for family in FAMILIES if family in asked)
    figures = {row["name"]: row["value"] for row in report["checks"]}
    assert figures["tag: loss and gradients, bfloat16"] > 100 * figures["tag: loss and gradients, float32"] > 0
    assert figures["speed: compile time"] > 0 and figures["speed: step time"] > 0
    assert 0 <= figures["speed: the host's share"] <= 100


def test_wrong_masks_fail_in_both_precisions_when_the_device_is_the_references_own_cpu(check):
    status, printed = check("--json", "--only=tag,attention,causal", planted=WRONG_MASKS)
    report = json.loads(printed)
    assert (status, report["passed"], len(report["checks"])) == (1, False, 4)
    for row in report["checks"]:
        assert row["verdict"] == "FAILED" and row["value"] > 2 * row["at_most"], row


def test_an_error_and_a_dead_process_hide_no_other_row_and_name_no_folder(check, tmp_path):
    status, printed = check("--only=tag,attention,causal", planted=CRASHES)
    verdicts = {line.split()[0]: line.split()[-1] for line in printed.splitlines()[4:7]}
    assert (status, verdicts) == (1, {"tag": "FAILED", "attention:": "ok", "causal": "FAILED"})
    assert "tag: OSError: cannot read .../weights" in printed and "causal: its process was ended by signal 9" in printed
    assert "1 x cpu" in printed and "jaxlib " in printed and "2 FAILED" in printed
    assert tmp_path.name not in printed


@pytest.mark.parametrize(
    ("planted", "flags", "cause"),
    [
        ("sys.modules['jax'] = None", [], "ModuleNotFoundError"),
        ("import time; time.sleep(600)", ["--timeout=0.5"], "no result within 0.5 s"),
    ],
)
def test_a_jax_that_cannot_start_still_gives_a_report(check, planted, flags, cause):
    status, printed = check(*flags, planted=planted)
    assert status == 1 and cause in printed and "devices: none" in printed and "flax " in printed


@pytest.mark.parametrize(("flag", "message"), [("--only=sped", "Did you mean speed?"), ("--timeout=0", "above 0")])
def test_mistakes_are_refused(flag, message, capsys):
    assert cli.main(["check", flag]) == 2
    assert message in capsys.readouterr().err


def test_several_hosts_are_refused(monkeypatch, capsys):
    for name, value in {"COORDINATOR": "127.0.0.1:1", "PROCESSES": "2", "PROCESS_ID": "0"}.items():
        monkeypatch.setenv(f"XFLAX_{name}", value)
    assert cli.main(["check"]) == 2
    assert "Run it on each host alone" in capsys.readouterr().err


def test_the_generators_references_need_no_padding(tmp_path):
    write_bart(tmp_path / "bart")
    write_bert(tmp_path / "bert", width=8, layers=1, heads=1, mlp_width=8)
    for name in ("bart", "tae", "tranx"):
        learner, examples = open_learner(name, tmp_path, Layout(), "float32", 20)
        pairs = learner.encode(examples, Counter())
        assert len(pairs) == 20 and len(set(pairs.source.lengths)) == len(set(pairs.target.lengths)) == 1
    assert len(set(map(len, invented.WORDS))) == 1


def test_one_bit_of_one_weight_is_a_difference(tmp_path):
    folders = [RunFolder(tmp_path / name) for name in "ab"]
    for folder, last in zip(folders, (0.0, -0.0), strict=True):
        folder.model("custom_classify").mkdir(parents=True)
        save_file({"w": np.array([1, last], np.float32)}, folder.model("custom_classify") / "model.safetensors")
    assert (runs.differing_weights(*folders), runs.differing_weights(folders[0], folders[0])) == (1, 0)


def test_each_process_compiles_for_itself_and_has_a_cpu_for_the_reference(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(
        write(tmp_path / "show.py", "import json, os; print(json.dumps({**os.environ}))").parent
    )
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    first, second = (json.loads(Children(tmp_path, 60).run("show")) for _ in range(2))
    assert first["XFLAX_CACHE"] != second["XFLAX_CACHE"] and "JAX_COMPILATION_CACHE_DIR" not in first
    assert os.path.samefile(f"{first['XFLAX_CACHE']}/attention", f"{second['XFLAX_CACHE']}/attention")
    assert (first["JAX_PLATFORMS"], first["XLA_PYTHON_CLIENT_PREALLOCATE"]) == ("cuda,cpu", "false")


def test_nan_fails_and_a_note_keeps_all_but_folders():
    assert at_most("x", float("nan"), 1).verdict == "FAILED"
    note = failed("x", ValueError("encoder/layers/0 in '/home/ann/lib/x.so'\nmore")).note
    assert note == "ValueError: encoder/layers/0 in '.../x.so'"
