"""Text in scripts without spaces, and accents that are encoded in two ways."""

import pickle
import unicodedata

import pytest
import sacrebleu

from tests.metrics.checks import assert_same, needs_wordnet
from xflax.errors import UserError
from xflax.metrics import MetricWarning, combine, load
from xflax.metrics.interface import keyed

CHINESE = "今天河边的风很大", "今天河边的风很小"
JAPANESE = "東京で新しい電車に乗りました。", "東京で新しい地下鉄に乗った。"
THAI = "ฉันชอบกินข้าวผัด ทุกวัน", "ฉันชอบกินผัดไทย ทุกวัน"
GERMAN = "Zwölf Vögel hüpfen über die grüne Brücke"
DECOMPOSED = unicodedata.normalize("NFD", GERMAN)


def score(name, prediction, reference, **options):
    """Of one example, whatever form the metric wants it in."""
    inputs = {"predictions": [prediction], "references": [reference]}
    if name in ("sari", "wiki_split"):
        inputs["sources"] = [reference]
    if name in ("squad", "squad_v2", "cuad"):
        answer = [prediction] if name == "cuad" else prediction
        inputs["predictions"] = [{"id": "q", "prediction_text": answer, "no_answer_probability": 0}]
        inputs["references"] = [{"id": "q", "answers": {"text": [reference]}}]
    if name == "gleu":
        inputs = {
            "sources": [reference.split()],
            "predictions": [prediction.split()],
            "references": [[reference.split()]],
        }
    if name == "meteor":
        needs_wordnet()
    return keyed(name, load(name, "mls" if name == "xtreme_s" else None).compute(**inputs, **options))


@pytest.mark.parametrize(("pair", "tokenizer"), [(CHINESE, "zh"), (JAPANESE, "char"), (THAI, "char")])
def test_bleu_gets_a_tokenizer_that_suits_the_script(pair, tokenizer):
    expected = sacrebleu.corpus_bleu(pair[:1], [pair[1:]], tokenize=tokenizer).score
    assert expected > 30
    for name, key, scale in (("sacrebleu", "score", 1), ("bleu", "bleu", 100)):
        found = score(name, *pair)
        assert (found[key] * scale, found["tokenizer"]) == (pytest.approx(expected), tokenizer)
    with pytest.warns(MetricWarning, match="no prediction has 4 tokens"):
        assert score("sacrebleu", *pair, tokenize="13a")["score"] == score("bleu", *pair, tokenizer="13a")["bleu"] == 0


def test_in_a_mix_of_scripts_only_the_unspaced_are_split():
    english = "The dog barks loudly, today.", "The dog barks loudly, again."
    found = load("sacrebleu").compute(predictions=[english[0], CHINESE[0]], references=[english[1], CHINESE[1]])
    expected = sacrebleu.corpus_bleu([english[0], " ".join(CHINESE[0])], [[english[1], " ".join(CHINESE[1])]])
    assert (found["score"], found["tokenizer"]) == (expected.score, "unspaced")


@pytest.mark.parametrize("text", ["She moved to Beijing (北京) last year", "我 昨天 去 了 学校", "ฉัน ชอบ กิน ข้าว ผัด"])
def test_words_that_spaces_part_are_kept(text):
    assert score("bleu", text, text) == score("bleu", text, text, tokenizer="13a")
    assert score("wer", text, f"{text} x") == {"wer": 1 / (len(text.split()) + 1)}


@pytest.mark.parametrize("name", ["google_bleu", "meteor", "ter", "chrf", "sari", "wer", "squad", "squad_v2", "cuad"])
def test_a_character_counts_as_a_word(name):
    options = {"word_order": 2} if name == "chrf" else {}
    found = dict(score(name, *CHINESE, **options))
    assert found.pop("tokenizer") == ("zh" if name == "google_bleu" else "unspaced")
    assert_same(found, score(name, *map(" ".join, CHINESE), **options))
    options |= {"tokenizer": "13a"} if name == "google_bleu" else {"split_unspaced": False}
    assert score(name, *CHINESE, **options) != found


def test_marks_stay_with_their_letter_and_punctuation_is_no_answer():
    assert score("wer", "กิน", "กัน")["wer"] == 1 / 2
    assert score("squad", "北京大学。", "北京")["f1"] == pytest.approx(200 / 3)
    assert score("wiki_split", *CHINESE)["sacrebleu"] == pytest.approx(score("sacrebleu", *CHINESE)["score"])


def test_chrf_adds_no_spaces_that_it_would_count():
    assert score("chrf", *CHINESE, whitespace=True).keys() == {"score", "char_order", "word_order", "beta"}
    with pytest.raises(UserError, match="split_unspaced"):
        score("chrf", *CHINESE, whitespace=True, word_order=2)


@pytest.mark.parametrize("name", ["bleu", "sacrebleu"])
def test_short_texts_keep_their_zero_with_a_hint(name):
    with pytest.warns(MetricWarning, match="use chrf"):
        assert next(iter(score(name, "good night", "good night").values())) == 0


@pytest.mark.parametrize("text", ["今天天气很好", "ฉันชอบกินข้าว", "ذهب الولد إلى المدرسة", "मैं कल बाज़ार गया"])
def test_rouge_keeps_every_script(text):
    assert set(score("rouge", text, text).values()) == {1}
    assert set(score("rouge", text, text, tokenizer="ascii").values()) == {0}


def test_rouges_words():
    def rouge1(prediction, reference):
        return score("rouge", prediction, reference, use_stemmer=True)["rouge1"]

    assert rouge1("Выборы прошли осенью 2020", "Кошка родилась зимой 2020") == 1 / 4
    assert rouge1("我买了3本books。", "book 本 3 了 买 我") == 1
    assert rouge1("Cafe\u0301", "café") == rouge1("“Don’t”", "don't") == 1
    assert rouge1("café", "caf") == rouge1("किताब", "कातिब") == 0


@pytest.mark.parametrize(
    "name",
    "bleu sacrebleu google_bleu gleu chrf ter rouge meteor wer cer sari wiki_split exact_match competition_math squad "  # noqa: SIM905
    "squad_v2 cuad xtreme_s".split(),
)
def test_the_encoding_of_accents_does_not_count(name):
    for prediction, reference in ((DECOMPOSED, GERMAN), (GERMAN, DECOMPOSED)):
        found, perfect = dict(score(name, prediction, reference)), score(name, reference, reference)
        assert found.pop("accents_recoded") >= 1
        assert found == perfect
        assert name == "rouge" or score(name, prediction, reference, recode_accents=False) != perfect


def test_references_keep_their_form_unless_they_have_none():
    assert score("cer", "é", "e\u0301e\u0301") == {"cer": 2 / 4, "accents_recoded": 1}
    # No normal form has U+095B, which Hindi keyboards type.
    assert score("cer", "\u095b", "\u095bकक") == {"cer": 2 / 3}
    assert score("exact_match", "\u091c\u093c", "\u095b") == {"exact_match": 1, "accents_recoded": 1}


def test_a_bare_number_states_what_was_done():
    rate = load("wer").compute(predictions=[DECOMPOSED], references=[GERMAN])
    assert (rate, pickle.loads(pickle.dumps(rate)).accents_recoded) == (0, 1)
    assert combine(["wer"]).compute(predictions=CHINESE[:1], references=CHINESE[1:]) == {
        "wer": 1 / 8,
        "tokenizer": "unspaced",
    }
