"""ModernBERT, DeBERTa, ELECTRA, CamemBERT and T5's encoder, beside PyTorch Transformers'."""

import json
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position
from transformers.models.t5.modeling_t5 import T5Attention

from tests.models.test_parity import LABELS, PAIRS
from tests.tiny_models import AUTO_CLASSES, NEWER, WORDS
from xflax import UserError
from xflax.config import Adapter, Experiment, Mesh, Model, Train
from xflax.data.packing import assemble
from xflax.formats.examples import TextExample
from xflax.learners.encoder.classify import Classify
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.objective import first_tokens
from xflax.models import attention, params
from xflax.models.architectures.deberta import _table_rows
from xflax.models.buckets import DistanceBias
from xflax.models.pretrained import Pretrained
from xflax.models.stacking import arrange, find_stacks
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.training.pace import PLAIN, Pace
from xflax.training.step import TrainStep

PACKED, ALONE = [[0, 2], [], [1], []], [[0], [1], [2]]


def encoded(pretrained, pairs=PAIRS):
    experiment = Experiment(task="custom_classify", train=Train(max_length=8192))
    examples = [TextExample("", "en", *pair) for pair in pairs]
    return Classify(pretrained.tokenizer(), LABELS, experiment).encoded(examples).sequences


def their_inputs(folder, pairs=PAIRS):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [tokenizer(*pair, return_tensors="pt") for pair in pairs]


def their_states_and_gradients(folder, pairs):
    """Of a loss that weighs each logit by a number of its own."""
    model, total, states = AUTO_CLASSES["token"].from_pretrained(folder).eval(), 0, []
    for inputs in their_inputs(folder, pairs):
        output = model(**inputs, output_hidden_states=True)
        states.append(torch.cat(output.hidden_states).detach().numpy())
        total += (output.logits[0] * torch.cos(inputs["input_ids"][0, :, None] + torch.arange(3))).sum()
    (total / sum(own.shape[1] for own in states)).backward()
    return states, {name: weight.grad.numpy() for name, weight in model.named_parameters()}


def weighted_logits(model, batch, key):
    is_real = batch["segment_ids"] > 0
    weighted = model(batch) * jnp.cos(batch["input_ids"][..., None] + jnp.arange(3))
    return (weighted.sum(-1) * is_real).sum(), is_real.sum(dtype=jnp.float32)


def assert_same_states_and_gradients(folder, pairs, rows, length, layout, *, scans, precision="float32", limit=1e-4):
    pretrained = Pretrained(str(folder))
    graph, weights = params.split(
        pretrained.load("token", LABELS, place=layout.place_weight, pin=layout.pin_rows, dtype=precision)
    )
    pace = Pace(find_stacks(weights), scans=True) if scans else PLAIN
    step = TrainStep(graph, weighted_logits, weights, Train(), 1, layout, pace)
    batch = assemble(encoded(pretrained, pairs), rows, (len(rows), length))

    @layout.jit
    def both(weights, batch):
        states = params.merge(graph, layout.for_products(weights)).encoder.hidden_states(batch)
        return jnp.stack(states).astype(jnp.float32), step.gradients(weights, {}, batch, None)[1]

    states, gradients = both(arrange(weights, pace.stacks), layout.place_batch(batch))
    their_states, their_gradients = their_states_and_gradients(folder, pairs)
    for row, members in enumerate(rows):
        for segment, member in enumerate(members, 1):
            found, expected = np.asarray(states)[:, row, batch["segment_ids"][row] == segment], their_states[member]
            np.testing.assert_allclose(found, expected, atol=limit * max(1, abs(expected).max() / 4), rtol=0)
    named = {pretrained.architecture.tensor_name(name, "token"): name for name in weights}
    assert named.keys() == their_gradients.keys()
    gradients = arrange(gradients)
    for theirs, ours in named.items():
        found = np.asarray(gradients[ours])
        np.testing.assert_allclose(
            found.T if ours.endswith("kernel") else found, their_gradients[theirs], atol=limit, rtol=0, err_msg=theirs
        )


@pytest.mark.parametrize("on_mesh", [False, True], ids=["unpacked on one device", "packed and scanned on a mesh"])
@pytest.mark.parametrize("architecture", NEWER)
def test_states_and_gradients(tiny_model, architecture, on_mesh):
    layout = Layout(Mesh(fsdp=2, tensor=2)) if on_mesh else Layout(devices=jax.devices()[:1])
    folder, rows = tiny_model(architecture, "token", LABELS), PACKED if on_mesh else ALONE
    assert_same_states_and_gradients(folder, PAIRS, rows, 72 if on_mesh else 40, layout, scans=on_mesh)


@pytest.mark.parametrize("architecture", ["modernbert", "deberta-v3", "mt5"])
def test_rows_that_are_attended_in_blocks(tiny_model, monkeypatch, architecture):
    monkeypatch.setattr(attention, "LONGEST_WHOLE_ROW", 32)
    monkeypatch.setattr(attention, "_BLOCK", 16)
    folder, layout = tiny_model(architecture, "token", LABELS), Layout(devices=jax.devices()[:1])
    assert_same_states_and_gradients(folder, PAIRS, PACKED, 72, layout, scans=True)


@pytest.mark.parametrize("architecture", ["modernbert", "deberta-v3", "mt5"])
def test_a_row_of_8192_never_holds_all_its_scores(tiny_model, architecture):
    graph, shapes = params.split(Pretrained(str(tiny_model(architecture))).abstract("token", LABELS, dtype="bfloat16"))
    layout, pace = Layout(devices=jax.devices()[:1]), Pace(find_stacks(shapes), scans=True)
    step = TrainStep(graph, lambda model, batch, key: (model(batch, key).sum(), 1.0), shapes, Train(), 1, layout, pace)
    columns = dict.fromkeys(("input_ids", "segment_ids", "positions"), (1, 8192))
    memory = step.program.lower(*step.abstract_inputs({}, columns)).compile().memory_analysis()
    one_layers_scores = 4 * 8192**2 * 4
    assert memory.temp_size_in_bytes < one_layers_scores / 2


@pytest.mark.parametrize("architecture", NEWER)
def test_every_head_loads_and_exports_with_the_same_logits(tiny_model, tmp_path, architecture):
    is_t5 = "t5" in architecture
    for head in ("sequence", "span", *["masked"] * (not is_t5)):
        labels, out = ("start", "end") if head == "span" else LABELS, tmp_path / head
        # Transformers has no such heads on T5's encoder, so there a new one is drawn.
        folder = tiny_model(architecture, *(() if is_t5 or head == "masked" else (head, LABELS * (head != "span"))))
        pretrained = Pretrained(str(folder))
        graph, weights = params.split(pretrained.load(head, labels, place=np.asarray))
        batch = assemble(encoded(pretrained), PACKED[:1], (1, 72))

        def logits(weights, head=head, graph=graph, batch=batch):
            model = params.merge(graph, weights)
            if head == "masked":
                return model.word_logits(model.states(batch))
            return model(batch, picks=first_tokens(batch) if head == "sequence" else None)

        found = np.asarray(jax.jit(logits)(weights))[0]
        out.mkdir()
        pretrained.save(out, weights, head, labels)
        assert Pretrained(str(out)).head_kind == (None if head == "masked" else head)
        kind = AUTO_CLASSES["token" if is_t5 else None if head == "masked" else head]
        for source in [folder] * (not is_t5) + [out] * (head != "masked"):
            theirs, report = kind.from_pretrained(source, output_loading_info=True)
            assert not any(report.values())
            output = theirs.eval()(**their_inputs(folder)[2])
            expected = (
                output.logits if "logits" in output else torch.stack([output.start_logits, output.end_logits], -1)
            )
            expected = expected.mean(1) if is_t5 and head == "sequence" else expected
            ours = found[1] if head == "sequence" else found[batch["segment_ids"][0] == 2]
            np.testing.assert_allclose(ours, expected[0].detach(), atol=1e-4, rtol=0, err_msg=head)


def test_modernberts_new_head_keeps_the_pretrained_layer_under_it(tiny_model):
    folder = tiny_model("modernbert")
    model, theirs = Pretrained(str(folder)).load("token", LABELS), AUTO_CLASSES[None].from_pretrained(folder)
    np.testing.assert_array_equal(model.head.hidden.kernel[...].T, theirs.head.dense.weight.detach())
    assert Pretrained(str(folder)).configured(dropout=0.2).dropout == 0.2


@pytest.mark.parametrize(
    ("architecture", "change", "message"),
    [
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_type = 'yarn'"),
        ("deberta-v3", {"relative_attention": False}, "relative_attention"),
        ("deberta-v2", {"conv_groups": 2}, "conv_groups = 2"),
        ("t5", {"model_type": "llama"}, r"'llama' is not one of the encoders bert, .*modernbert.*extending\.md"),
    ],
)
def test_what_would_change_the_maths_is_refused(tiny_model, tmp_path, architecture, change, message):
    settings = json.loads((tiny_model(architecture) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | change))
    with pytest.raises(UserError, match=message):
        Pretrained(str(tmp_path))


def test_models_with_no_masked_head_say_so(tiny_model, tmp_path):
    discriminator = shutil.copytree(tiny_model("electra"), tmp_path / "model")
    transformers.ElectraForPreTraining.from_pretrained(discriminator).save_pretrained(discriminator)
    Pretrained(str(discriminator)).load("token", LABELS)
    for folder in (discriminator, tiny_model("mt5")):
        with pytest.raises(UserError, match="has no masked-LM head"):
            Pretrained(str(folder)).load("masked")


@pytest.mark.parametrize(("buckets", "farthest"), [(256, 512), (32, 128)])
def test_the_published_buckets_end_where_transformers_do(tiny_model, buckets, farthest):
    distances = np.arange(-8192, 8193)
    config = replace(Pretrained(str(tiny_model("deberta-v3"))).config, span=buckets, farthest=farthest)
    theirs = make_log_bucket_position(torch.tensor(distances), buckets, farthest).long() + buckets
    np.testing.assert_array_equal(_table_rows(config, distances), theirs.clamp(0, 2 * buckets - 1))
    for looks_ahead in (False, True):
        bias = DistanceBias(buckets, farthest, 1, looks_ahead=looks_ahead, rngs=nnx.Rngs(0))
        bias.embedding[...] = jnp.arange(buckets, dtype=jnp.float32)[:, None]
        theirs = T5Attention._relative_position_bucket(torch.tensor(distances), looks_ahead, buckets, farthest)
        np.testing.assert_array_equal(bias.at(distances)[0], theirs)


@pytest.mark.parametrize("architecture", ["modernbert", "deberta-v2", "electra", "mt5"])
def test_every_family_traces_in_bfloat16_with_dropout(tiny_model, architecture):
    model = Model(name=str(tiny_model(architecture)), precision="bfloat16", dropout=0.1)
    for name in ("classify", "span", "retrieve", *["masked", "cloze"] * (architecture != "mt5")):
        task = replace(next(task for task in TASKS.values() if task.family.name == name), labels=LABELS)
        adapter = Adapter(train="lora" if name == "masked" else None)
        experiment = Experiment(task=task.name, model=model, adapter=adapter)
        learner = EncoderLearner(task, experiment, Layout(devices=jax.devices()[:1]))
        sequences = learner.encode(
            [task.family.stand_in("", WORDS[start:], LABELS) for start in (0, 1)], training=True
        ).sequences
        batch = assemble(sequences, [[0], [1]], (2, 128))

        def both(weights, learner=learner, batch=batch):
            merged = params.merge(learner.graph, weights)
            loss = learner.loss(merged, batch, jax.random.key(0))[0] if learner.task.family.trains else jnp.zeros(())
            return loss, learner.objective.reduce(merged, batch | {"roles": batch["segment_ids"]})

        loss, outputs = jax.eval_shape(both, learner.shapes)
        assert (loss.shape, loss.dtype) == ((), jnp.float32)
        assert all(len(values) == 2 and values.dtype != jnp.bfloat16 for values in outputs.values())
