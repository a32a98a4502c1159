import random

import pytest

from tests.tiny_models import ARCHITECTURES, WORDS
from xflax.config import Experiment, Model, Span, Train
from xflax.formats.examples import Question, TextExample
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import objective_class
from xflax.models.pretrained import Pretrained
from xflax.tasks.families import FAMILIES


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_first_pieces_are_those_of_the_whole_text(tiny_model, architecture):
    tokenizer, rng = Pretrained(str(tiny_model(architecture))).tokenizer(), random.Random(0)
    parts = [*WORDS, " ", " ", " ", ".", "北京", "e\u0301", "[SEP]", "</s>", "x" * 150, " " * 300, "\u200b" * 300]
    texts = ["".join(rng.choices(parts, k=rng.randint(0, 200))) for _ in range(30)]
    texts += ["a" * 3000, "北京是" * 1000, " " * 3000 + "cat", "the cat " * 500]
    for most in (1, 6):
        assert first_pieces(tokenizer, texts, "en", most) == [ids[: most + 1] for ids in tokenizer.pieces(texts, "en")]


@pytest.mark.parametrize("text", ["the cat ", "北京是中国的首都"], ids=["spaced", "unspaced"])
@pytest.mark.parametrize("family", ["classify", "retrieve", "span"])
def test_only_the_start_of_a_long_text_is_tokenized_and_the_cut_is_counted(tiny_model, family, text, monkeypatch):
    tokenizer, lengths = Pretrained(str(tiny_model())).tokenizer(), []
    experiment = Experiment(
        task="", model=Model(name=str(tiny_model())), train=Train(max_length=24), span=Span(max_question_length=6)
    )
    objective, pieces = objective_class(FAMILIES[family])(tokenizer, ("a", "b"), experiment), tokenizer.pieces
    monkeypatch.setattr(tokenizer, "pieces", lambda texts, code: lengths.extend(map(len, texts)) or pieces(texts, code))

    def encode(text):
        example = Question("", "en", text, "cat") if family == "span" else TextExample("", "en", text, text)
        encoded = objective.encode([example], "en", training=False)
        return encoded.sequences.columns["input_ids"].tolist(), encoded.changes

    ids, changes = encode(text * 20_000)
    assert (ids, changes) == encode(text * 20) and changes.total() == 1
    assert max(lengths) < 2000
