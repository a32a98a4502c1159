import random
import sys

import numpy as np
import pytest

from tests.tiny_models import ARCHITECTURES
from xflax import UserError
from xflax.config import Experiment, Span, Train
from xflax.formats.examples import Answer, Question, TaggedSentence, TextExample
from xflax.learners.encoder.classify import cut_longest_first
from xflax.learners.encoder.objective import objective_class
from xflax.models.pretrained import Pretrained
from xflax.tasks.families import FAMILIES

TAGS = ("A", "B", "C")


@pytest.fixture
def family(tiny_model):
    def build(name, architecture="bert"):
        experiment = Experiment(task="", train=Train(max_length=24), span=Span(max_question_length=6, window_step=4))
        return objective_class(FAMILIES[name])(
            Pretrained(str(tiny_model(architecture))).tokenizer(for_xtreme=True), TAGS, experiment
        )

    return build


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_word_gets_its_own_tag_whatever_it_tokenises_to(family, architecture):
    tagger, rng = family("tag", architecture), random.Random(0)
    odd_words = ["the", "oddly", "", " ", "\u200b", "\ufeff", "x" * 60, "北京", "a b", "[SEP]", "☃"]
    sentences = []
    for length in (1, 5, 300):
        words, tags = rng.choices(odd_words, k=length), rng.choices(TAGS, k=length)
        sentences.append(TaggedSentence("", "en", tuple(words), tuple(tags)))
    encoded = tagger.encode(sentences, "en", training=True)
    assert encoded.sequences.lengths.max() <= 24
    perfect = {"label": encoded.sequences.columns["targets"] - 1}
    assert (perfect["label"] >= 0).sum() == 306
    assert tagger.decode(sentences, encoded, perfect) == [list(sentence.label) for sentence in sentences]
    assert encoded.changes["sentences over 24 pieces split between words"] >= 1
    assert encoded.changes["words of no pieces, or too many, read as unknown"] > 20


@pytest.mark.parametrize(("architecture", "lengths"), [("bert", [24, 10]), ("xlm-roberta", [24, 12])])
def test_long_sentences_are_cut_greedily_within_xtremes_budget(family, architecture, lengths):
    sentence = TaggedSentence("", "en", ("cat",) * 30)
    assert family("tag", architecture).encode([sentence], "en", training=False).sequences.lengths.tolist() == lengths


def test_pairs_are_cut_one_piece_at_a_time_from_the_longer():
    for first_length, second_length, budget in np.ndindex(14, 14, 12):
        first, second = list(range(first_length)), list(range(second_length))
        found = cut_longest_first(first, second, budget)
        while len(first) + len(second) > budget:
            (first if len(first) > len(second) else second).pop()
        assert found == (first, second)


def test_cut_pairs_are_counted(family):
    examples = [TextExample("0", "en", "cat " * 30, "dog " * 5), TextExample("1", "en", "cat")]
    encoded = family("classify").encode(examples, "en", training=False)
    assert encoded.changes == {"examples cut to 24 pieces": 1}
    types = encoded.sequences.split(encoded.sequences.columns["type_ids"])
    assert [row.tolist() for row in types] == [[0] * 18 + [1] * 6, [0, 0, 0]]


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "modernbert", "deberta-v3", "t5"])
@pytest.mark.parametrize(
    ("language", "context", "answer"),
    [
        ("en", "  \ufeffthe cat   sees the big dog in Paris. Anna eats fish, the dog eats no fish.", "Anna"),
        ("zh", "中国的首都是北京。北是北。京是京。中国的国是国。", "北京"),
        ("th", "ปลา ปลา ปลา ปลา แมว กินปลา กินปลา", "แมว"),
    ],
    ids=["en", "zh", "th"],
)
def test_training_targets_decode_to_the_exact_answer(family, architecture, language, context, answer):
    span = family("span", architecture)
    questions = [Question("q", language, "who?", context, (Answer(answer, context.index(answer)),))]
    encoded = span.encode(questions, language, training=True)
    scores, extents = [], []
    for targets in encoded.sequences.split(encoded.sequences.columns["targets"]):
        first, last = (targets & 1).argmax(), (targets & 2).argmax()
        scores.append(np.where((np.arange(len(targets)) == first) & (first > 0), 1.0, -1e30))
        extents.append(np.full(len(targets), last - first))
    outputs = {"score": np.concatenate(scores), "extent": np.concatenate(extents)}
    assert span.decode(questions, encoded, outputs) == {"q": answer}


def test_windows_advance_by_the_step_and_each_piece_may_start_in_one(family):
    encoded = family("span").encode([Question("q", "en", "who " * 9, "cat " * 24)], "en", training=False)
    assert [window.offsets[0, 0] // 4 for window in encoded.alignment] == [0, 4, 8, 12]
    assert (encoded.sequences.columns["roles"] == 2).sum() == 24
    assert encoded.changes == {"questions cut to 6 pieces": 1}


def test_case_follows_the_checkpoint_unless_asked(tiny_model):
    pretrained = Pretrained(str(tiny_model()))
    cased, lowered = pretrained.tokenizer(), pretrained.tokenizer(lowercase=True)
    assert cased.pieces(["Anna"], "en") != cased.pieces(["anna"], "en") == lowered.pieces(["Anna"], "en")
    assert lowered.pieces_with_offsets("İ CAT", "tr")[1] == [(0, 1), (2, 5)]


def test_xlm_takes_language_ids_and_word_splitters(family):
    tokenizer = family("tag", "xlm").tokenizer
    assert [tokenizer.language_id(code) for code in ("de", "en", "zh", "yo")] == [0, 1, 2, 1]

    def word_ends(text, language):
        pieces = tokenizer.backend.convert_ids_to_tokens(tokenizer.pieces([text], language)[0])
        return "".join(pieces).split("</w>")[:-1]

    assert word_ends("北京是首都", "zh") == ["北京", "是", "首都"]
    assert word_ends("แมวกินปลา", "th") == ["แมว", "กิน", "ปลา"]
    assert word_ends("Anna's cat.", "en") == ["Anna", "'s", "cat", "."]


def test_a_missing_word_splitter_is_named(family, monkeypatch):
    monkeypatch.setitem(sys.modules, "Mykytea", None)
    with pytest.raises(UserError, match="kytea"):
        family("tag", "xlm").tokenizer.pieces(["a"], "ja")
