"""TAE against a network put together from PyTorch's own layers."""

import random
from collections import Counter

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.learners.test_bart import EXAMPLES
from xflax import config
from xflax.data.pairs import PairPlan, Pairs
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.learners.code.tae import Tae
from xflax.models import params
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import Splits


def open_system(model, corpus=(), **tae):
    experiment = config.Experiment(
        task="conala",
        model=config.Model(name=str(model)),
        generate=config.Generate(system="tae", label_smoothing=0.1, beam_size=3, max_length=60, length_penalty=0.9),
        tae=config.Tae(**{"decoder_layers": 1} | tae),
    )
    return Tae(TASKS["conala"], experiment, Layout(devices=jax.devices()[:1]), Splits(train={"en": corpus}))


@pytest.fixture(scope="module")
def system(tiny_code_model):
    return open_system(
        tiny_code_model("bert"), [TextExample("0", "en", "a", label="pd.DataFrame(x, copy='%Y-%m', on=', ') is True")]
    )


@pytest.fixture(scope="module")
def weights(system):
    rng = np.random.default_rng(0)
    return {n: np.float32(value + rng.normal(0, 0.1, value.shape)) for n, value in system.load().items()}


@pytest.fixture(scope="module")
def pytorch_logits(system, weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tae")
    system.save(folder, weights)
    bert = transformers.AutoModel.from_pretrained(folder).eval()
    own = {name.removeprefix("decoder/"): torch.tensor(value).t() for name, value in weights.items()}
    modules = {"linear1": "expand", "linear2": "contract", "norm3": "norm"}
    state = {}
    for number, (theirs, ours) in enumerate((("self_attn", "attention"), ("multihead_attn", "source_attention")), 1):
        modules |= {f"{theirs}.out_proj": f"{ours}/output", f"norm{number}": f"{ours}/norm"}
        for ending, leaf in (("weight", "kernel"), ("bias", "bias")):
            parts = [own[f"layers/0/{ours}/{part}/{leaf}"] for part in ("query", "key", "value")]
            state[f"{theirs}.in_proj_{ending}"] = torch.cat(parts)
    for theirs, ours in modules.items():
        state[f"{theirs}.weight"] = own[f"layers/0/{ours}/{'scale' if 'norm' in ours else 'kernel'}"]
        state[f"{theirs}.bias"] = own[f"layers/0/{ours}/bias"]
    layer, functional = torch.nn.TransformerDecoderLayer(32, 4, 64, activation="gelu").eval(), torch.nn.functional
    layer.load_state_dict(state)

    def mlp(name, x):
        x = functional.gelu(functional.linear(x, own[f"{name}/hidden/kernel"], own[f"{name}/hidden/bias"]))
        return functional.linear(x, own[f"{name}/output/kernel"], own[f"{name}/output/bias"])

    @torch.no_grad()
    def logits(source, target):
        source, target, shared = torch.tensor(source).long(), torch.tensor(target).long(), bert.embeddings
        memory = bert(source[None]).last_hidden_state[0]
        x = shared.LayerNorm(shared.word_embeddings(target) + shared.position_embeddings.weight[: len(target)])
        x = layer(x, memory, torch.nn.Transformer.generate_square_subsequent_mask(len(target)))
        x = functional.layer_norm(x, (32,), own["final_norm/scale"], own["final_norm/bias"])
        return (mlp("generation", x) @ shared.word_embeddings.weight.T).index_add(
            1, source, mlp("copying", x) @ memory.T
        )

    return logits


def test_the_packed_loss_is_pytorchs_mean_over_sequences(system, weights, pytorch_logits):
    pairs = system.encode(EXAMPLES, Counter())
    batch = pairs.assemble([[0, 3], [], [1, 2]], 3, (64, 128))
    total, count = jax.jit(lambda weights: system.loss(params.merge(system.graph, weights), batch, None))(weights)
    source, target = pairs.source, pairs.target
    columns = source.split(source.columns["input_ids"]), *map(target.split, target.columns.values())
    expected = sum(
        torch.nn.functional.cross_entropy(
            pytorch_logits(read, written), torch.tensor(following).long(), label_smoothing=0.1, reduction="sum"
        )
        for read, written, following in zip(*columns, strict=True)
    )
    assert (total, count) == (pytest.approx(expected.item(), rel=1e-5), 4)


def test_cached_search_equals_a_plain_one_over_pytorchs_logits(system, weights, pytorch_logits):
    sources, search = system.encode(EXAMPLES, Counter()).source, system.search
    found = system.generator(weights, sources)
    for source, pieces in zip(sources.split(sources.columns["input_ids"]), found, strict=True):
        alive, finished = [(0.0, [search.start_id])], []
        for length in range(1, search.max_length + 1):
            candidates = []
            for score, prefix in alive:
                best = pytorch_logits(source, prefix)[-1].log_softmax(0).topk(6)
                steps = zip(*(part.tolist() for part in best), strict=True)
                steps = [(0, search.end_id)] if length == search.max_length else steps
                candidates += [(score + gain, [*prefix, piece]) for gain, piece in steps]
            candidates.sort(reverse=True)
            finished += [(s / ((3 + length) / 4) ** 0.9, p[1:]) for s, p in candidates[:3] if p[-1] == search.end_id]
            alive = [candidate for candidate in candidates if candidate[1][-1] != search.end_id][:3]
            if len(finished) >= 3:
                break
        assert pieces == max(finished)[1]


def test_auto_encoding_trains_the_shared_embeddings_but_not_the_encoders_layers(tiny_code_model, system, weights):
    gradient = jax.jit(
        jax.grad(lambda weights, batch: system.loss(params.merge(system.graph, weights), batch, None)[0])
    )

    def encoder_gradients(pairs, members):
        found = gradient(weights, pairs.assemble([members], 1, (64, 64)))
        return found["encoder/layers/0/expand/kernel"], found["encoder/embeddings/words/embedding"]

    both = Pairs.concatenate([system.encode(EXAMPLES[:1], Counter()), system.encode_unpaired(EXAMPLES[:1], Counter())])
    layers, words = encoder_gradients(both, [1])
    assert not layers.any()
    assert words.any()
    np.testing.assert_allclose(encoder_gradients(both, [0, 1])[0], encoder_gradients(both, [0])[0], atol=1e-4)
    unstopped = open_system(tiny_code_model("bert"), no_encoder_update=False).encode_unpaired(EXAMPLES, Counter())
    assert encoder_gradients(unstopped, [0])[0].any()


def test_a_batch_of_sixteen_holds_ten_pairs_and_five_snippets(system):
    assert system.split_batch(16) == (10, 5)
    with pytest.raises(UserError, match="no snippets"):
        system.split_batch(2)


@pytest.mark.parametrize("seed", range(5))
def test_each_epoch_packs_every_pair_once_beside_the_snippets(system, seed):
    rng = random.Random(seed)
    examples = [TextExample("0", "en", "a " * rng.randint(1, 90), label="b" * rng.randint(1, 50)) for _ in range(30)]
    pairs = system.encode(examples, Counter())
    plan = PairPlan(pairs, batch_size=10, seed=seed, steps=6, row_multiple=2, extra=7, extra_per_step=7)
    steps = [plan.members(step).tolist() for step in range(6)]
    for epoch in (steps[:3], steps[3:]):
        assert Counter(member for step in epoch for member in step) == Counter([*range(23), *[*range(23, 30)] * 3])
    for step, members in enumerate(steps):
        batch = plan.batch(step)
        assert np.count_nonzero(batch["segment_ids"]) == pairs.source.lengths[members].sum()
        assert np.count_nonzero(batch["target_segment_ids"]) == pairs.target.lengths[members].sum()


@pytest.mark.parametrize(
    ("intent", "code"),
    [
        ("frame of `myRows`", "pd.DataFrame(myRows, copy=True)"),
        ("split `s` at 'A, b'", "s.split('A, b')"),
        ("loop", "for _ in x:\n    if a <= 1.5 and b != -1:\n        pass"),
        ("names", "print(is_file(x) ** 2, 'a b\\n')"),
        ("main", "x = b'ab' if __name__ == '__main__' else [c for _, c in d]"),
        ("open /tmp/My File.txt", "open('/tmp/My File.txt')"),
        ("class", "f(x.__class__, __import__('os'), a.from_x)"),
        ("private", "import _a\n\ndef _f():\n    return _x"),
        ("date", "f('%Y-%m', ', '.join(x))"),
        ("broken", "print x[1]"),
    ],
)
def test_code_comes_back_from_lower_case_word_pieces(system, intent, code):
    target = system.encode([TextExample("0", "en", intent, label=code)], Counter()).target
    assert system.code_of(target.columns["next_ids"].tolist(), intent) == code


def test_a_saved_model_keeps_its_weights_and_spellings_and_refuses_another_design(system, weights, tmp_path):
    system.save(tmp_path, weights)
    again = open_system(tmp_path)
    for name, value in again.load().items():
        np.testing.assert_array_equal(value, weights[name])
    assert again.code_of(again.tokenizer("dataframe(true)")["input_ids"], "") == "DataFrame(True)"
    with pytest.raises(UserError, match="copy_attention = True"):
        open_system(tmp_path, copy_attention=False)
