"""The checks that are whole runs of the launch command: learning, the same seed twice, resuming, and speed."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from xflax import files
from xflax.check.children import Children
from xflax.check.rows import CheckError, Row, at_most
from xflax.experiment.run_folder import RunFolder
from xflax.formats.text import read_json

_TASK = "custom_classify"
# Dropout stays on. The saves that follow the first leave time for the kill, however fast the steps are.
_SHORT = {"steps": 64, "batch_size": 16, "learning_rate": 1e-3, "warmup_steps": 8, "checkpoint_every": 16}
# Chance is 33.
_LEAST_ACCURACY = 80


def short_run(children: Children, name: str) -> RunFolder:
    return _launch(children, "short", name, _SHORT)[0]


def learning(first: Future[RunFolder]) -> list[Row]:
    accuracy = _results(first.result())["scores"][_TASK]["avg_metric"]
    verdict: Any = "ok" if accuracy >= _LEAST_ACCURACY else "FAILED"
    return [Row(f"learning: accuracy after {_SHORT['steps']} steps", verdict, accuracy, "%", at_least=_LEAST_ACCURACY)]


def seed(children: Children, first: Future[RunFolder]) -> list[Row]:
    second = short_run(children, "second")
    return [at_most("seed: weights that differ in a second run", differing_weights(first.result(), second), 0)]


def resume(children: Children, first: Future[RunFolder]) -> list[Row]:
    def has_saved(out: RunFolder) -> bool:
        return (out.steps(_TASK) / str(_SHORT["checkpoint_every"]) / "manifest.json").exists()

    _launch(children, "short", "killed", _SHORT, has_saved)
    resumed, printed = _launch(children, "short", "killed", _SHORT)
    # A run that began again, or had already ended, would have the same weights too.
    if not (step := re.search(r"Resuming from step (\d+)", printed)):
        raise CheckError("the killed run did not go on from a checkpoint")
    name = f"resume: weights that differ, from step {step[1]}"
    return [at_most(name, differing_weights(first.result(), resumed), 0)]


def speed(children: Children, devices: dict[str, Any]) -> list[Row]:
    steps, batch_size = (30, 8) if devices["platform"] == "cpu" else (400, 64 * devices["count"])
    train = {"steps": steps, "batch_size": batch_size, "checkpoint_every": 0}
    out, printed = _launch(children, "speed", "speed", train)
    record, model = _results(out)["tasks"][_TASK]["training"], read_json(out.model(_TASK) / "config.json")
    work = f"{steps} steps of {batch_size} x 128 pieces, {model['num_hidden_layers']} layers of {model['hidden_size']}"
    # A run records only its wait, which may be none, since it compiles while it loads.
    longest = max(map(float, re.findall(r"Finished XLA compilation of .* in ([\d.]+) sec", printed)), default=None)
    mfu = record.get("mfu")
    return [
        Row("speed: compile time", "measured", longest, "s"),
        Row("speed: the wait for compiling", "measured", record["compile_seconds"], "s"),
        Row("speed: step time", "measured", 1000 * record["step_seconds"], "ms", note=work),
        Row("speed: MFU", "measured", mfu and 100 * mfu, "%", note="" if mfu else "this device's peak is not known"),
        Row("speed: the host's share", "measured", 100 * record["host_share"], "%"),
    ]


def differing_weights(one: RunFolder, other: RunFolder) -> int:
    """Bit for bit."""
    ours, theirs = (load_file(folder.model(_TASK) / "model.safetensors") for folder in (one, other))
    return sum(int((ours[name].view(np.uint32) != theirs[name].view(np.uint32)).sum()) for name in ours | theirs)


def _launch(
    children: Children,
    kind: str,
    name: str,
    train: dict[str, Any],
    kill_when: Callable[[RunFolder], bool] = lambda out: False,
) -> tuple[RunFolder, str]:
    folder = children.folder
    out, config = RunFolder(folder / "runs" / name), folder / f"{name}.gin"
    files.write_text(config, f"Run.tasks = [{_TASK!r}]\n" + "".join(f"Train.{k} = {v}\n" for k, v in train.items()))
    paths = {"config": config, "model": folder / f"{kind}-model", "data": folder / f"{kind}-data", "out": out.root}
    flags = [f"--{flag}={path}" for flag, path in paths.items()]
    return out, children.run("xflax.launch", *flags, kill_when=lambda: kill_when(out), timed=kind == "speed")


def _results(out: RunFolder) -> dict[str, Any]:
    return read_json(out.root / "results.json")
