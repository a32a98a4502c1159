"""Scores of users' own tags, answers and translations."""

import json

import pytest

import xflax
from tests.helpers import write
from xflax.config import Data
from xflax.errors import UserError
from xflax.formats.examples import Bitext
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import label_texts, score_folder, write_labels


@pytest.fixture
def score_tags(tmp_path):
    def score(predicted, gold, **options):
        for side, tags in (("predictions", predicted), ("labels", gold)):
            write(tmp_path / side / "custom_tag/test-en.tsv", tags.replace(" ", "\n"))
        if options:
            write(tmp_path / "labels/custom_tag/tags.json", json.dumps(options))
        scores = score_folder(tmp_path / "predictions", tmp_path / "labels")["custom_tag"]
        assert "scoring" not in scores
        return scores["f1"]["en"]

    return score


@pytest.mark.parametrize(
    ("predicted", "gold"),
    [
        ("O B-ORG M-ORG E-ORG S-LOC", "B-ORG M-ORG M-ORG E-ORG S-LOC"),
        ("O B-ORG M-ORG E-ORG W-LOC", "B-ORG M-ORG M-ORG E-ORG W-LOC"),
        ("O B-ORG I-ORG L-ORG U-LOC", "B-ORG I-ORG I-ORG L-ORG U-LOC"),
        ("O ORG-B ORG-I ORG-I LOC-B", "ORG-B ORG-I ORG-I ORG-I LOC-B"),
        ("- ORG_B ORG_I ORG_I LOC_B -", "ORG_B ORG_I ORG_I ORG_I LOC_B -"),
        ("O B M E S", "B M M E S"),
        ("M-SG F-SG", "M-SG M-SG"),
        ("I N", "I V"),
        ("O\ta B-ORG\tb B-LOC\tc", "B-ORG\ta I-ORG\tb B-LOC\tc"),
    ],
)
def test_one_of_two_spans_is_right_in_every_scheme(score_tags, predicted, gold):
    assert score_tags(predicted, gold) == 50


def test_numbers_have_no_span_f1_until_they_have_names(score_tags):
    with pytest.raises(UserError, match=r"the tags are numbers.*tag_names.*tags\.json"):
        score_tags("0 0 0 0 0", "1 2 0 3 0")
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    assert score_tags("0 0 0 0 0", "1 2 0 3 0", tag_names=names) == 0
    assert score_tags("1 0 0 3 0", "1 2 0 3 0", tag_names=names) == 50
    assert score_tags("0 0 0 0 0", "1 2 0 3 0", bare_tags="words") == 40


def test_bare_types_are_scored_as_words_or_as_spans_only_when_told(score_tags):
    sides = "PER O O LOC", "PER PER O LOC"
    with pytest.raises(UserError, match="bare_tags"):
        score_tags(*sides)
    assert (score_tags(*sides, bare_tags="spans"), score_tags(*sides, bare_tags="words")) == (50, 80)
    with pytest.raises(UserError, match=r"tags\.json: Data.bare_tags must be"):
        score_tags(*sides, bare_tags="word")


def test_the_labels_that_are_written_say_how_they_were_scored(tmp_path):
    write(tmp_path / "data/test.conll", "a PER\nb PER\nc O\nd LOC\n")
    data = Data(folder=str(tmp_path / "data"), bare_tags="words")
    scores = xflax.evaluate("custom_tag", lambda _: [["PER", "O", "O", "LOC"]], data=data, out=tmp_path / "out")
    again = score_folder(tmp_path / "out/predictions", tmp_path / "out/labels")["custom_tag"]
    assert scores["f1"] == again["f1"] == {"en": 80}


def test_evaluate_overwrites_no_labels(tmp_path):
    write(tmp_path / "test.csv", "text,label\na,x\nb,y\n")
    gold = write(tmp_path / "labels/custom_classify/test-en.tsv", "mine\n")
    with pytest.raises(UserError, match="already holds"):
        xflax.evaluate("custom_classify", lambda _: ["x", "y"], data=tmp_path, out=tmp_path)
    assert gold.read_text() == "mine\n"


@pytest.mark.parametrize(
    ("predicted", "gold", "exact", "f1"),
    [
        ("北京", "北京大学", 0, 200 / 3),
        ("“北京”。", "北京", 100, 100),
        ("2020。", "2020年", 0, 200 / 3),
        ("维生素A", "维生素B", 0, 75),
        ("タワー", "東京タワー", 0, 75),
        ("แมว", "แมวดง", 0, 75),
        ("the red cat.", "red dog", 0, 50),
        ("cafe\u0301", "caf\u00e9", 100, 100),
    ],
)
def test_answers_in_unspaced_scripts_are_scored_by_character(predicted, gold, exact, f1):
    scores = TASKS["custom_span"].scorer.score({"q": predicted}, {"q": [gold]}, "any")
    assert scores == pytest.approx({"exact_match": exact, "f1": f1})


def test_any_copy_of_a_right_translation_is_right(tmp_path):
    rows = [("Hund", "dog"), ("Katze", "cat"), ("Zug", "train"), ("Katze", "kitty"), ("Bahn", "train")]
    foreign, english = ({str(row): text for row, text in enumerate(side)} for side in zip(*rows, strict=True))
    bitext, task = Bitext("de", foreign, english, tuple(zip(foreign, english, strict=True))), TASKS["custom_retrieve"]
    write_labels(label_texts(tmp_path / "labels", task, {"de": bitext}, []))

    def accuracy(predicted):
        write(tmp_path / "predictions/custom_retrieve/test-de.tsv", "\n".join(predicted))
        return score_folder(tmp_path / "predictions", tmp_path / "labels")[task.name]["accuracy"]["de"]

    assert (accuracy("01212"), accuracy("03434"), accuracy("11210")) == (100, 100, 60)
    assert [error["id"] for _, error in task.family.errors(task.scorer, bitext, list("11210"), "de")] == ["0", "4"]
    with pytest.raises(UserError, match="line 2: expected the number of a row"):
        accuracy("0x212")
    official = TASKS["tatoeba"].scorer
    assert official.score(list("01212"), official.gold(bitext), "de") == {"accuracy": 60}
