"""Scores by label, against seqeval's and scikit-learn's, and the confusion matrix."""

import random
import re
from collections import Counter

import pytest
from seqeval.metrics import classification_report
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from xflax.formats.examples import TaggedSentence
from xflax.reporting.confusion import label_scores, labels_html
from xflax.tasks.families import FAMILIES

TAGS = ["O", "O", "B-PER", "I-PER", "B-LOC", "I-LOC", "I-ORG"]


@pytest.mark.parametrize("seed", range(10))
def test_entity_types_score_as_in_seqeval(seed):
    rng = random.Random(seed)
    gold = [rng.choices(TAGS, k=rng.randint(1, 9)) for _ in range(40)]
    predicted = [[tag if rng.random() < 0.7 else rng.choice(TAGS) for tag in tags] for tags in gold]
    theirs = classification_report(gold, predicted, output_dict=True, zero_division=0)
    ours = label_scores(FAMILIES["tag"].label_pairs(gold, predicted))
    assert ours.keys() == {"PER", "LOC", "ORG"}
    for kind, own in ours.items():
        found = own["precision"] / 100, own["recall"] / 100, own["f1"] / 100, own["gold"]
        assert found == pytest.approx(tuple(theirs[kind].values()))


def test_sets_of_labels_score_as_in_scikit_learn():
    rng, labels = random.Random(0), list("abcd")
    gold, predicted = ([rng.sample(labels, rng.randint(0, 3)) for _ in range(50)] for _ in range(2))
    binarised = map(MultiLabelBinarizer(classes=labels).fit_transform, (gold, predicted))
    ours = label_scores(FAMILIES["multilabel"].label_pairs(gold, predicted))
    assert [ours[label]["f1"] / 100 for label in labels] == pytest.approx(
        precision_recall_fscore_support(*binarised)[2]
    )


def test_parts_of_speech_count_word_by_word():
    pairs = FAMILIES["tag"].label_pairs([["NOUN", "NOUN", "VERB"]], [["NOUN", "NOUN", "NOUN"]])
    assert pairs == {("NOUN", "NOUN"): 2, ("VERB", "NOUN"): 1}


def test_an_entity_in_an_unspaced_script_gains_no_spaces():
    sentence = TaggedSentence("", "zh", ("在", "北", "京", "New", "York"))
    found = FAMILIES["tag"].entities(sentence, ["O", "B-LOC", "I-LOC", "B-LOC", "I-LOC"], TAGS)
    assert [(one["text"], one["start"], one["end"]) for one in found] == [("北京", 1, 3), ("New York", 3, 5)]


@pytest.mark.parametrize("labels", [3, 60])
def test_the_matrix_counts_every_item_and_keeps_labels_as_text(labels):
    rng, names = random.Random(0), [f"<b>{number}" for number in range(labels)]
    pairs = Counter((rng.choice([*names, None]), rng.choice(names)) for _ in range(500))
    details = {"family": "tag", "label_pairs": {"sw": [[*pair, count] for pair, count in pairs.items()]}}
    page = labels_html("task", details, "en")
    matrix = page[page.index('class="heat matrix"') :]
    assert sum(map(int, re.findall(r'<td style="[^"]*">(\d+)', matrix))) == 500
    assert matrix.count("<th scope") == min(labels, 21) + 1
    assert "<b>0" not in page
