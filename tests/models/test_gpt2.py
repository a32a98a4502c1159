import json

import numpy as np
import pytest
import torch

from tests.metrics.tiny_checkpoints import save_gpt2
from xflax.data.packing import Sequences, assemble
from xflax.errors import UserError
from xflax.models.gpt2 import load_gpt2
from xflax.models.hub import ModelFiles

ROWS = [[5, 6, 7, 8, 9], [200], [256, 1, 2]]


@pytest.mark.parametrize("options", [{}, {"tie_word_embeddings": False, "n_inner": 48, "activation_function": "relu"}])
def test_packed_logits_equal_pytorch(tmp_path, options):
    oracle, _ = save_gpt2(tmp_path, **options)
    model = load_gpt2(ModelFiles(str(tmp_path)))
    logits = model.logits(model(assemble(Sequences.from_lists(input_ids=ROWS), [[0, 1, 2]], (1, 12))))
    expected = np.concatenate([oracle(torch.tensor([row])).logits[0] for row in ROWS])
    np.testing.assert_allclose(logits[0, :9], expected, atol=2e-5)


def test_reads_the_original_release_layout(tmp_path):
    oracle, _ = save_gpt2(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(
        oracle.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, tmp_path / "pytorch_model.bin"
    )
    bias = load_gpt2(ModelFiles(str(tmp_path))).stack.layers[1].attention.key.bias[...]
    np.testing.assert_array_equal(bias, oracle.transformer.h[1].attn.c_attn.bias.chunk(3)[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "llama"}, "only 'gpt2'"),
        ({"scale_attn_by_inverse_layer_idx": True}, "only False"),
        ({"n_layer": 3}, "16 missing tensors"),
        ({"n_layer": 1}, "16 unexpected tensors"),
        ({"n_positions": 9}, "wpe.weight has shape"),
    ],
)
def test_refuses_what_it_would_get_wrong(tmp_path, change, message):
    save_gpt2(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        load_gpt2(ModelFiles(str(tmp_path)))
