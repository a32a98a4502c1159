"""A model's own tokenizer: its special tokens, its file, its offsets, and what an export keeps of them."""

import json
import random
import shutil
import unicodedata
from pathlib import Path

import pytest
import tokenizers
import transformers

from tests.experiment.reruns import edit_json
from tests.helpers import results_of
from tests.tiny_models import ARCHITECTURES, NEWER
from xflax import UserError, cli
from xflax.cli.export import _read_as_the_run_did
from xflax.config import Experiment, Model, Train
from xflax.formats.examples import TaggedSentence, TextExample
from xflax.learners.encoder.classify import Classify
from xflax.learners.encoder.tag import Tag
from xflax.models.offsets import located
from xflax.models.pretrained import Pretrained
from xflax.models.tokenizer import Tokenizer
from xflax.models.tokenizer_files import load_backend

pytestmark = pytest.mark.usefixtures("runs_on_one_device")
CASES = Path(__file__).with_name("cases")
WORDS = ["the", "cat", "Anna", "oddly", "北京"]


def run(case, family, out, *settings):
    places = [f"--data={CASES / case}", f"--model={CASES / case / 'model'}", f"--out={out}"]
    settings = [f"--set={setting}" for setting in settings or ["Train.epochs=0"]]
    assert cli.main(["run", f"--config=configs/custom/{family}.gin", *places, *settings]) == 0
    return results_of(out)["scores"][f"custom_{family}"]


def with_tokenizer(model, tokenizer, folder):
    """The first's weights, and the second's tokenizer."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    return folder


@pytest.mark.parametrize(
    ("case", "family"),
    [
        ("separators-not-the-tokenizers", "tag"),
        ("answer-first-letter", "span"),
        ("tokenizer-file-overridden", "classify"),
        ("sentence-model-modules", "retrieve"),
    ],
)
def test_a_fine_tuned_model_gets_the_pieces_that_it_was_trained_on(tmp_path, case, family):
    assert run(case, family, tmp_path)["avg_metric"] == 100


def test_a_tokenizer_in_python_trains_and_exports(tmp_path):
    assert "avg_metric" in run("python-only-tokenizer", "tag", tmp_path / "run", "Train.steps=2")
    assert cli.main(["export", f"{tmp_path}/run", f"--out={tmp_path}/exported"]) == 0
    ours = Pretrained(str(CASES / "python-only-tokenizer/model")).tokenizer()
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    assert ours.single.around(ours.pieces(["森は奈良"], "ja")[0]) == theirs("森は奈良").input_ids


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *NEWER, "bert with XLM-R's tokenizer"])
def test_special_tokens_and_type_ids_are_the_tokenizers(tiny_model, tmp_path, architecture):
    is_mixed = " " in architecture
    folder = (
        with_tokenizer(tiny_model(), tiny_model("xlm-roberta"), tmp_path / "m")
        if is_mixed
        else tiny_model(architecture)
    )
    ours, theirs = Pretrained(str(folder)).tokenizer(), transformers.AutoTokenizer.from_pretrained(folder)
    texts, experiment = [("the cat", None), ("who?", "Anna sees the dog")], Experiment(task="custom_classify")
    sequences = Classify(ours, (), experiment).encoded([TextExample("", "en", *pair) for pair in texts]).sequences
    ids, types = (sequences.split(sequences.columns[name]) for name in ("input_ids", "type_ids"))
    for number, pair in enumerate(texts):
        expected = theirs(*pair)
        assert ids[number].tolist() == expected.input_ids
        assert types[number].tolist() == expected.get("token_type_ids", [0] * len(expected.input_ids))
    tagged = Tag(ours, (), experiment).encoded([TaggedSentence("", "en", tuple(WORDS[:4]))]).sequences
    assert tagged.columns["input_ids"].tolist() == theirs(ours.word_prefix + " ".join(WORDS[:4])).input_ids


@pytest.mark.parametrize(
    ("architecture", "task"),
    [("xlm-roberta", "panx"), ("modernbert", "custom_tag"), ("nested", "custom_tag"), ("mixed", "xnli")],
)
def test_an_exported_tokenizer_gives_trainings_pieces(tiny_model, tmp_path, architecture, task):
    folder = tmp_path / "model"
    if architecture == "mixed":
        with_tokenizer(tiny_model(), tiny_model("xlm-roberta"), folder)
    else:
        shutil.copytree(tiny_model("modernbert" if architecture == "nested" else architecture), folder)
    if architecture == "nested":
        inner = json.loads((folder / "tokenizer.json").read_text())["pre_tokenizer"]
        edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": [inner]})
    trained = Pretrained(str(folder)).tokenizer(for_xtreme=task != "custom_tag")
    _read_as_the_run_did(folder, Experiment(task=task))
    exported = transformers.AutoTokenizer.from_pretrained(folder)
    if task == "xnli":
        first, second = trained.pieces(WORDS[:2], "en")
        assert exported(*WORDS[:2]).input_ids == trained.pair.around(first, second)
        assert exported(*WORDS[:2]).token_type_ids == trained.pair.type_ids(len(first), len(second))
        return
    expected = trained.tagged.around([piece for word in trained.word_pieces(WORDS, "en") for piece in word])
    assert exported(WORDS, is_split_into_words=True).input_ids == expected
    again = Tag(Pretrained(str(folder)).tokenizer(), (), Experiment(task="custom_tag"))
    assert again.encoded([TaggedSentence("", "en", tuple(WORDS))]).sequences.columns["input_ids"].tolist() == expected


def test_a_tokenizer_with_no_special_tokens_gets_none(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("modernbert"), tmp_path / "model")
    edit_json(folder / "tokenizer.json", post_processor=None)
    objective = Classify(Pretrained(str(folder)).tokenizer(), (), Experiment(task="", train=Train(max_length=8)))
    sequences = objective.encoded([TextExample("", "en", text) for text in ("cat", "", "a" * 9)]).sequences
    assert sequences.lengths.tolist() == [3, 1, 8]


@pytest.mark.parametrize("step", ["normalizer", "pre_tokenizer", "post_processor"])
def test_any_step_of_the_file_that_the_class_lacks_is_kept(tiny_model, tmp_path, caplog, step):
    folder = shutil.copytree(tiny_model("xlm-roberta"), tmp_path / "model")
    assert type(load_backend(str(folder))) is transformers.XLMRobertaTokenizer and not caplog.text
    own = {
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": True},
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
    }
    edit_json(folder / "tokenizer.json", **{step: own[step]})
    expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode("Anna sees", "the cat").ids
    assert load_backend(str(folder))("Anna sees", "the cat").input_ids == expected
    rebuilt = load_backend(str(folder), Model(tokenizer="class").tokenizer)("Anna sees", "the cat").input_ids
    assert (rebuilt != expected) == ("Model.tokenizer = 'class'" in caplog.text)


def test_a_model_from_transformers_4_keeps_its_type_ids(tmp_path):
    folder = shutil.copytree(CASES / "python-only-tokenizer/model", tmp_path / "model")
    assert set(Pretrained(str(folder)).tokenizer().pair.types) == {0}
    edit_json(folder / "config.json", transformers_version="4.30.0")
    tokenizer = Pretrained(str(folder)).tokenizer()
    assert tokenizer.pair.type_ids(1, 1) == [0, 0, 0, 1, 1]
    tokenizer.save(tmp_path / "saved")
    _read_as_the_run_did(folder, Experiment(task="custom_span"))
    for source in (folder, tmp_path / "saved"):
        assert load_backend(str(source))("森", "は").token_type_ids == [0, 0, 0, 1, 1]


def test_camemberts_published_layout(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("camembert"), tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    pieces = [
        "<s>NOTUSED",
        "<pad>",
        "</s>NOTUSED",
        "<unk>",
        "<unk>",
        "<s>",
        "</s>",
        "▁",
        "▁le",
        "a",
        "b",
        "c",
        "<mask>",
    ]
    transformers.CamembertTokenizer(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained(folder)
    edit_json(folder / "config.json", vocab_size=len(pieces))
    tokenizer = Pretrained(str(folder)).tokenizer()
    assert tokenizer.count_unknown(tokenizer.pieces(["le ☃"], "fr")) == 1


@pytest.mark.parametrize("normalizer", [None, {"type": "Lowercase"}])
def test_mbart_keeps_its_languages_whatever_its_file_says(tiny_code_model, tmp_path, normalizer):
    folder = shutil.copytree(tiny_code_model("mbart"), tmp_path / "model")
    framing = {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    edit_json(folder / "tokenizer.json", normalizer=normalizer, post_processor=framing)
    backend = load_backend(str(folder))
    assert backend.convert_ids_to_tokens(backend("A").input_ids)[-3:] == ["a" if normalizer else "A", "</s>", "en_XX"]


def test_offsets_that_cut_a_word_are_refused(tiny_model, monkeypatch):
    tokenizer = Pretrained(str(tiny_model())).tokenizer()
    monkeypatch.setattr(tokenizer, "_with_offsets", lambda *_: ([5, 6], [(0, 3), (5, 7)]))
    with pytest.raises(UserError, match=r"offsets leave out the first letter of .cat"):
        tokenizer.pieces_with_offsets("the cat", "en")


def test_a_composed_accent_stays_with_its_letter(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("modernbert"), tmp_path / "model")
    edit_json(folder / "tokenizer.json", normalizer={"type": "NFC"})
    text = unicodedata.normalize("NFD", "José 서울")
    offsets = Pretrained(str(folder)).tokenizer().pieces_with_offsets(text, "en")[1]
    assert {text[start:end] for start, end in offsets} == {"J", "o", "s", text[3:5], " ", text[6:8], text[8:]}


def test_pieces_of_a_tokenizer_in_python_are_found_where_the_fast_one_has_them(tiny_model, tmp_path):
    vocabulary = transformers.AutoTokenizer.from_pretrained(tiny_model()).get_vocab()
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), encoding="utf-8")
    slow = Tokenizer(transformers.BertJapaneseTokenizer(str(tmp_path / "vocab.txt"), do_lower_case=True), {})
    fast = Tokenizer(transformers.BertTokenizer(vocab=vocabulary, do_lower_case=True, tokenize_chinese_chars=False), {})
    rng, words = random.Random(0), [*WORDS, "Été", "ΩΩthe", "a", "it's", "12.5", "\ufeffdog", "THE"]
    for _ in range(300):
        text = "".join(word + rng.choice([" ", "  ", "\n", ", "]) for word in rng.choices(words, k=rng.randint(1, 9)))
        ours, theirs = (tokenizer.pieces_with_offsets(text, "en") for tokenizer in (slow, fast))
        assert ours == theirs, text


def test_subword_marks_and_wide_letters_are_located():
    assert located(["Hà_@@", "Nội", None, "AB"], "Hà_Nội ☃ ＡＢ") == [(0, 3), (3, 6), (7, 8), (9, 11)]
