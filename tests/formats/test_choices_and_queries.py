"""Users' own questions with choices, queries with documents, and texts with texts."""

import pytest

from tests.helpers import write
from xflax.config import Columns
from xflax.errors import UserError
from xflax.formats.own.choices import ChoiceQuestion, read_choices
from xflax.formats.own.queries import read_queries
from xflax.formats.own.texts import read_rewritten

EXPECTED = [ChoiceQuestion("0", "de", "A cat", ("x", "y", "z"), 2), ChoiceQuestion("1", "de", "A dog", ("u", "v"), 0)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "text,choice1,choice2,choice3,label\nA cat,x,y,z,2\nA dog,u,v,,0\n"),
        ("a.csv", "Quiz\n\nQuestion;Choice 3;Choice 1;Choice 2;Answer\nA cat;z;x;y;C\n;;;;\nA dog;;u;v;a\n"),
        ("a.tsv", "premise\tending0\tending1\tending2\tlabel\nA cat\tx\ty\tz\t2.0\nA dog\tu\tv\t\t0.0\n"),
        (
            "a.jsonl",
            '{"text":"A cat","choices":["x","y","z"],"label":2}\n{"text":"A dog","choices":["u","v"],"label":0}',
        ),
    ],
)
def test_choices_as_people_save_them(tmp_path, name, text):
    assert read_choices(write(tmp_path / name, text), "de", Columns()) == EXPECTED


def test_a_listed_choice_keeps_its_place_though_it_repeats_another(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"context": "a", "question": "b?", "choices": ["z", "z", 1], "label": 2}')
    assert read_choices(path, "en", Columns()) == [ChoiceQuestion("0", "en", "a", ("z", "z", "1"), 2, "b?")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("text,choice1,choice2,label\na,x,y,1\nb,x,y,2\n", "line 3: .*count from 0 to 1. Does the file count from 1"),
        ("text,choice1,choice2,label\na,x,y,-1\n", "line 2: 'label' is '-1'"),
        ("text,choice1,choice2,label\na,x,y,0\nb,x,y,\n", "line 3: 'label' is empty"),
        ("text,choice1,choice3,label\na,x,y,0\n", "with no gap"),
        ("text,choice1,choice2,choice3,label\na,x,,z,0\n", "a choice before the last is empty"),
        ("text,choice1,choice2,label\na,x,,0\n", "has 1 choices"),
        ("text,label\na,0\n", "has no columns choice1"),
        ('{"text": "a", "choices": ["x", "", "z"], "label": 1}', "a choice before the last is empty"),
    ],
)
def test_faulty_choices_are_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_choices(write(tmp_path / "a.csv", text), "en", Columns())


def test_rows_of_one_query_give_it_several_documents(tmp_path):
    path = write(tmp_path / "a.csv", "Question,Passage\nwho,Anna\nwhere,Paris\nwho,Paris\nwho,Anna\n")
    who, where = read_queries(path, "en", Columns())
    assert [one.text for one in who.label] == ["Anna", "Paris"]
    assert where.label == who.label[1:]
    with pytest.raises(UserError, match="line 3: the id '1' is that of another query too"):
        read_queries(write(path, "id,query,document\n1,who,Anna\n1,where,Paris\n"), "en", Columns())
    with pytest.raises(UserError, match="line 2: 'document' is empty"):
        read_queries(write(path, "query,document\nwho,\nwhere,Paris\n"), "en", Columns())


def test_texts_to_write_keep_their_line_breaks(tmp_path):
    (example,) = read_rewritten(write(tmp_path / "a.csv", 'Article,Summary\nlong,"a\r\nb"\n'), "en", Columns())
    assert (example.text, example.label) == ("long", "a\nb")
