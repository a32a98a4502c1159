from types import SimpleNamespace

import pytest

from tests.helpers import results_of, write
from xflax import cli
from xflax.experiment.pieces import measure_pieces
from xflax.formats.examples import Bitext, Question, TaggedSentence

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


def test_a_run_records_shows_and_warns_of_what_the_tokenizer_made_of_each_language(tiny_model, tmp_path, capsys):
    from transformers import AutoTokenizer

    texts = {"swa": ["the cat sees Anna", "Paris cats"], "amh": ["ሰላም ለዓለም ሁሉ", "the ድመት"]}
    for code, split in (("swa", "train"), ("swa", "test"), ("amh", "test")):
        first, second = texts[code]
        write(tmp_path / "data" / code / f"{split}.csv", f"text,label\n{first},a\n{second},b\n")
    out, model = tmp_path / "out", tiny_model()
    given = [f"--data={tmp_path / 'data'}", f"--out={out}", f"--model={model}", "--set=Train.steps=1"]
    assert cli.main(["run", "--config=configs/custom/classify.gin", "--set=Train.max_length=32", *given]) == 0
    results, tokenizer = results_of(out), AutoTokenizer.from_pretrained(model)
    done = results["tasks"]["custom_classify"]
    for code, own in texts.items():
        pieces, words = tokenizer.tokenize(" ".join(own)), len(" ".join(own).split())
        expected = {"unknown_share": pieces.count("[UNK]") / len(pieces), "per_word": len(pieces) / words}
        assert done["languages"][code]["pieces"] == pytest.approx(expected | {"words": words})
    assert done["training"]["pieces"] == {"swa": done["languages"]["swa"]["pieces"]}
    assert [text.split(":")[0] for text in results["warnings"] if "unknown" in text] == ["custom_classify amh"]
    assert "unknown pieces (%)" in (out / "report.html").read_text()
    assert results["scores"]["custom_classify"]["source_language"] == "swa" and "swa (source)" in capsys.readouterr()[0]


@pytest.mark.parametrize(
    ("examples", "words"),
    [
        ([TaggedSentence("0", "en", ("a", "b"), ("O", "O"))], 2),
        ([Question(key, "zh", f"{key}?", "北京 is here") for key in "01"], 6),
        (Bitext("de", {"0": "ein Satz"}, {"0": "a much longer sentence"}, ()), 2),
    ],
)
def test_what_counts_as_a_word(examples, words):
    learner = SimpleNamespace(count_pieces=lambda texts, language: (12, 3))
    assert measure_pieces(learner, examples) == {"unknown_share": 0.25, "per_word": 12 / words, "words": words}
