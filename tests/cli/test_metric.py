import json

import pytest

from tests.helpers import write
from xflax import metrics
from xflax.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """run(command, {file name: text}) gives the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(command, files=None):
        for name, text in (files or {}).items():
            write(tmp_path / name, text)
        return main(["metric", *command.split()]), *capsys.readouterr()

    return run


def test_lists_and_shows_every_metric(run):
    listing = run("list")[1]
    for name in metrics.names():
        assert f"\n  {name} " in listing
        assert run(f"show {name}")[1].startswith(f"{name}: ")
    assert "average ('binary'): one of" in run("show f1")[1]


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("accuracy", {"p.txt": "1\r\n0\r\n\r\n", "r.json": "[1, 1]"}, {"accuracy": 0.5}),
        ("f1 --option average=None", {"p": "cat\ndog\n", "r.jsonl": '"cat"\n"cat"\n'}, {"f1": [2 / 3, 0]}),
        ("recall --config multilabel --option average=micro", {"p": "1 0\n", "r": "1 1\n"}, {"recall": 0.5}),
        ("accuracy", {"p.csv": "Run 3\nid;Prediction\n1;a\n2;b\n", "r": '"a"\n"a"\n'}, {"accuracy": 0.5}),
        (
            "exact_match",
            {"p.jsonl": '\n{"snippet": "a\\nb"}\n', "r.tsv": 'id\treference\n1\t"a\nb"\n'},
            {"exact_match": 1},
        ),
        ("mse --option squared=False", {"p": "0.5\n", "r": "2.5"}, {"mse": 2}),
        ("pearsonr", {"p": "1\n1\n", "r": "1\n2\n"}, {"pearsonr": None}),
        ("wer", {"p": "a\u2028b\n\n", "r": "a\u2028b\nc\n"}, {"wer": 1 / 3}),
        ("exact_match", {"p": "007\n", "r": "7\n"}, {"exact_match": 0}),
        ("rouge", {"p": "你好\n", "r1": "再见\n", "r2": "你好\n"}, {"rouge2": 1}),
        ("seqeval", {"p": "B-X O\nB-X\n", "r.jsonl": '["B-X", "O"]\n["O"]\n'}, {"overall_precision": 0.5}),
        ("seqeval", {"p": "B-X\nO\n\nB-X\n", "r": "B-X\nI-X\n\nB-X\n\n"}, {"overall_recall": 0.5}),
        ("gleu --sources p", {"p": "a b c d\n", "r": "a b c d\n"}, {"gleu": 1}),
        (
            "squad",
            {
                "p.jsonl": '{"id": "1", "prediction_text": "a cat"}',
                "r.json": '[{"id": "1", "answers": {"text": ["cat"]}}]',
            },
            {"f1": 100},
        ),
    ],
)
def test_computes_from_files(run, command, files, expected):
    predictions, *references = files
    status, out, _ = run(f"{command} --predictions {predictions} --references {' '.join(references)}", files)
    assert status == 0
    assert {key: json.loads(out)[key] for key in expected} == expected


def test_an_option_from_a_file(run):
    files = {"x": "1 11\n", "cloud.json": "[[0, 10], [2, 10], [0, 12], [2, 12]]"}
    out = run("mahalanobis --predictions x --option reference_distribution=@cloud.json", files)[1]
    assert json.loads(out) == {"mahalanobis": [0]}


def test_warnings_go_to_stderr(run):
    status, out, err = run("bleu --predictions p --references p", {"p": "good night\n"})
    assert (status, json.loads(out)["bleu"]) == (0, 0)
    assert err.startswith("warning: BLEU is 0 because")


def test_the_result_states_its_tokenizer_and_recoded_accents(run):
    out = run("wer --predictions p --references r", {"p": "か\u3099っこう\n", "r": "がっこう\n"})[1]
    assert json.loads(out) == {"wer": 0, "tokenizer": "unspaced", "accents_recoded": 1}


@pytest.mark.parametrize(
    ("command", "table", "expected", "read"),
    [
        (
            "accuracy",
            "text,label,predicted_label a,pos,neg b,neg,pos c,pos,pos d,neg,pos",
            0.25,
            "predicted_label label",
        ),
        ("accuracy", "y_true,y_pred 1,0 0,1 1,1 0,1", 0.25, "y_pred y_true"),
        ("accuracy", "text,true_label,prediction a,pos,pos b,neg,neg", 1, "prediction true_label"),
        ("accuracy", "premise,hypothesis,label,pred a,b,0,0 c,d,1,0", 0.5, "pred label"),
        ("exact_match", "text,translation,reference Hund,dog,dog", 1, "translation reference"),
        ("mae", ",score,prediction 0,1,2 1,3,3", 0.5, "prediction score"),
        ("accuracy --column predictions=b --column references=a", "a,b 1,0 1,1", 0.5, "b a"),
        ("google_bleu --column references=a --column references=b", "a,b,mt x,y,y", 1, "mt b"),
    ],
)
def test_one_table_holds_both_inputs(run, command, table, expected, read):
    _, out, err = run(f"{command} --predictions t.csv --references t.csv", {"t.csv": table.replace(" ", "\n")})
    assert list(json.loads(out).values()) == [expected]
    for name, title in zip(("predictions", "references"), read.split(), strict=True):
        assert f"{name}: the column '{title}' of t.csv" in err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("text,label a,pos b,neg", "'label' cannot be both the predictions and the references"),
        ("text,label,mine a,pos,neg", "cannot tell which column holds the predictions"),
        ("label,pred,output 1,0,1", "--column predictions=NAME"),
        ("label,target,pred 1,0,1", "--column references=NAME"),
        ("mine,theirs 1,0 1,1", "no header that names the predictions"),
        ("label,pred pos,pos neg,Neg.", "line 3: no reference is 'Neg.', but some are 'neg'"),
        ("label,pred 1,0 0,", "t.csv, line 3: is blank"),
    ],
)
def test_doubtful_tables_are_refused(run, table, message):
    status, _, err = run("accuracy --predictions t.csv --references t.csv", {"t.csv": table.replace(" ", "\n")})
    assert status == 2 and message in err


def test_a_row_of_totals_is_no_example(run):
    err = run("mae --predictions t.csv --references t.csv", {"t.csv": "id,gold,pred\n1,1,2\n2,1,2\nTotal,2,4\n"})[2]
    assert "t.csv, line 4: 'Total' seems to sum up" in err


def test_rows_are_matched_by_id(run):
    def accuracy(rows, more=""):
        files = {"p.csv": "\n".join(["id,prediction", *rows.split()]), "g.txt": "id\tlabel\n1\t1\n2\t0\n"}
        _, out, err = run(f"accuracy --predictions p.csv --references g.txt {more}", files)
        return json.loads(out)["accuracy"] if out else err

    assert (accuracy("2.0,0 1.0,1"), accuracy("2,0 1,1", "--column id=")) == (1, 0)
    assert "g.txt: lacks 1 id(s) of p.csv, such as '3'" in accuracy("3,0 1,1")
    assert "the id '1' has several rows" in accuracy("1,0 1,1")
    assert "p.csv, line 2" in accuracy("2,0.5 1,1")


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("accuracy --predictions p --references r", "1\n0.9\n", "but got 0.9 (float). (predictions: p, line 2)"),
        ("accuracy --predictions p --references r", "\n1\n", "p, line 1: is blank"),
        ("accuracy --predictions p --references r", "1\n", "predictions has 1, references has 2"),
        ("accuracy --predictions p --references r r", "1\n0\n", "one reference per example"),
        ("bleu --predictions r --references r p", "1\n", "p has 1 examples, but r has 2"),
        ("accuracy --predictions p.jsonl --references r", "1\n{\n", "p.jsonl, line 2: invalid JSON"),
        ("accuracy --predictions p.json --references r", "{}", "expected a JSON list"),
        ("accuracy --predictions absent --references r", "", "absent: cannot be read"),
        ("accuracy --predictions p", "", "needs --references"),
        ("accuracy --predictions r --references r --sources r", "", "takes no --sources"),
        ("accuracy --predictions r --references r --option normalize", "", "expected KEY=VALUE"),
        ("squad --predictions p --references r", "x\n", "needs a .json or .jsonl file"),
        ("glue cola", "", "after --config"),
        ("show", "", "show NAME"),
        ("show blue", "", "Did you mean"),
    ],
)
def test_mistakes_exit_2(run, command, text, message):
    status, out, err = run(command, {"p": text, "p.json": text, "p.jsonl": text, "r": "1\n0\n"})
    assert (status, out) == (2, "")
    assert message in err
