"""Files as people save them give the clean file's examples, or a message that names the cause."""

import csv
import gzip
import io
import json
import random
import tracemalloc

import numpy as np
import pytest

from tests.data_helpers import read
from tests.helpers import write
from xflax.benchmarks.xtreme.tagging import PANX_TAGS
from xflax.config import Columns
from xflax.errors import UserError
from xflax.formats import text as text_layer
from xflax.formats.delimited import without_closing_separators
from xflax.formats.examples import Answer
from xflax.formats.own.questions import read_questions
from xflax.formats.own.tags import read_sentences_with_tags
from xflax.formats.own.texts import read_classified, read_intents, read_translations
from xflax.formats.pairs import read_pairs
from xflax.formats.parallel import read_sentences_by_id
from xflax.formats.tagged import read_tagged
from xflax.formats.text import read_json, read_lines, read_records
from xflax.tasks.scorers import Accuracy, MinedPairs, SpanF1

HEADER = ["sentence1", "sentence2", "label"]
ROWS = [['"No," he said; twice', "Schön, ja", "1"], ['5" tall', "b|c", "0"], ["third", "d e", "1"]]
SENTENCES = [(("Anna", ",", '"'), ("B-PER", "O", "O")), (("#", "Paris", '"'), ("O", "B-LOC", "O"))]
WORD_ROWS = [row for words, tags in SENTENCES for row in (*map(list, zip(words, tags, strict=True)), [])]
NUMBERED_WORDS = [(key, *pair) for key, sentence in enumerate(SENTENCES) for pair in zip(*sentence, strict=True)]


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def joined(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def listed(write_list):
    return as_csv([["sentence_id", "tokens", "tags"], *([0, *map(write_list, pair)] for pair in SENTENCES)])


SAVED = {
    "no quoting": joined,
    "commas": as_csv,
    "semicolons": lambda rows: as_csv(rows, delimiter=";"),
    "quoted tabs": lambda rows: as_csv(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "old Mac": lambda rows: as_csv(rows, lineterminator="\r"),
    "closing separator": lambda rows: as_csv([*row, ""] for row in rows),
    "title": lambda rows: as_csv([["Report", ""], [], *rows]),
    "export details": lambda rows: joined([["# Exported: 2024-05-01"], *rows]),
    "header case": lambda rows: joined([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "empty rows": lambda rows: as_csv([*rows, ["", "", ""], ["", "", ""]]),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_table_reader_gives_the_clean_result(save, tmp_path):
    path = write(tmp_path / "f.csv", save([HEADER, *ROWS]))
    write(tmp_path / "pawsx/de/test_2k.tsv", save([["id", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]))
    own, prepared = read_classified(path, "de", Columns()), read_pairs(path, "de", ("0", "1"))
    for examples in (own, prepared, read("pawsx", tmp_path, "test", "de")):
        assert [[example.text, example.second, example.label] for example in examples] == ROWS
    by_id = {f"de-{number}": row[0] for number, row in enumerate(ROWS)}
    assert read_sentences_by_id(write(path, save([["id", "text"], *map(list, by_id.items())]))) == by_id
    write(path, save([["word", "tag"], *WORD_ROWS]))
    for sentences in (read_sentences_with_tags(path, "de", Columns()), read_tagged(path, "de", PANX_TAGS)):
        assert [(sentence.words, sentence.label) for sentence in sentences] == SENTENCES


def test_whatever_the_csv_module_writes_is_read_back_or_refused(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(400):
        pieces = ['"', '""', ",", ";", "\t", "\n", " ", "|", "a", "ä", "'"]
        rows = [
            ["x" + "".join(rng.choices(pieces, k=rng.randint(0, 4))) + "y", f"c{n}"] for n in range(rng.randint(1, 4))
        ]
        order = rng.choice([1, -1])
        options = {"delimiter": rng.choice(",;\t|"), "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])}
        path = write(tmp_path / "f.csv", as_csv([row[::order] for row in [["text", "label"], *rows]], **options))
        try:
            assert [[example.text, example.label] for example in read_classified(path, "", Columns())] == rows
        except UserError as error:
            assert "a quote opens here" in str(error)
            refused += 1
    assert refused < 8


@pytest.mark.parametrize(
    ("name", "text", "columns", "expected"),
    [
        ("f.csv", 'text,label\n"open,a\n"b, c",b\n"No" he said,1.0\n', {}, ['"open|a', "b, c|b", '"No" he said|1']),
        ("f.tsv", 'text\tlabel\n"No," he said\ta\n"Yes"\tb\n', {}, ['"No," he said|a', '"Yes"|b']),
        ("f.tsv", 'text\tlabel\n"No\ta\n5"\tb\na "c" d\tb\n', {}, ['"No|a', '5"|b', 'a "c" d|b']),
        ("f.csv", 'label, text\nx, "a, b"\n"y" ,"c, d" \n"z","e" f\n', {}, ["a, b|x", "c, d|y", '"e" f|z']),
        ("f.csv", 'text::label\n"a"::x\n', {"separator": "::"}, ["a|x"]),
        ("f.csv", "sep=;\ntext;label\na,b;x\ntext;label\nScho\u0308n;y\n", {}, ["a,b|x", "Scho\u0308n|y"]),
        ("f.csv", "text\na, b\nc, d\n", {}, ["a, b|None", "c, d|None"]),
        ("f.tsv", "greeting\thi\nquestion\twhy\ngreeting\tyo\n", {}, ["hi|greeting", "why|question", "yo|greeting"]),
        ("f.tsv", "query\twhy\nchat\thi\nquery\twho\n", {}, ["why|query", "hi|chat", "who|query"]),
        ("f.txt", "text,label\na,x\n", {}, ["a|x"]),
        ("f.txt", "a, b\nc, d\n", {}, ["a, b|None", "c, d|None"]),
        ("f.csv", "Klasse,Satz\nx,a\n", {"text": "satz", "label": "Klasse"}, ["a|x"]),
        ("f.csv", "x:7:a\n", {"text": 3, "label": 1, "header": False, "separator": ":"}, ["a|x"]),
        ("f.json", '{"Text": "a\\ud83d", "label": true}\n\n{"Text": 7, "label": 0}\n', {}, ["a\ufffd|true", "7|0"]),
    ],
)
def test_columns_are_found(name, text, columns, expected, tmp_path):
    examples = read_classified(write(tmp_path / name, text), "", Columns(**columns))
    assert [f"{example.text}|{example.label}" for example in examples] == expected


@pytest.mark.parametrize(
    ("name", "text", "columns", "message"),
    [
        ("f.tsv", 'text\tlabel\n"No\ta\nsize 5"\tb\n', {}, "line 2: a quote opens here"),
        ("f.csv", "text,label\na,x\nb, c,y\n", {}, "line 3: has 3 columns, but the header on line 1 has 2"),
        ("f.csv", 'text,label\n"a, b",x\n"No" he said,"y, z"\n', {}, "line 3: has 3 columns"),
        ("f.csv", "text,label\na,x\nb,\n", {}, "line 3: 'label' is empty, in 1 of 2 rows"),
        ("f.csv", "review,comment,label\na,b,x\n", {}, "'review' and 'comment' could each be the text"),
        ("f.csv", "text,Label,label \na,b,x\n", {"label": "LABEL"}, "2 columns are called 'LABEL'"),
        ("f.csv", "Satz,Klasse\na,x\n", {}, "no header that names a column text"),
        ("f.csv", "Satz,Klasse\na,x\n", {"text": 1, "label": 2}, "not clear whether there is a header"),
        ("f.csv", "text,label\na,x\n", {"label": "klasse"}, "no column 'klasse', which Columns.label asks for"),
        ("f.jsonl", '{"text": "a", "label": ["x", "y"]}', {}, "looks like several labels"),
        ("f.json", '[{"text": "a", "label": 1},]', {}, "line 1: invalid JSON at column"),
        ("f.csv", "```csv\ntext,label\na,x\n```\n", {}, "Markdown code fence"),
        ("f.json", '[{"text": "a", "label": 1}, {"text": "b", "label": NaN}]', {}, "entry 2: 'label' is empty"),
        ("f.csv", "PK\x03\x04", {}, "Excel workbook"),
        ("f.csv", "text,label\n", {}, "holds no examples"),
    ],
)
def test_an_ambiguous_table_is_refused(name, text, columns, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_classified(write(tmp_path / name, text), "", Columns(**columns), labels="needed")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.conll", '-DOCSTART- -X- O\n\n# id = 1\nAnna NNP B-PER\n, , O\n" " O\n\n# # O\nParis NNP B-LOC\n" " O\n'),
        ("f.tsv", '1\tAnna\tB-PER\n2\t,\tO\n3\t"\tO\n\n1\t#\tO\n2\tParis\tB-LOC\n3\t"\tO\n'),
        ("f.csv", 'Sentence #,Word,Tag\ns1,Anna,B-PER\n,",",O\n,"""",O\ns2,#,O\n,Paris,B-LOC\n,"""",O\n'),
        ("f.csv", as_csv([["tokens", "ner_tags"], *([str(list(side)) for side in pair] for pair in SENTENCES)])),
        ("f.tsv", joined([["text", "tags"], *(map(" ".join, pair) for pair in SENTENCES)])),
        ("f.json", json.dumps([{"tokens": words, "tags": tags} for words, tags in SENTENCES])),
        ("f.conll", '# id a1\tdomain=en\nAnna _ _ B-PER\n, _ _ O\n" _ _ O\n\n# _ _ O\nParis _ _ B-LOC\n" _ _ O\n'),
        ("f.tsv", joined(map(" ".join, pair) for pair in SENTENCES)),
        ("f.csv", as_csv([["sentence_id", "text", "label"], *NUMBERED_WORDS])),
        ("f.json", json.dumps([{"sentence_id": key, "words": w, "labels": t} for key, w, t in NUMBERED_WORDS])),
        ("f.csv", listed(lambda items: json.dumps(items, separators=(",", ":")))),
        ("f.csv", as_csv(NUMBERED_WORDS)),
        ("f.csv", listed(lambda items: str(np.array(items)))),
        ("f.csv", listed(lambda items: np.array2string(np.array(items), max_line_width=12))),
        ("f.txt", joined([str(n % 4 + 1), r[0], "_", r[1], *"______"] if r else r for n, r in enumerate(WORD_ROWS))),
    ],
)
def test_every_layout_of_tags_gives_the_same_sentences(name, text, tmp_path):
    sentences = read_sentences_with_tags(write(tmp_path / name, text), "", Columns())
    assert [(sentence.words, sentence.label) for sentence in sentences] == SENTENCES


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("key,text,tags\nk,a b,O O\nl,c,O\n", {"columns": Columns(id="key")}, [("a", "b"), ("c",)]),
        ("text,tags\n#Monday = bad,O O O\nc d,O O\n", {}, [("#Monday", "=", "bad"), ("c", "d")]),
        ("word\ttag\nở\tO\nHà Nội\tB-LOC\n\nvà\tO\n", {"labels": "ignored"}, [("ở", "Hà Nội"), ("và",)]),
        (as_csv([["tokens", "tags"], [json.dumps(["😀", "b"]), "[ 3 10]"]]), {}, [("😀", "b")]),
        ("text\nAnna sees, x\nb c\n", {}, [("Anna", "sees,", "x"), ("b", "c")]),
        ("text;\na b;\nc d;\n", {}, [("a", "b"), ("c", "d")]),
        ("id,text\n7,a b\n8,c d\n", {"labels": "ignored"}, [("a", "b"), ("c", "d")]),
        ("Text,O\nb,B-PER\n", {}, [("Text", "b")]),
        ("word,tag\n[1],O\nb,O\n[],O\nc,O\n", {}, [("[1]", "b", "[]", "c")]),
    ],
)
def test_a_row_is_told_to_be_a_word_or_a_sentence(text, options, words, tmp_path):
    sentences = read_sentences_with_tags(write(tmp_path / "f.csv", text), "", **{"columns": Columns()} | options)
    assert [sentence.words for sentence in sentences] == words


def test_what_is_no_tagged_text_is_refused_or_said(tmp_path, caplog):
    for text, message in (
        ("text,label\nI loved it,good\nFar too long,bad\n", "has 3 words, but 1 tags"),
        ("token,bio\nAnna,B-PER\nsees,O\n", "no column called tags"),
        ("1\tAnna\tB-PER\t-\tname\n2\tsees\tO\t-\t-\n", "Columns.label=3 or 5"),
        ("tokens,tags\n['a' ... 'z'],['O' ... 'O']\n", "looks like a list"),
        ("B-PER\tNNP\tAnna\nO\tVBZ\tsees\n", "column 1 holds tags"),
        ("New B-LOC\n\nYork I-LOC\n\n" * 15, "is one word, yet I-LOC goes on with a span"),
    ):
        with pytest.raises(UserError, match=message):
            read_sentences_with_tags(write(tmp_path / "f.csv", text), "", Columns(), labels="needed")
    read_sentences_with_tags(write(tmp_path / "f.conll", "a O\n\n" * 30), "", Columns())
    assert "each of the 30 sentences is one word" in caplog.text


@pytest.mark.parametrize(("code", "header"), [("id", "id,source,target"), ("no", "No.,text,en"), ("id", "n,id,en")])
def test_a_column_of_row_numbers_is_not_indonesian_or_norwegian(code, header, tmp_path):
    bitext = read_translations(write(tmp_path / "f.csv", f"{header}\n1,satu,one\n"), code, Columns())
    assert (bitext.foreign, bitext.english) == ({"0": "satu"}, {"0": "one"})


def test_a_quoted_cell_keeps_its_spaces_and_may_pass_the_csv_modules_limit(tmp_path):
    limit = csv.field_size_limit()
    contexts = [" a b", ' a, "b"', ' "a" , b', "a, b\n" * limit]
    path = write(tmp_path / "f.csv", as_csv([["question", "context"], *(["So, who?", text] for text in contexts)]))
    assert [question.context for question in read_questions(path, "", Columns())] == contexts
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("text", ['text,label\n"a,x\nb",y\n"c, d",z\n', '"text"\n"a\nb"\n"c"\n'])
def test_a_cell_may_hold_lines_like_rows_if_the_file_is_plainly_quoted(text, tmp_path, caplog):
    assert len(read_classified(write(tmp_path / "f.csv", text), "", Columns())) == 2
    assert "line 2: a quote opens here and closes on a later line, yet line 3" in caplog.text


def test_quotes_in_one_column_swallow_no_rows_unasked(tmp_path):
    path = write(tmp_path / "f.csv", 'text\n"No\nfine\nsize 5"\nlast\n')
    with pytest.raises(UserError, match=r"line 2: a quote opens here.*Columns\.quoted"):
        read_classified(path, "", Columns())
    for quoted, texts in ((False, ['"No', "fine", 'size 5"', "last"]), (True, ["No\nfine\nsize 5", "last"])):
        assert [example.text for example in read_classified(path, "", Columns(quoted=quoted))] == texts


def test_json_objects_with_many_different_keys_take_little_memory(tmp_path):
    lines = (json.dumps({"text": "a", "label": n % 2, f"key{n}": 1}) for n in range(2000))
    path = write(tmp_path / "f.jsonl", "\n".join(lines))
    tracemalloc.start()
    try:
        examples = read_classified(path, "", Columns())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [example.label for example in examples] == ["0", "1"] * 1000 and peak < 12e6


def test_closing_separators_go_in_one_pass():
    class Cells(list):
        def __getitem__(self, index):
            looks.append(index)
            return Cells(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    looks, rows = [], [(1, Cells(["a", "b", "c", *[""] * 500])), (2, Cells(["d", "e", "", " ", *[""] * 499]))]
    assert without_closing_separators(rows, 2) == [(1, ["a", "b", "c"]), (2, ["d", "e", ""])]
    assert len(looks) < 20


@pytest.mark.parametrize("labels", ["needed", "ignored"])
@pytest.mark.parametrize("text", ["O\ttext\nB-ACTOR\ttom\n\nO\tme\n", "O B-ACTOR\ttext tom\nO\tme\n"])
def test_a_first_column_of_span_tags_is_the_tags(text, labels, tmp_path):
    sentences = read_sentences_with_tags(write(tmp_path / "f.bio", text), "", Columns(), labels=labels)
    assert [sentence.words for sentence in sentences] == [("text", "tom"), ("me",)]
    assert sentences[0].label == (("O", "B-ACTOR") if labels == "needed" else None)


def test_other_tags_that_seem_to_come_first_are_asked_about(tmp_path):
    path = write(tmp_path / "f.conll", "".join(f"DET\tthe\nNOUN\tword{n}\n\n" for n in range(15)))
    with pytest.raises(UserError, match=r"Columns\.label=1 or 2"):
        read_sentences_with_tags(path, "", Columns())
    for label, words in ((1, ("the", "word0")), (2, ("DET", "NOUN"))):
        assert read_sentences_with_tags(path, "", Columns(label=label))[0].words == words


def test_answers_are_placed_in_their_context_or_refused(tmp_path):
    def answers(**fields):
        path = write(tmp_path / "f.jsonl", json.dumps({"question": "?", "context": " a b a", **fields}))
        return read_questions(path, "", Columns())[0].label

    assert answers(answer="b") == (Answer("b", 3),)
    assert answers(answer="a", answer_start=5.0) == answers(answers=[{"text": "a", "answer_start": 5}])
    assert answers(answers={"text": ["a", "b"], "answer_start": [5, 3]}) == (Answer("a", 5), Answer("b", 3))
    assert answers(answer="b", answer_start=2) == (Answer("b", 3),)
    for fields, message in (({"answer": "c"}, "does not occur"), ({"answer": "b", "answer_start": "x"}, "not a count")):
        with pytest.raises(UserError, match=message):
            answers(**fields)


def test_intents_and_translations_are_read_as_conala_and_hugging_face_store_them(tmp_path):
    records = [{"intent": "a", "rewritten_intent": other, "snippet": "x\r\ny"} for other in (None, "b")]
    examples = read_intents(write(tmp_path / "f.json", json.dumps(records)), "en", Columns())
    assert [(example.text, example.label) for example in examples] == [("a", "x\ny"), ("b", "x\ny")]
    bitext = read_translations(
        write(tmp_path / "f.json", '{"translation": {"en": "one", "de": "eins"}}'), "de", Columns()
    )
    assert (bitext.foreign, bitext.english) == ({"0": "eins"}, {"0": "one"})


@pytest.mark.parametrize(
    ("scorer", "text", "expected"),
    [
        (Accuracy(), '"a"\r\n"b"\r\n', ["a", "b"]),
        (Accuracy(), "Prediction;\na;\nb;\n;\n", ["a", "b"]),
        (SpanF1(), "Anna,B-PER\nsees,O\n,\nParis,B-LOC\n", [["B-PER", "O"], ["B-LOC"]]),
        (SpanF1(), '"B-PER"\n"O"\n', [["B-PER", "O"]]),
        (MinedPairs(), '"de-1";"en-2"\nde-3;en-4\n', ["de-1\ten-2", "de-3\ten-4"]),
    ],
)
def test_predictions_from_a_spreadsheet_are_read(scorer, text, expected, tmp_path):
    assert scorer.read(write(tmp_path / "f", text)) == expected


@pytest.mark.parametrize(
    ("scorer", "predictions", "gold", "message"),
    [
        (Accuracy(), ["1.0", "0.0"], ["1", "0"], "spelt unlike the labels"),
        (Accuracy(), ["0,neutral", "1,neutral"], ["neutral", "entailment"], "spelt unlike the labels"),
        (Accuracy(), ["a", "", "b"], ["a", "b"], "Line 2 is blank"),
        (Accuracy(), ["Results", "a"], ["a"], "a header"),
        (MinedPairs(), ["en-2\tde-1"], ["de-1\ten-2"], "columns are swapped"),
    ],
)
def test_predictions_that_would_score_0_by_their_form_are_refused(scorer, predictions, gold, message, tmp_path):
    with pytest.raises(UserError, match=message):
        scorer.check(predictions, gold, tmp_path)


@pytest.mark.parametrize("line", ["Ein Satz\tde-1\n", "一个句子。\tzh-1\n"])
def test_sentences_before_their_ids_are_refused(line, tmp_path):
    with pytest.raises(UserError, match="most ids look like text"):
        read_sentences_by_id(write(tmp_path / "f", line))


def test_a_benchmarks_file_is_found_gzipped(tmp_path):
    (tmp_path / "de").mkdir()
    (tmp_path / "de/test.gz").write_bytes(gzip.compress("de:Anna\tB-PER\r\n".encode("utf-16")))
    assert read("panx", tmp_path, "test", "de")[0].words == ("Anna",)


def test_each_limit_holds_at_its_edge(tmp_path, monkeypatch):
    path = tmp_path / "f"
    assert read_json(write(path, "[" * 100 + "]" * 100 + " ")) and read_lines(write(path, "a" * 10_000_000))
    for content, reader, message in (
        (b"[" * 101 + b"]" * 101, read_json, "the limit is 100 levels"),
        (b"1\n" + b"[" * 200_000, read_records, "line 2: the JSON is nested too deeply"),
        (b"9" * 5000, read_json, "thousands of digits"),
        (b"\n" + b"a" * 10_000_001, read_lines, "line 2: is longer than the limit"),
        (gzip.compress(b"a" * (1 << 20)) * 5000, read_lines, "the limit for a gzip file of its size"),
    ):
        monkeypatch.setattr(text_layer, "MAX_FILE_BYTES", 20 << 20)
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            reader(path)
    with path.open("wb") as file:
        file.truncate(21 << 20)
    with pytest.raises(UserError, match="larger than the limit"):
        read_lines(path)


def test_one_odd_tag_does_not_turn_the_columns_round(tmp_path):
    (sentence,) = read_sentences_with_tags(write(tmp_path / "f.bio", "o\tshow\nB-X\ttom\nO\tme\n"), "", Columns())
    assert (sentence.words, sentence.label) == (("show", "tom", "me"), ("o", "B-X", "O"))
