"""What `xflax predict` reads and writes. The model is a function of the text here."""

import json
from types import SimpleNamespace

import pytest

from tests.helpers import write
from xflax import cli
from xflax.cli import predict as command
from xflax.config import Data, Experiment
from xflax.tasks.registry import TASKS


@pytest.fixture
def predict(monkeypatch, capsys):
    def run(family, *arguments, model=lambda example: "x", status=0, **data):
        finished = SimpleNamespace(
            task=TASKS[f"custom_{family}"],
            experiment=Experiment(task=f"custom_{family}", data=Data(**data)),
            facts={"source_language": "en"} | ({"pairs": False} if family == "classify" else {}),
            predict=lambda examples: list(map(model, examples)),
        )
        monkeypatch.setattr(command, "FinishedRun", lambda *_, **__: finished)
        assert cli.main(["predict", "run", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


@pytest.mark.parametrize(("compose", "letter"), [(False, "e\u0301"), (True, "\u00e9")])
def test_accents_are_composed_only_if_the_run_composed_them(predict, compose, letter, tmp_path):
    def record(family, *arguments):
        return json.loads(predict(family, *arguments, "--format=jsonl", compose_accents=compose))

    assert record("classify", " e\u0301 ")["text"] == letter
    assert record("classify", "--file", write(tmp_path / "f.txt", "e\u0301\n"))["text"] == letter
    assert record("classify", "--file", write(tmp_path / "f.csv", "text\ne\u0301\n"))["text"] == letter
    assert record("tag", "e\u0301 b")["words"] == [letter, "b"]
    question = record("span", "e\u0301", "--context", "e\u0301")
    assert (question["question"], question["context"]) == (letter, "e\u0301")
    assert record("generate", "e\u0301")["text"] == "e\u0301"
