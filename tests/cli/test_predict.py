"""What `xflax predict` reads and writes. The model is a function of the text here."""

import json
import os
from functools import partial
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from tests.helpers import write
from xflax import cli
from xflax.cli import predict as command
from xflax.config import Columns, Data, Experiment
from xflax.experiment.finished import FinishedRun, Output
from xflax.formats.examples import without_labels
from xflax.tasks.registry import TASKS


@pytest.fixture
def predict(monkeypatch, capsys):
    def run(family, *arguments, model=lambda example: "x", status=0, **data):
        finished = SimpleNamespace(
            task=TASKS[f"custom_{family}"],
            experiment=Experiment(task=f"custom_{family}", data=Data(**data)),
            facts={"source_language": "en", "labels": ["NOUN", "VERB"]}
            | ({"pairs": False} if family == "classify" else {}),
            languages=["en", "pcm"],
            predict=lambda examples, pool: [Output(model(example)) for example in examples],
        )
        finished.example = partial(FinishedRun.example, finished)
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


@pytest.mark.parametrize(
    ("name", "more", "languages"),
    [
        ("new.csv", [], "de sw de"),
        ("ann/test.csv", [], "de sw de"),
        ("new.csv", ["--language=fr"], "fr fr fr"),
        ("test-fr.csv", [], "fr fr fr"),
        ("pcm/test.csv", [], "pcm pcm pcm"),
    ],
)
def test_a_file_says_its_languages_as_it_does_in_a_run(predict, tmp_path, name, more, languages):
    path = write(tmp_path / name, "text,lang\na,de\nb,sw\nc,de\n")
    assert predict("classify", "--file", path, *more, model=lambda one: one.language).split() == languages.split()


def test_csv_keeps_signed_labels_and_defuses_text(predict):
    found = predict(
        "classify", "x;=1+1", "b", "--format=csv", model=lambda example: "+1" if example.id == "0" else "-1"
    )
    assert found == '"id","text","prediction"\n"0","x;\'=1+1","+1"\n"1","b","-1"\n'


def test_a_blank_line_keeps_its_place(predict, tmp_path):
    def answer(example):
        return example.text.upper()

    path = write(tmp_path / "f.txt", "\na\n \nb c\n\n")
    assert predict("classify", "--file", path, model=answer) == "\nA\n\nB C\n\n"
    records = map(json.loads, predict("classify", "--file", path, "--format=jsonl", model=answer).splitlines())
    assert [(one["id"], one["prediction"]) for one in records] == list(
        zip("12345", [None, "A", None, "B C", None], strict=True)
    )
    assert predict("classify", "--file", path, "--format=csv", model=answer).splitlines()[1:3] == [
        '"1","",""',
        '"2","a","A"',
    ]
    tags = predict("tag", "--file", write(path, "a b\n\nc\n"), model=lambda example: ["O"] * len(example.words))
    assert tags == "a\tO\nb\tO\n\n\nc\tO\n"
    assert predict("span", "--file", write(path, "a\tb\n\nc\td\n")) == "x\n\nx\n"


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("classify", "I loved it\tgood\nFine\tgood\n"),
        ("classify", "label,text\ngood,I loved it\n"),
        ("classify", "text\nI loved it\n"),
        ("classify", '{"text": "a"}\n{"text": "b"}\n'),
        ("generate", "intent;snippet\nadd one;x + 1\n"),
        ("span", "question\tcontext\nWho?\tAnna\n"),
        ("tag", "a\tO\nb\tO\n"),
        ("tag", "Anna B-PER\nsees O\n\nit O\n"),
        ("tag", "Anna NOUN\nsees VERB\n\nit NOUN\n"),
        ("tag", "# id = 1\nAnna NNP B-PER\nsees VBZ O\n"),
        ("tag", "Anna,B-PER\nsees,O\n"),
        ("tag", "a\nb\n\nc\n"),
        ("tag", '{"tokens": ["a", "b"]}\n'),
    ],
)
def test_a_txt_file_of_data_is_read_as_run_reads_it(predict, family, text, tmp_path):
    path, seen = write(tmp_path / "f.txt", text), []
    expected = without_labels(TASKS[f"custom_{family}"].family.read_own(path, "en", Columns()))
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    for source in (path, f"/dev/fd/{reader}"):
        predict(family, "--file", source, "--format=jsonl", model=seen.append)
        assert seen == expected
        seen.clear()
    os.close(reader)
    if family != "span":
        assert predict(family, "--file", path, "--whole-lines", "--format=jsonl").count("\n") == text.count("\n")


@pytest.mark.parametrize(("family", "text"), [("classify", "I loved it\tgood\n"), ("tag", "a\nb\n")])
def test_a_txt_file_that_is_neither_clearly_is_asked_about(predict, family, text, tmp_path):
    message = predict(family, "--file", write(tmp_path / "f.txt", text), status=2)
    assert "If each line is one text, add --whole-lines" in message


@pytest.mark.parametrize("family", ["classify", "tag"])
def test_lines_with_commas_and_quotes_are_still_plain_text(predict, family, tmp_path):
    path = write(tmp_path / "f.txt", '"Yes, please"\nNo, thanks\n\nAn X-ray, then\n')
    assert predict(family, "--file", path, "--format=jsonl").count("\n") == 4


def test_parquet_and_other_encodings_are_read(predict, tmp_path):
    def text_in(name, **data):
        return predict("classify", "--file", tmp_path / name, model=lambda example: example.text, **data)

    pyarrow.parquet.write_table(pyarrow.table({"text": ["Schön"], "label": [-1]}), tmp_path / "f.parquet")
    (tmp_path / "f.txt").write_bytes("Schön\n".encode("cp1252"))
    assert text_in("f.parquet") == text_in("f.txt", encoding="cp1252") == "Schön\n"
    assert "Data.encoding" in text_in("f.txt", status=2)


def test_masakhaners_test_file_is_its_sentences(predict, shared):
    path = shared / "data/further/masakhaner2/data/swa/test.txt"
    assert predict("tag", "--file", path, "--format=jsonl").count("\n") == 1883


def test_chinese_sentences_are_not_taken_for_words(predict, tmp_path):
    found = predict("tag", "--file", write(tmp_path / "f.txt", "北京\n上海\n"), model=lambda _: ["B", "E"])
    assert found == "北\tB\n京\tE\n\n上\tB\n海\tE\n"
