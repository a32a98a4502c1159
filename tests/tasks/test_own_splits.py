"""Which of a user's files a run reads, the labels that it takes from them, and few-shot examples."""

import random

import pytest
from seqeval.metrics import f1_score

from tests.helpers import write
from xflax.errors import UserError
from xflax.gin_files import load_experiments
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits


def splits(config, folder, *settings):
    (experiment,) = load_experiments([f"configs/{config}.gin"], [f"Data.folder={str(folder)!r}", *settings])
    return read_splits(TASKS[experiment.task], experiment)


@pytest.fixture
def own(tmp_path):
    """Each file is given by its labels; a row's text is the file's name and the row's number."""

    def read(files, *settings):
        for name, labels in files.items():
            rows = "".join(f"{name} {number},{label}\n" for number, label in enumerate(labels))
            write(tmp_path / name, labels if isinstance(labels, str) and "\n" in labels else f"text,label\n{rows}")
        return splits("custom/classify", tmp_path, *settings)

    return read


def test_languages_come_from_the_files_names(own):
    found = own({"Train_DE.CSV": "ab", "valid.csv": "a", "test.csv": "b", "test-pt-BR.tsv": "a", "test-fr.xlsx": "a"})
    assert (list(found.train), list(found.dev), list(found.test)) == (["de"], ["de"], ["de", "pt-BR"])
    assert found.facts == {"source_language": "de", "pairs": False, "labels": ["a", "b"]}
    assert len(found.hashes) == 4 and "test-fr.xlsx is not read" in found.partial_reasons[0]
    assert not own({"test-fr.csv": "a", "test_notes.md": "a"}).partial_reasons


def test_each_transfer_setting_reads_its_own_files(own):
    files = dict.fromkeys(["train.csv", "train-de.csv", "test-de.csv", "translate-train/train-de.csv"], "ab")
    files["translate-test/test-de.csv"] = "ab"

    def sources(setting):
        found = own(files, f"Transfer.setting={setting!r}")
        return [part[0].text[:-2] for part in (*found.train.values(), *found.test.values())]

    assert sources("zero-shot") == ["train.csv", "test-de.csv"]
    assert sources("in-language") == ["train.csv", "train-de.csv", "test-de.csv"]
    assert sources("translate-train") == ["train.csv", "translate-train/train-de.csv", "test-de.csv"]
    assert sources("translate-test") == ["train.csv", "translate-test/test-de.csv"]


def test_labels_are_spelt_as_most_training_rows_spell_them_whatever_the_limit(own):
    found = own(
        {"train.csv": ["Pos.", "pos", "pos", "neg"], "test-de.csv": ["ＰＯＳ", "other"]},
        "Run.limit=2",
        "Data.merge_labels=True",
    )
    assert found.labels == ("neg", "pos")
    assert [example.label for example in (*found.train["en"], *found.test["de"])] == ["pos", "pos", "pos", "other"]
    assert "1 labels, such as 'other', are never predicted" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"train.csv": "ab"}, [], "holds no test data"),
        ({"train.csv": "ab", "dev.csv": "ab"}, [], "Data.split='dev'"),
        ({"test.csv": "ab"}, [], "holds no train data"),
        ({"train.csv": "ab", "test.csv": "a"}, ["Run.languages=['de']"], "no test data for de"),
        ({"train.csv": "ab", "train.tsv": "ab", "test.csv": "a"}, [], "could each be the train file"),
        ({"train-de.csv": "ab", "train-fr.csv": "ab", "test-de.csv": "a"}, [], "training data in de fr"),
        ({"train.csv": "aa", "test.csv": "a"}, [], "only the label 'a'"),
        ({"train.csv": range(50), "test.csv": "1"}, [], "not classes"),
        ({"train.csv": "ab", "test.csv": ["-1", "-1"]}, [], "are none of the model's"),
        ({"train.csv": "ab", "test.csv": "premise,hypothesis\na,b\n"}, [], "test en has pairs of texts"),
        ({"train.csv": "ab", "test-de.csv": "ab"}, ["Transfer.shots=1"], "never takes them from the test set"),
    ],
)
def test_a_folder_that_cannot_give_a_true_score_is_refused(own, files, settings, message):
    with pytest.raises(UserError, match=message):
        own(files, *settings)


@pytest.mark.parametrize(
    ("train", "test"), [("MmM", "M"), ("Mk", "Mm"), ("Mk", "mk"), (["positive", "Positive", "positive", "no"], ["no"])]
)
def test_labels_that_may_be_one_or_two_are_asked_about(own, train, test):
    files = {"train.csv": train, "test.csv": test}
    with pytest.raises(UserError, match=r"differ only in case.*Data\.merge_labels=True"):
        own(files)
    found = own(files, "Data.merge_labels=False")
    assert found.labels == tuple(sorted(set(train))) and [one.label for one in found.test["en"]] == list(test)


def test_a_file_may_spell_every_label_in_its_own_style(own):
    found = own({"train.csv": ["POS", "NEG"], "test.csv": ["neg", "pos"]})
    assert [example.label for example in found.test["en"]] == ["NEG", "POS"]


@pytest.fixture
def tagged(tmp_path):
    def read(tags, *settings):
        for name in ("train", "test"):
            write(tmp_path / f"{name}.tsv", f"text\ttags\n{name} b c\t{tags}\n")
        found = splits("custom/tag", tmp_path, *settings)
        assert set(found.labels) == set(found.train["en"][0].label) == set(found.test["en"][0].label)
        return " ".join(found.test["en"][0].label)

    return read


@pytest.mark.parametrize("tags", ["PER_B PER_I -", "PER-B PER-I O", "B I O", "B E S", "DET ADJ NOUN", "S-A U-B O"])
def test_clear_tags_stay_as_they_are(tagged, tags):
    assert tagged(tags) == tags


@pytest.mark.parametrize(
    ("tags", "setting"),
    [("1 2 0", "tag_names"), ("PER PER O", "bare_tags"), ("B-PER I-PER 0", "bare_tags"), ("A-B A-I x", "bare_tags")],
)
def test_tags_that_leave_the_spans_unclear_are_asked_about(tagged, tags, setting):
    with pytest.raises(UserError, match=f'--set "Data.{setting}='):
        tagged(tags)
    assert tagged(tags, "Data.bare_tags='words'") == tags


def test_settings_turn_numbers_and_bare_types_into_span_tags(tagged):
    assert tagged("1 2 0", "Data.tag_names=['O', 'B-PER', 'I-PER', 'B-LOC']") == "B-PER I-PER O"
    assert tagged("PER PER O", "Data.bare_tags='spans'") == "I-PER I-PER O"
    with pytest.raises(UserError, match="has the tag 2, but tag_names names only 0 to 1"):
        tagged("1 2 0", "Data.tag_names=['O', 'B-PER']")


def test_conalas_corpora_are_not_asked_of_own_code(tmp_path):
    with pytest.raises(UserError, match="among CoNaLa's corpora"):
        splits("custom/generate", tmp_path, "Generate.data=['mined']")


def test_own_tags_score_as_seqeval_does_or_by_word_if_they_mark_no_spans():
    scorer, rng = TASKS["custom_tag"].scorer, random.Random(0)
    gold, predicted = ([rng.choices(["O", "B-A", "I-A", "B-C", "I-C"], k=6) for _ in range(40)] for _ in range(2))
    assert scorer.score(predicted, gold, "")["f1"] == pytest.approx(100 * f1_score(gold, predicted))
    lower = ([[tag.lower() for tag in tags] for tags in side] for side in (predicted, gold))
    assert scorer.score(*lower, "") == scorer.score(predicted, gold, "")
    scores = scorer.score([["NOUN", "NOUN", "ADJ", "INTJ"]], [["NOUN", "NOUN", "ADP", "INTJ"]], "")
    assert scores["f1"] == scores["token_accuracy"] == 75


def test_shots_are_seeded_nested_counted_and_never_tested(own):
    tested = "text,label\n" + "".join(f"train-de.csv  {number},a\n" for number in range(10))
    files = {"train.csv": "ab", "dev.csv": "ab", "train-de.csv": "ab" * 15, "test-de.csv": tested}
    files |= {"dev-fr.csv": "aba", "test-fr.csv": "a", "test-sw.csv": "a"}

    def shots(count, seed=1):
        found = own(files, f"Transfer.shots={count}", f"Train.seed={seed}")
        return found, [int(example.text.split()[1]) for example in found.train["de"]]

    found, five = shots(5)
    assert {code: len(part) for code, part in found.train.items()} == {"en": 2, "de": 5, "fr": 3}
    assert found.partial_reasons == ["no examples to draw shots from in sw", "fewer than 5 shots: fr 3"]
    assert list(found.dev) == ["en"]
    assert five == shots(8)[1][:5] != shots(5, seed=2)[1]
    assert sorted(shots(99)[1]) == list(range(10, 30))


def test_xtremes_shots_come_from_train_or_else_dev_and_never_from_what_is_scored(invented_data):
    settings = ["Transfer.shots=4", "Run.languages=['en', 'de']", "Data.download=False"]
    for task in ("xnli", "udpos"):
        assert [len(part) for part in splits(f"xtreme/{task}", invented_data, *settings).train.values()] == [48, 4]
    for task, more in (("xnli", ["Data.split='dev'"]), ("xquad", [])):
        with pytest.raises(UserError, match="never takes them from the test set"):
            splits(f"xtreme/{task}", invented_data, *settings, *more)


@pytest.mark.parametrize(("settings", "letter"), [([], "e\u0301"), (["Data.compose_accents=True"], "\u00e9")])
@pytest.mark.parametrize(
    ("family", "name", "text", "read"),
    [
        ("classify", "csv", "text1,text2,label\n@,@,@\nb,b,b\n", lambda e: [e[0].text, e[0].second]),
        ("tag", "conll", "@ B-X\nb O\n", lambda e: e[0].words[:1]),
        ("tag", "csv", "tokens,tags\n@ b,B-X O\n['@'],['O']\n", lambda e: [e[0].words[0], *e[1].words]),
        ("span", "csv", "question,context,answer\n@,@ b,b\n", lambda e: [e[0].question]),
        ("retrieve", "csv", "source,target\n@,@\n", lambda e: [e.foreign["0"], e.english["0"]]),
    ],
)
def test_accents_are_composed_only_if_asked(family, name, text, read, settings, letter, tmp_path):
    write(tmp_path / f"train.{name}", text.replace("@", "e\u0301"))
    write(tmp_path / f"test.{name}", text.replace("@", "e\u0301"))
    found = splits(f"custom/{family}", tmp_path, *settings)
    assert set(read(found.test["en"])) == {letter}
    if family == "classify":
        assert found.labels == ("b", "\u00e9")
