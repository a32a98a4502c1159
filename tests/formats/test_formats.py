import gzip
import random

import pytest

from tests.data_helpers import write_rows, write_squad
from tests.helpers import write
from xflax.benchmarks.xtreme.tagging import PANX_TAGS, UDPOS_FILE_TAGS
from xflax.errors import UserError
from xflax.formats.conllu import read_conllu
from xflax.formats.examples import Answer, Question, TaggedSentence, TextExample
from xflax.formats.pairs import format_pairs, read_pairs
from xflax.formats.parallel import read_sentences, read_sentences_by_id
from xflax.formats.squad import format_squad, read_squad
from xflax.formats.tagged import format_tagged, read_tagged
from xflax.formats.text import read_json, read_lines

AWKWARD = ['"', '""', "a", "#", ":", ",", "\ufeff", "\x1c", "\u2028", "ä", "中", " ", "\\", "O"]


def awkward_text(rng):
    return "".join(rng.choices(AWKWARD, k=rng.randint(0, 4))).strip()


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: (text + "\n \n").encode(),
    ],
)
def test_lines_are_the_same_however_they_were_saved(tmp_path, encode):
    (tmp_path / "f").write_bytes(encode("ä\x1cb\u2028c\n中\n"))
    assert read_lines(tmp_path / "f") == ["ä\x1cb\u2028c", "中"]


@pytest.mark.parametrize(
    ("content", "reader", "message"),
    [
        ("a\nä\n".encode("cp1252"), read_lines, "line 2: this is not UTF-8"),
        ("ab".encode("utf-16-le"), read_lines, "line 1: holds a NUL byte"),
        ("\ufeffab".encode("utf-32-le"), read_lines, "line 1: holds a NUL byte, as binary, UTF-32"),
        ("\ufeffab".encode("utf-32-be"), read_lines, "line 1: this is not UTF-8"),
        ("上\nab".encode("utf-16")[:-1], read_lines, "line 2: this is not UTF-16"),
        (gzip.compress(b"abc")[:-4], read_lines, "cannot be read"),
        (b'{\n"a": }', read_json, "line 2: invalid JSON"),
        (b"a\n\nb\n", read_sentences, "line 2: the line is blank"),
        (b"1\ta\n1\tb\n", read_sentences_by_id, "line 2: the id '1' occurs twice"),
        (b"Title\t\n1\ta\n", read_sentences_by_id, "line 1: 'Title' has no sentence. If it is a title"),
        (b"1 a\n", read_sentences_by_id, "line 1: expected an id, a tab"),
    ],
)
def test_unreadable_files_name_the_place(tmp_path, content, reader, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(UserError, match=message):
        reader(tmp_path / "f")


@pytest.mark.parametrize("labelled", [True, False])
def test_any_examples_read_back_as_written(tmp_path, labelled):
    rng = random.Random(1)
    for _ in range(60):
        pairs, sentences, questions = [], [], []
        for key in map(str, range(rng.randint(1, 3))):
            pairs.append(TextExample(key, "de", awkward_text(rng), awkward_text(rng), "1" if labelled else None))
            words = tuple(awkward_text(rng).replace("O", "o") for _ in range(rng.randint(1, 3)))
            sentences.append(TaggedSentence(key, "de", words, ("O",) * len(words) if labelled else None))
            before = f" {awkward_text(rng)}"
            answers = (Answer("x", len(before)),) if labelled else None
            questions.append(Question(key, "de", awkward_text(rng), f"{before}x ", answers))
        assert read_pairs(write(tmp_path / "f", format_pairs(pairs)), "de", ("0", "1")) == pairs
        assert read_tagged(write(tmp_path / "f", format_tagged(sentences)), "de", PANX_TAGS) == sentences
        assert read_squad(write(tmp_path / "f", format_squad(questions)), "de") == questions


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('"He said ""no""."\tb\t1\r\n', 'He said "no".'),
        ('"No," he said.\tb\t1\n"c"\td\t0\n', '"No," he said.'),
        ("sentence1\tsentence2\tlabel\na\tb\t1\n", "a"),
        ("Premise\tHypothesis\na\tb\n", "a"),
        ("a\tb\t1.0\t\n", "a"),
    ],
)
def test_pairs_undo_only_real_quoting_and_skip_only_real_headers(tmp_path, text, first):
    assert read_pairs(write(tmp_path / "f", text), "en", ("0", "1"))[0].text == first


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\tb\t1\nc\td\n", "line 2: expected 3"), ("a\tb\t2\n", "line 1: the label '2'"), ("a b 1\n", "found 1")],
)
def test_faulty_pairs_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_pairs(write(tmp_path / "f", text), "en", ("0", "1"))


def test_pairs_take_labels_in_any_case_and_report_a_missing_sentence(tmp_path, caplog):
    path = write(tmp_path / "f", "a\tb\tNeutral\nc\t\tCONTRADICTORY\n")
    assert [e.label for e in read_pairs(path, "en", ("neutral", "contradiction"))] == ["neutral", "contradiction"]
    assert "1 rows have an empty sentence, first line 2" in caplog.text
    with pytest.raises(UserError, match="two sentences before the label"):
        read_pairs(write(path, "a\t0\nb\t1\n"), "en", ("0", "1"))


def test_an_id_without_just_one_sentence_is_reported(tmp_path, caplog):
    assert read_sentences_by_id(write(tmp_path / "f", "de-1\ta\nde-2\t\nde-3\tb\tc\n"))["de-1"] == "a"
    assert "2 ids, such as 'de-2', have no sentence or a further column" in caplog.text


def test_wikiann_loses_only_its_prefix_and_keeps_empty_words(tmp_path):
    path = write(tmp_path / "f", "vi:a:b\tB-PER\nvi:\tO\nvi:#\tO\t\n\n\nvi::\tO\n")
    sentences = read_tagged(path, "vi", PANX_TAGS, prefixed=True)
    assert [(s.words, s.label) for s in sentences] == [(("a:b", "", "#"), ("B-PER", "O", "O")), ((":",), ("O",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tO\nb\n", "line 2: expected a word"),
        ("a\tB-MISC\n", "the tag 'B-MISC'"),
        ("O\nB-PER\n", "tags but no words"),
    ],
)
def test_faulty_tags_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_tagged(write(tmp_path / "f", text), "en", PANX_TAGS)


def conllu(tmp_path, language, *words):
    """Each word is "id|form|tag|head"; an empty one ends a sentence."""
    rows = [(i, f, "_", t, "_", "_", h, "_", "_", "_") if i else () for i, f, t, h in map(_fields, words)]
    sentences = read_conllu([write_rows(tmp_path / "f", *rows)], language, UDPOS_FILE_TAGS)
    return [list(zip(sentence.words, sentence.label, strict=True)) for sentence in sentences]


def _fields(word):
    return [*word.split("|"), "_", "_", "_"][:4]


def test_a_multiword_token_takes_the_tag_of_its_highest_part(tmp_path):
    al = ["1-2|al", "1|a|ADP|3", "2|el|DET|3", "3|mar|NOUN|0"]
    damelo = ["1-3|dámelo", "1|me|PRON|2", "2|da|VERB|0", "3|lo|PRON|2"]
    assert conllu(tmp_path, "es", *al, "", *damelo) == [[("al", "ADP"), ("mar", "NOUN")], [("dámelo", "VERB")]]


@pytest.mark.parametrize(("language", "tag"), [("de", "PRON"), ("it", "ADV")])
def test_equally_high_parts_go_by_the_languages_ranks(tmp_path, language, tag):
    assert conllu(tmp_path, language, "1-2|xy", "1|x|PRON|3", "2|y|ADV|3", "3|z|VERB|0")[0][0] == ("xy", tag)


def test_conllu_drops_empty_nodes_spaces_and_withheld_sentences(tmp_path, caplog):
    words = ["1|Hà Nội|PROPN|0", "1.1|gone|VERB", "2|#a\u200cb|X|1", "", "1|_|NOUN|0", "2|_|VERB|1", "3|.|PUNCT|1"]
    assert conllu(tmp_path, "vi", *words) == [[("HàNội", "PROPN"), ("#ab", "X")]]
    assert "left out 1 sentences" in caplog.text


@pytest.mark.parametrize(
    ("words", "message"),
    [(["1|a|X|0", "1|b|X|0"], "line 2: expected word 2"), (["1-3|a", "1|a|X|0"], "range 1-3"), (["1|a|NN|0"], "'NN'")],
)
def test_faulty_conllu_is_refused(tmp_path, words, message):
    with pytest.raises(UserError, match=message):
        conllu(tmp_path, "en", *words)


def test_a_context_stays_intact_so_that_offsets_hold(tmp_path):
    (question,) = read_squad(write_squad(tmp_path / "f", ("q", "\ufeff 北京 ", "北京", 2)), "zh")
    assert (question.context, question.label) == ("\ufeff 北京 ", (Answer("北京", 2),))


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ([("q7", " ab", "ab", 0)], "question q7: the answer is 'ab', but the context has ' a'"),
        ([("q7", "ab", "b", -1)], "question q7"),
        ([("q", "a", "a", 0)] * 2, "the question id q occurs twice"),
        ([("q", "a", "a", "0")], "'answer_start' of question q has the wrong type"),
    ],
)
def test_faulty_squad_names_the_question(tmp_path, questions, message):
    with pytest.raises(UserError, match=message):
        read_squad(write_squad(tmp_path / "f", *questions), "en")
