import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from xflax import UserError
from xflax.models import params
from xflax.models.pretrained import Pretrained, label_rows
from xflax.models.torch_pickle import read_torch_tensors

LABELS = ("a", "b", "c")


def weights_of(folder, head="sequence", labels=LABELS):
    return params.split(Pretrained(str(folder)).load(head, labels, place=np.asarray))[1]


@pytest.fixture
def checkpoint(tiny_model, tmp_path):
    """(a folder without weights, the tensors that belong in it, what they should load as)."""
    original = tiny_model("bert", "sequence", LABELS)
    folder = shutil.copytree(original, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    return folder, load_file(original / "model.safetensors"), weights_of(original)


@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
@pytest.mark.parametrize("shards", [1, 3])
def test_every_weight_file_form_loads_alike(checkpoint, kind, shards):
    folder, tensors, expected = checkpoint
    whole = "model.safetensors" if kind == "safetensors" else "pytorch_model.bin"
    homes = {name: whole if shards == 1 else f"{index % shards}-{whole}" for index, name in enumerate(tensors)}
    for home in set(homes.values()):
        part = {name: tensor for name, tensor in tensors.items() if homes[name] == home}
        if kind == "safetensors":
            save_file(part, folder / home)
        else:
            torch.save(part, folder / home, _use_new_zipfile_serialization=kind == "zip")
    if shards > 1:
        (folder / f"{whole}.index.json").write_text(json.dumps({"weight_map": homes}))
    np.testing.assert_equal(weights_of(folder), expected)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_views_and_half_precision(tmp_path, zipped):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {
        "all": base,
        "view": base[1:, 2::2].T,
        "bf16": base.bfloat16(),
        "parameter": torch.nn.Parameter(base.half()),
    }
    torch.save(tensors, tmp_path / "w.bin", _use_new_zipfile_serialization=zipped)
    found = {name: load().astype(np.float32) for name, load in read_torch_tensors(tmp_path / "w.bin").items()}
    np.testing.assert_equal(found, {name: tensor.detach().float().numpy() for name, tensor in tensors.items()})


def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"weight": MakesFolder()}, tmp_path / "zip.bin")
    (tmp_path / "bare.bin").write_bytes(pickle.dumps(MakesFolder()))
    for name in ("zip.bin", "bare.bin"):
        with pytest.raises(UserError, match="mkdir"):
            read_torch_tensors(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
def test_cut_off_weights_are_refused(checkpoint, kind):
    folder, tensors, _ = checkpoint
    path = folder / ("model.safetensors" if kind == "safetensors" else "pytorch_model.bin")
    if kind == "safetensors":
        save_file(tensors, path)
    else:
        torch.save(tensors, path, _use_new_zipfile_serialization=kind == "zip")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match=path.name):
        weights_of(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bert.encoder.layer.1.output.dense.bias": None}, "1 missing tensors .bert.encoder.layer.1.output.dense.bias"),
        ({"classifier.bias": None}, "1 missing tensors .classifier.bias"),
        ({"bert.encoder.layer.2.output.dense.bias": torch.zeros(32)}, "1 unexpected tensors"),
        ({"bert.embeddings.LayerNorm.bias": torch.zeros(31)}, "has shape"),
    ],
)
def test_wrong_tensors_are_errors(checkpoint, change, cause):
    folder, tensors, _ = checkpoint
    save_file(
        {name: tensor for name, tensor in (tensors | change).items() if tensor is not None},
        folder / "model.safetensors",
    )
    with pytest.raises(UserError, match=cause):
        weights_of(folder)


def test_a_bare_encoder_with_old_names_keeps_its_pooler(checkpoint):
    folder, tensors, expected = checkpoint
    bare = {
        name.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in tensors.items()
        if name.startswith("bert.")
    }
    save_file(bare, folder / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(settings | {"architectures": ["BertModel"]}))
    found = weights_of(folder)
    differing = {name for name in expected if not np.array_equal(found[name], expected[name])}
    assert differing == {"head/output/kernel", "head/output/bias"}


def test_a_saved_head_is_matched_by_label_name_and_replaced_for_other_labels(tiny_model, caplog):
    folder = tiny_model("bert", "sequence", LABELS)
    saved = weights_of(folder)["head/output/kernel"]
    np.testing.assert_array_equal(weights_of(folder, labels=("C", "A", "B"))["head/output/kernel"], saved[:, [2, 0, 1]])
    assert not weights_of(folder, labels=("x", "y", "z"))["head/output/bias"].any()
    assert "starting a new one" in caplog.text


def test_what_we_cannot_compute_is_refused(checkpoint):
    folder, _, _ = checkpoint
    settings = json.loads((folder / "config.json").read_text())
    for change in ({"model_type": "llama"}, {"position_embedding_type": "relative_key"}, {"hidden_act": "mish"}):
        (folder / "config.json").write_text(json.dumps(settings | change))
        with pytest.raises(UserError, match=next(iter(change.values()))):
            Pretrained(str(folder))


def test_a_folder_without_a_tokenizer_is_refused(checkpoint):
    folder, _, _ = checkpoint
    for path in [*folder.glob("tokenizer*"), *folder.glob("vocab*")]:
        path.unlink()
    with pytest.raises(UserError, match="tokenizer"):
        Pretrained(str(folder)).tokenizer()


def test_labels_that_differ_only_in_case_keep_their_own_rows():
    assert label_rows(["m", "M"], ["M", "m"]) == [1, 0]
    assert label_rows(["NO", "LABEL_yes"], ["yes", "no"]) == [1, 0]
    assert label_rows(["ab", "AB"], ["Ab", "aB"]) is None
