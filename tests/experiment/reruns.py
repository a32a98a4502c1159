"""A small classifier's run, with its own copies of the model and the data, for tests that change things and rerun."""

import json
import random
import shutil

import numpy as np
from safetensors.numpy import load_file

from tests.helpers import files_in, results_of, write
from xflax import cli

TASK = "custom_classify"
MODEL = f"checkpoints/{TASK}/model"
SHORT = [
    "Train.steps=80",
    "Train.batch_size=8",
    "Train.max_length=16",
    "Train.learning_rate=5e-3",
    "Train.eval_every=60",
]
SHORT += ["Train.checkpoint_every=0"]
_WORDS = ("the", "cat", "dog", "sees", "eats", "fish", "red", "big", "Anna", "Paris")


def rows(seed, count=12, labelled=True):
    rng = random.Random(seed)
    labels = rng.choices(["yes", "no"], k=count)
    # A cue that is often missing, so that what a model predicts depends on just how it was trained.
    texts = [" ".join([*rng.choices(_WORDS, k=5), rng.choice([label, label, "maybe"])]) for label in labels]
    lines = [f"{text},{label}" for text, label in zip(texts, labels, strict=True)] if labelled else texts
    return "\n".join(["text,label" if labelled else "text", *lines, ""])


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reorder(path):
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([header, *reversed(lines), ""]))


class Place:
    """`root` holds model/, data/ and out/."""

    def __init__(self, root, capsys=None):
        self.root, self._capsys = root, capsys
        self.model, self.data, self.out = root / "model", root / "data", root / "out"

    def fill(self, model):
        shutil.copytree(model, self.model)
        for name, count in {"train": 32, "dev": 12, "test-en": 12, "test-de": 12}.items():
            write(self.data / f"{name}.csv", rows(name, count))
        return self

    def copy(self, root, capsys):
        """The copy's run has been moved with its model and data, which is no change."""
        shutil.copytree(self.root, root)
        place = Place(root, capsys)
        config = place.out / "config.gin"
        config.write_text(config.read_text().replace(str(self.root), str(root)))
        for path in place.out.glob("records/*.json"):
            path.write_text(path.read_text().replace(str(self.root), str(root)))
        return place

    def arguments(self, *settings, out=None):
        flags = ["--config=configs/custom/classify.gin", f"--model={self.model}", f"--data={self.data}"]
        given = [one if one.startswith("--") else f"--set={one}" for one in (*SHORT, *settings)]
        return [*flags, f"--out={out or self.out}", *given]

    def command(self, *arguments):
        """Its status. What it said is in `said`, and what it printed in `printed`."""
        if self._capsys:
            self._capsys.readouterr()
        status = cli.main(list(map(str, arguments)))
        self.printed, self.said = self._capsys.readouterr() if self._capsys else ("", "")
        return status

    def run(self, *settings, out=None):
        return self.command("run", *self.arguments(*settings, out=out))

    def outcome(self, out=None):
        out = out or self.out
        return results_of(out)["scores"], files_in(out / "predictions"), files_in(out / "labels")

    def assert_refused(self, cause, *settings):
        before = files_in(self.out)
        assert self.run(*settings) == 2, self.said
        assert cause in self.said
        assert files_in(self.out) == before

    def assert_as_fresh(self, *settings, weights=False):
        """The rerun succeeds without training, and ends as a run in a new folder does."""
        assert self.run(*settings) == 0, self.said
        assert "steps over" not in self.said
        assert self.run(*settings, out=self.root / "fresh") == 0, self.said
        assert self.outcome() == self.outcome(self.root / "fresh")
        if weights:
            ours, fresh = (load_file(out / MODEL / "model.safetensors") for out in (self.out, self.root / "fresh"))
            for name in ours:
                np.testing.assert_allclose(ours[name], fresh[name], atol=5e-3, err_msg=name)
        shutil.rmtree(self.root / "fresh")
