"""A folder's own modules, beside sentence-transformers."""

import io
import json
import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.experiment.reruns import edit_json
from tests.helpers import launch_arguments, results_of, write
from tests.models.test_tokenizers import CASES
from xflax import cli

pytestmark = pytest.mark.usefixtures("runs_on_one_device")
TEXTS = ["the cat sees the dog", "", "Anna", "北京是中国的首都。", "who eats " * 30, "Anna"]
PROMPTS = {"query": "who: ", "document": "the "}


def save_sentence_model(encoder, folder, modes, *, include_prompt=True, default_prompt=None, dense=True):
    torch.manual_seed(0)
    parts = [modules.Transformer(str(encoder), max_seq_length=24), modules.Pooling(32, modes, include_prompt)]
    if dense:
        parts += [
            modules.Dense(32 * len(modes), 12),
            modules.Dense(12, 8, False, torch.nn.Identity()),
            modules.Normalize(),
        ]
    model = SentenceTransformer(modules=parts, prompts=PROMPTS, default_prompt_name=default_prompt, device="cpu")
    model.save(str(folder), create_model_card=False)
    return model


def embed(model, folder, *flags, texts=TEXTS):
    file, out = write(folder / "texts.txt", "\n".join(texts) + "\n"), folder / "vectors.npy"
    out.unlink(missing_ok=True)
    assert cli.main(["embed", str(model), str(file), f"--out={out}", *flags]) == 0
    return np.load(out)


@pytest.mark.parametrize(
    ("architecture", "modes", "options"),
    [
        ("bert", modules.Pooling.POOLING_MODES, {"include_prompt": False, "default_prompt": "query", "dense": False}),
        ("modernbert", ("cls", "mean"), {"default_prompt": "document"}),
        ("t5", ("mean",), {}),
    ],
)
def test_vectors_are_sentence_transformers(tiny_model, tmp_path, capsys, architecture, modes, options):
    theirs = save_sentence_model(tiny_model(architecture), tmp_path / "model", modes, **options)
    texts = [text for text in TEXTS if text or options.get("include_prompt", True)]
    np.testing.assert_allclose(embed(tmp_path / "model", tmp_path, texts=texts), theirs.encode(texts), atol=1e-5)
    printed = capsys.readouterr().err
    assert "sentences cut to 24 pieces" in printed
    assert ("none of the model's prompts" in printed.lower()) == ("default_prompt" not in options)


def test_a_table_with_a_named_prompt_and_older_configs(tiny_model, tmp_path, capsys):
    save_sentence_model(tiny_model(), model := tmp_path / "model", ("cls", "mean"))
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False, "pooling_mode_cls_token": True}
    write(model / "1_Pooling/config.json", json.dumps({"word_embedding_dimension": 32, **flags}))
    write(model / "sentence_bert_config.json", json.dumps({"max_seq_length": 9, "do_lower_case": True}))
    table = write(tmp_path / "texts.csv", "id;text\na;Anna sees the big red dog in Paris\nb;YES\n")
    assert cli.main(["embed", str(model), str(table), "--prompt-name=query"]) == 0
    records = [json.loads(line) for line in io.StringIO(capsys.readouterr().out)]
    assert [record["id"] for record in records] == ["a", "b"]
    expected = SentenceTransformer(str(model)).encode([record["text"] for record in records], prompt_name="query")
    np.testing.assert_allclose([record["vector"] for record in records], expected, atol=1e-5)


def test_xtreme_keeps_its_mean_and_says_so(invented_data, tmp_path):
    model = shutil.copytree(CASES / "sentence-model-modules/model", tmp_path / "model")
    arguments = ["run", *launch_arguments("tatoeba", model, invented_data, tmp_path / "out", "--languages=de")]
    assert cli.main(arguments) == 0
    results = results_of(tmp_path / "out")
    details = results["tasks"]["tatoeba"]["languages"]["de"]
    assert (details["pooling"], details["layer"]) == ("mean", 2)
    assert sum("modules are not used" in warning for warning in results["warnings"]) == 1
    edit_json(model / "1_Pooling/config.json", pooling_mode="cls")
    assert cli.main(arguments) != 0


@pytest.mark.parametrize(
    ("file", "change", "flags", "message"),
    [
        ("2_Dense/config.json", {"activation_function": "mine.Swirl"}, [], "activation_function = 'mine.Swirl'"),
        ("2_Dense/config.json", {"use_residual": True}, [], "use_residual = True"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, [], "takes vectors of 32 values"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, [], "pooling_mode = 'median'"),
        ("modules.json", [{"path": "", "type": "theirs.Router"}], [], "its modules are theirs.Router"),
        ("modules.json", [{"path": ""}], [], "not as sentence-transformers writes them"),
        ("config.json", {}, ["--prompt-name=query", "--prompt=a"], "not both"),
        ("config.json", {}, ["--prompt-name=passage"], "no prompt 'passage'"),
        ("config.json", {}, ["--pooling=model", "--layer=1"], "Remove Retrieval.layer"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, capsys, file, change, flags, message):
    model = shutil.copytree(CASES / "sentence-model-modules/model", tmp_path / "model")
    edit_json(model / file, **change) if isinstance(change, dict) else write(model / file, json.dumps(change))
    assert cli.main(["embed", str(model), str(write(tmp_path / "texts.txt", "der Hund\n")), *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.hub
def test_a_published_model_gives_sentence_transformers_vectors(tmp_path):
    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    np.testing.assert_allclose(embed(name, tmp_path), SentenceTransformer(name).encode(TEXTS), atol=1e-4)
