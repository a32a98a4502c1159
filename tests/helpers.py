import json
from pathlib import Path

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_records(path, records):
    return write(path, "".join(json.dumps(record) + "\n" for record in records))


def launch_arguments(task, model, data, out, *settings):
    """The command line of a short run of a bundled XTREME config. A setting may also be a --flag=value."""
    arguments = ["--config", f"configs/xtreme/{task}.gin", f"--model={model}", f"--data={data}", f"--out={out}"]
    short = ["Train.steps=4", "Train.batch_size=8", "Train.max_length=48", "Train.learning_rate=5e-3"]
    short += ["Train.warmup_steps=0", "Span.max_question_length=16", "Span.window_step=16"]
    return arguments + [setting if setting.startswith("--") else f"--set={setting}" for setting in (*short, *settings)]


def results_of(out):
    return json.loads((out / "results.json").read_text())


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_in_version_1(scores):
    """Without what the first release did not give, and without intervals, which it made too narrow for small sets."""
    if not isinstance(scores, dict):
        return scores
    left_out = ("targets_", "source_lang", "intervals")
    return {key: as_in_version_1(own) for key, own in scores.items() if not key.startswith(left_out)}
