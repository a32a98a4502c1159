import pytest

from tests.data_helpers import write_rows, write_squad
from xflax.errors import UserError
from xflax.tasks.registry import TASKS, open_folder


def read_with_notes(task, root, split):
    folder = open_folder(TASKS[task], root)
    return TASKS[task].read(folder, split, "de"), folder.notes


@pytest.fixture
def xnli(tmp_path):
    rows = [("eins", '"""x"""', "neutral"), ("zwei", "y", "entailment"), ("drei", "z", "contradiction")]
    write_rows(tmp_path / "xnli/test-de.tsv", *rows)
    return tmp_path / "xnli"


def test_five_columns_train_on_the_translation_and_count_malformed_rows(xnli):
    good = [("one", "x", '"eins', "ix", "contradictory"), ("two", "y", "zwei", "üp", "neutral")]
    write_rows(xnli / "en-de-translated.tsv", good[0], ("one", "x", "neutral"), *good, ("a", "b", "c", "d", "e"))
    examples, notes = read_with_notes("xnli", xnli.parent, "translate-train")
    assert [(e.language, e.text, e.label) for e in examples[1:]] == [
        ("de", '"eins', "contradiction"),
        ("de", "zwei", "neutral"),
    ]
    assert notes == {"en-de-translated.tsv: left out 2 malformed rows of 5, first line 2": False}


def test_another_tasks_translations_are_refused(xnli):
    write_rows(xnli / "en-de-translated.tsv", ("a", "b", "c", "d", 1))
    with pytest.raises(UserError, match="line 1: expected two originals"):
        read_with_notes("xnli", xnli, "translate-train")


def test_reordered_test_translations_return_to_the_test_sets_order(xnli):
    rows = [("drei", "z", "three", "z"), ("eins ", '"x"', "one", "x"), ("zwei", "y", "two", "y")]
    write_rows(xnli / "test-de-en-translated.tsv", *((*row, "neutral") for row in rows))
    examples, notes = read_with_notes("xnli", xnli, "translate-test")
    assert [(e.id, e.language, e.text, e.label) for e in examples] == [
        ("0", "en", "one", "neutral"),
        ("1", "en", "two", "entailment"),
        ("2", "en", "three", "contradiction"),
    ]
    assert not notes


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("test-de-en-translated.tsv", [("drei", "z", "three", "z", "neutral")]),
        ("translate-test/test-de.tsv", [('""', '""'), ("two", ""), ("three", "z")]),
    ],
)
def test_lost_test_rows_make_the_score_partial(xnli, name, rows):
    write_rows(xnli / name, *rows)
    examples, notes = read_with_notes("xnli", xnli, "translate-test")
    assert [(example.id, example.label) for example in examples] == [("2", "contradiction")]
    assert notes == {"de: 2 of 3 test examples have no translation": True}


def test_translations_with_no_original_make_the_score_partial(tmp_path):
    write_rows(tmp_path / "test-de-en-translated.tsv", ("drei", "z", "three", "z", "neutral"))
    assert list(read_with_notes("xnli", tmp_path, "translate-test")[1].values()) == [True]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("one", "x")], "has 1 rows, but the test set has 3"),
        ([("a", "b", "neutral")] * 3, "row 2 has another label"),
        ([("a", "b", "c", "d", "neutral")], "translates none of the de test examples"),
    ],
)
def test_test_translations_that_cannot_be_aligned_are_refused(xnli, rows, message):
    write_rows(xnli / "translate-test/test-de.tsv", *rows)
    with pytest.raises(UserError, match=message):
        read_with_notes("xnli", xnli, "translate-test")


@pytest.mark.parametrize("task", ["xquad", "mlqa"])
def test_translated_squad_is_regrouped_and_loses_only_misplaced_answers(tmp_path, task):
    questions = [("a", "x y", "x", 0), ("a", "x y", "y", 2), ("b", "x y", "y", 0), ("c", "x y", "", 0)]
    write_squad(tmp_path / "squad/translate-train/squad.translate.train.en-de.json", *questions)
    examples, notes = read_with_notes(task, tmp_path, "translate-train")
    assert [(e.id, [answer.text for answer in e.label]) for e in examples] == [("a", ["x", "y"])]
    assert "left out 2 of 3 questions" in next(iter(notes))


def test_a_users_own_misplaced_answer_is_an_error(tmp_path):
    write_squad(tmp_path / "translate-train/train-de.json", ("b", "x y", "y", 0))
    with pytest.raises(UserError, match="question b"):
        read_with_notes("xquad", tmp_path, "translate-train")


def test_translated_questions_are_never_a_full_score(tmp_path):
    write_squad(tmp_path / "xquad.de.json", *((key, "Hund", "Hund", 0) for key in "abc"))
    write_squad(tmp_path / "xquad.translate.test.de-en.json", *((key, "dog", "dog", 9) for key in "cza"))
    examples, notes = read_with_notes("xquad", tmp_path, "translate-test")
    assert [(e.id, e.language, e.label[0].text) for e in examples] == [("a", "en", "dog"), ("c", "en", "dog")]
    partial = " ".join(text for text, is_partial in notes.items() if is_partial)
    assert "not aligned back" in partial and "de: 1 of 3 test examples have no translation" in partial


def test_real_three_column_translations(shared):
    examples, notes = read_with_notes("xnli", shared / "data/xtreme/prepared", "translate-train")
    assert (len(examples), examples[0].language, notes) == (600, "de", {})
