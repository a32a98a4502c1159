"""Makes stored.tar.xz with the first release, commit f140dd0. Run it in a checkout of that commit:

    PYTHONPATH=. python path/to/make.py

The data is invented and the models are random. They lie in a hub cache, since a run would record a model folder's
absolute path, and would not resume anywhere else.
"""

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

os.environ.update(JAX_PLATFORMS="cpu", JAX_DISABLE_MOST_OPTIMIZATIONS="1", XFLAX_OFFLINE="1", OMP_NUM_THREADS="1")
os.environ.update(HF_HUB_CACHE="hub", HF_HUB_OFFLINE="1")

import transformers

import xflax
from tests import invented_code, invented_data, tiny_models
from tests.helpers import write
from xflax import cli, launch
from xflax.experiment.task_run import TaskRun
from xflax.training.checkpoints import Checkpoints

RELEASE = "f140dd0"
ARCHIVE = Path(__file__).resolve().with_name("stored.tar.xz")
# Strong decay shows if a bias decays. The large epsilon keeps Adam from magnifying rounding errors.
SHORT = ["Train.steps=8", "Train.batch_size=8", "Train.max_length=48", "Train.warmup_steps=2", "Train.eval_every=0"]
SHORT += ["Train.learning_rate=2e-2", "Train.weight_decay=0.5", "Train.adam_epsilon=1e-3", "Train.checkpoint_every=0"]
CODE = ["Run.tasks=['conala']", "Run.languages=['en']", "Transfer.setting='zero-shot'", "Generate.data=['curated']"]
CODE += ["Generate.beam_size=2", "Generate.max_length=32", "Train.checkpoint_every=4"]
KILLED_STEP = 4
REVISION = "0" * 40


def run(recipes: str, model: str, data: str, *settings: str) -> list[str]:
    configs = [f"--config=configs/{recipe}.gin" for recipe in recipes.split()]
    return ["run", *configs, f"--model={model}", f"--data={data}", *(f"--set={one}" for one in (*SHORT, *settings))]


FINISHED = {
    "finished": run(
        "xtreme/panx xtreme/tatoeba",
        "tiny/bert",
        "prepared",
        "Run.tasks=['panx', 'tatoeba']",
        "Run.languages=['en', 'de']",
        "Train.steps=24",
    ),
    "adapter": run("cloze/train_adapter", "tiny/bert", "data/functions.txt"),
    "sweep": ["sweep", *run("custom/classify", "tiny/bert", "data/topics")[1:], "--seeds=1,2"],
}
KILLED_IN_TRAINING = {
    "before_best": run(
        "xtreme/panx",
        "tiny/bert",
        "prepared",
        "Run.languages=['en', 'de']",
        "Train.steps=24",
        "Train.eval_every=3",
        "Train.checkpoint_every=4",
    ),
    "after_best": run("custom/classify", "tiny/bert", "data/topics", "Train.eval_every=2", "Train.checkpoint_every=4"),
    "task_adapter": run(
        "custom/classify",
        "tiny/bert",
        "data/topics",
        "Adapter.language='tiny/adapter'",
        "Adapter.train='houlsby'",
        "Adapter.reduction=2",
        "Adapter.leave_out=[1]",
        "Train.checkpoint_every=4",
    ),
    "bart": run("mconala/mbart", "tiny/bart", "data/code", *CODE, "Train.decay_steps=None"),
    "tae": run(
        "mconala/tae",
        "tiny/code_bert",
        "data/code",
        *CODE,
        "Tae.decoder_layers=2",
        "Train.polyak=0.3",
        "Train.encoder_learning_rate=5e-3",
    ),
    "tranx": run(
        "mconala/tranx",
        "none",
        "data/code",
        *CODE,
        "Tranx.embedding_width=4",
        "Tranx.hidden_width=8",
        "Tranx.field_width=4",
        "Train.patience=0",
    ),
}
KILLED_IN_PREDICTION = {
    "predicting": run(
        "xtreme/xquad xtreme/mlqa",
        "tiny/bert",
        "prepared",
        "Run.tasks=['xquad', 'mlqa']",
        "Run.languages=['en', 'de']",
        "Span.max_question_length=16",
        "Span.window_step=16",
    )
}
PREDICT = {
    "finished": ["predict", "finished", "Anna sees the big cat in Paris", "--task=panx", "--format=jsonl"],
    "sweep": ["predict", "sweep/seed=1", "the cat eats fish", "Anna in Paris", "--format=jsonl"],
}


def hub_folder(name: str) -> Path:
    """Where the cache keeps tiny/<name>."""
    home = Path("hub", f"models--tiny--{name}")
    write(home / "refs/main", REVISION)
    (home / "snapshots" / REVISION).mkdir(parents=True)
    return home / "snapshots" / REVISION


def write_models() -> None:
    """Three layers that are eight wide, with the tokenizers of the tests' tiny models."""
    import torch

    bert = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 12}
    bart = {"d_model": 8, "encoder_layers": 3, "decoder_layers": 3, "encoder_ffn_dim": 12, "decoder_ffn_dim": 12}
    bart |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    for name, save, architecture, kind, sizes in (
        ("bert", tiny_models.save_tiny_model, "bert", transformers.AutoModelForMaskedLM, bert),
        ("code_bert", tiny_models.save_tiny_code_model, "bert", transformers.AutoModelForMaskedLM, bert),
        ("bart", tiny_models.save_tiny_code_model, "bart", transformers.AutoModelForSeq2SeqLM, bart),
    ):
        folder = hub_folder(name)
        config = transformers.AutoConfig.from_pretrained(save(folder, architecture))
        config.update({**sizes, "max_position_embeddings": 64})
        torch.manual_seed(0)
        model = kind.from_config(config)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(0.2 * torch.randn_like(parameter))
        model.save_pretrained(folder)


def write_data(scratch: Path) -> None:
    original = invented_data.write_xtreme(scratch / "xtreme")
    tasks = ["panx", "xquad", "mlqa", "tatoeba"]
    command(["data", "get", *tasks, f"--from={original}", "--data=prepared", "--languages=en,de"])
    command(["data", "list", *tasks, "--data=prepared", "--json"], printed=Path("expected/prepared.json"))
    invented_code.SIZES.update(curated=32, mined=16, api=4, test=4)
    invented_code.write_code_data(Path("data/code"))
    words = tiny_models.WORDS
    write(Path("data/functions.txt"), "".join(f"{one} ( {two} )\n" for one in words for two in words[:4]))
    topics = {"cat": "animal", "dog": "animal", "Anna": "name", "Paris": "name"}
    for split, others in (("train", words[:8]), ("test-en", words[8:11])):
        rows = "".join(f"{other} {word},{topic}\n" for word, topic in topics.items() for other in others)
        write(Path(f"data/topics/{split}.csv"), f"text,label\n{rows}")
    # Every model scores 50 here, so the first that is scored stays the best.
    write(Path("data/topics/dev.csv"), "text,label\nwho,animal\nwho,name\n")


def in_child(work: Callable[[], object], status: int = 0) -> None:
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    if child.exitcode != status:
        sys.exit(f"A command ended with status {child.exitcode}, not {status}.")


def command(arguments: list[str], *, killed_after: tuple[type, str] | None = None, printed: Path | None = None) -> None:
    """`killed_after` names a method. SIGKILL follows its first call."""

    def work() -> None:
        if killed_after:
            method = getattr(*killed_after)

            def last_call(self, *given):
                method(self, *given)
                if isinstance(self, Checkpoints):
                    self.wait()
                os.kill(os.getpid(), signal.SIGKILL)

            setattr(*killed_after, last_call)
        with write(printed, "").open("w") if printed else sys.stdout as output, contextlib.redirect_stdout(output):
            sys.exit(cli.main(arguments))

    in_child(work, -signal.SIGKILL if killed_after else 0)


def keep_outcome(whole: Path, expected: Path) -> None:
    """The weights, predictions and scores of a run that was not disturbed."""
    for path in (*whole.glob("checkpoints/*/model/*.safetensors"), *whole.glob("predictions/*/*")):
        target = expected / path.relative_to(whole)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    results = json.loads((whole / "results.json").read_text())
    chosen = {task: record["training"]["chosen_step"] for task, record in results["tasks"].items()}
    write(expected / "outcome.json", json.dumps({"chosen_step": chosen}, indent=1) + "\n")
    if expected.name.endswith("_best") and (max(chosen.values()) > KILLED_STEP) != (expected.name == "before_best"):
        sys.exit(f"{expected.name} chose {chosen}, on the wrong side of step {KILLED_STEP}.")


def write_archive() -> None:
    """Of the working folder, without what names this machine."""
    for path in Path().rglob("commit_success.txt"):  # Orbax writes the checkpoint's absolute path there.
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        manifest = json.loads(path.with_name("manifest.json").read_text())
        manifest["sizes"][path.name] = path.stat().st_size
        path.with_name("manifest.json").write_text(json.dumps(manifest, indent=1))

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        is_lock = Path(member.name).name in (".lease", ".lock")
        return None if is_lock else member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=anonymous)


def main(scratch: Path) -> None:
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(xflax.__file__).parent, text=True)
    if not head.startswith(RELEASE):
        sys.exit(f"{xflax.__file__} is not in a checkout of {RELEASE}.")
    os.environ["XFLAX_CACHE"] = str(scratch / "cache")
    launch._with_absolute_paths = lambda experiment, default_out: experiment
    (scratch / "stored").mkdir()
    os.chdir(scratch / "stored")
    in_child(write_models)
    write_data(scratch)
    for name, arguments in FINISHED.items():
        command([*arguments, f"--out={name}"])
    adapter = hub_folder("adapter")
    command(["export", "adapter", f"--out={adapter}"])
    # The cache must say that the adapter has no head, or the hub would be asked.
    write(adapter.parent.with_name(".no_exist") / REVISION / "head_config.json", "")
    for name, arguments in PREDICT.items():
        command(arguments, printed=Path(f"expected/{name}.jsonl"))
    for runs, method in ((KILLED_IN_TRAINING, (Checkpoints, "save")), (KILLED_IN_PREDICTION, (TaskRun, "_predict"))):
        for name, arguments in runs.items():
            command([*arguments, f"--out={scratch / name}"])
            keep_outcome(scratch / name, Path("expected", name))
            command([*arguments, f"--out={name}"], killed_after=method)
    commands = {"run": FINISHED | KILLED_IN_TRAINING | KILLED_IN_PREDICTION, "predict": PREDICT}
    write(Path("commands.json"), json.dumps(commands, indent=1) + "\n")
    write_archive()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
