import gzip
import json
import random

import pytest

from tests.helpers import write
from xflax.errors import UserError
from xflax.formats.code_lines import from_line, read_snippets, to_line
from xflax.formats.code_pairs import CodePair, read_pairs

RECORDS = [{"intent": "año", "rewritten_intent": " ", "snippet": "a\r\n b", "prob": 1}, {"intent": "", "snippet": "c"}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS, indent=1).encode("utf-16"),
        gzip.compress(json.dumps(RECORDS).encode()),
        "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS).encode("utf-8-sig"),
    ],
)
def test_the_content_decides_the_form(tmp_path, content):
    (path := tmp_path / "pairs.json").write_bytes(content)
    assert read_pairs(path) == [CodePair("año", "a\r\n b", 1), CodePair("", "c")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no records"),
        ("[]", "holds no records"),
        ('["x = 1"]', "entry 1: expected a JSON object"),
        ('{"intent": "a", "snippet": "b"}\n{"intent": "a", "code": "b"}', "line 2: has no 'snippet'"),
        ('{"intent": "a", "snippet": null}', "snippet must be a string"),
        ('{"intent": "a", "rewritten_intent": 3, "snippet": "b"}', "rewritten_intent must be a string"),
        ('{"intent": "a", "snippet": "b", "prob": "0.5"}', "prob must be a number"),
        ('{"intent": "a", "snippet": "b", "prob": NaN}', "prob must be a number"),
    ],
)
def test_faults_are_placed(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_pairs(write(tmp_path / "pairs.jsonl", text))


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(UserError, match="format 2"):
        read_snippets(write(tmp_path / "test-es.jsonl", '{"format": 2, "snippet": "a"}\n'))


@pytest.mark.parametrize(
    "code",
    [
        "if a:\n    print('x\\ny', \"it's\\n\")\nb",
        "a = 1  # don't\nb = 'c'",
        "s = '''one\ntwo'''\nt = '\\\\'\nu = ''",
        "x = 1 + \\\n    2",
    ],
)
def test_ordinary_code_comes_back_from_a_line(code):
    assert from_line(to_line(code)) == code


def test_any_output_is_one_line_that_reads_back_as_itself():
    rng = random.Random(0)
    for _ in range(500):
        line = to_line("".join(rng.choices("\n\r\\n'\"# a\0\ud800", k=rng.randint(0, 12))))
        assert len(line.encode().splitlines()) <= 1 and to_line(from_line(line)) == line
