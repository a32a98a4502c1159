"""An exported model reads text in PyTorch as it did in its run."""

import json
import unicodedata
from pathlib import Path

import pytest
import transformers
from huggingface_hub import ModelCard

from tests.experiment.reruns import SHORT
from tests.helpers import ROOT, write
from xflax import cli
from xflax.cli import export
from xflax.config import Experiment, Model
from xflax.models.pretrained import Pretrained

# Yoruba as MasakhaNER has it: with some of the accents as characters of their own.
WORDS = [unicodedata.normalize("NFD", word) for word in ("Àná", "Anna", "dé", "İn", "Paris", "é", "The")]

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.mark.parametrize(
    ("architecture", "setting"),
    [("bert", "Train.seed=1"), ("bert", "Data.compose_accents=True"), ("xlm-roberta", "Model.lowercase=True")],
)
def test_pytorch_tags_as_the_run_did(tiny_model, tmp_path, architecture, setting):
    model, tokenizer = (
        kind.from_pretrained(tiny_model(architecture)) for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    if architecture == "bert":  # So that a composed letter and its parts are different pieces.
        vocabulary = [piece for piece, _ in sorted(tokenizer.vocab.items(), key=lambda item: item[1])]
        vocabulary[-5:] = ["é", "##é", "##á", "À", "##\u0301"]
        tokenizer = transformers.BertTokenizer(vocab={p: n for n, p in enumerate(vocabulary)}, do_lower_case=False)
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    sentences = [WORDS[start:] + WORDS[:start] for start in range(len(WORDS))]
    records = [{"tokens": words, "tags": [f"B-{len(word) % 4}" for word in words]} for words in sentences]
    for split in ("train", "test"):
        write(tmp_path / f"data/{split}.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    flags = [f"--{name}={tmp_path / name}" for name in ("model", "data", "out")]
    settings = [f"--set={one}" for one in (*SHORT, "Train.max_length=48", "Train.steps=4", setting)]
    assert cli.main(["run", "--config=configs/custom/tag.gin", *flags, *settings]) == 0
    assert cli.main(["export", f"{tmp_path}/out", f"--out={tmp_path}/exported"]) == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "exported")
    theirs = []
    for words in sentences:
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        best = model(**inputs).logits[0].argmax(-1).tolist()
        theirs += [model.config.id2label[best[inputs.word_ids().index(number)]] for number in range(len(words))]
    assert (tmp_path / "out/predictions/custom_tag/test-en.tsv").read_text().split() == theirs
    card = ModelCard.load(tmp_path / "exported/README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("transformers", "token-classification")
    assert "(partial)" in card.text and "in the training data too" in card.text and not card.data.eval_results
    assert "Train.steps = 4" in card.text and "ForTokenClassification.from_pretrained" in card.text
    assert str(tmp_path.parent) not in card.content and "Paris" not in card.content


@pytest.mark.parametrize("lowercase", [False, True])
def test_an_exported_byte_level_tokenizer_gives_words_their_space(tiny_model, tmp_path, monkeypatch, lowercase):
    experiment = Experiment(task="custom_tag", model=Model(lowercase=lowercase))
    monkeypatch.setattr(export, "_model_folder", lambda *_: ("custom_tag", Path(tiny_model("roberta"))))
    monkeypatch.setattr(export, "stored_task", lambda *_: (experiment, {"identity": {"files": {}}}))
    monkeypatch.setattr(export, "check_files", lambda *_, **__: None)
    write(tmp_path / "run/config.gin", "Run.tasks = ['custom_tag']\n")
    assert cli.main(["export", f"{tmp_path}/run", f"--out={tmp_path}/exported"]) == 0
    words = (ROOT / "tests/formats/cases/roberta-export-prefix-space/test.conll").read_text().split()[::2]
    trained = Pretrained(str(tiny_model("roberta"))).tokenizer(lowercase=lowercase).word_pieces(words, "en")
    expected = [piece for pieces in trained for piece in pieces]
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    assert exported(words, is_split_into_words=True, add_special_tokens=False).input_ids == expected
    assert Pretrained(f"{tmp_path}/exported").tokenizer().word_pieces(words, "en") == trained
