import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx

from tests.tiny_models import AUTO_CLASSES
from xflax.config import Experiment, Span, Train
from xflax.data.packing import assemble, pack
from xflax.data.plan import BatchPlan
from xflax.learners.encoder.objective import objective_class
from xflax.models import params
from xflax.models.layers import Dense
from xflax.models.pretrained import WORDS, Pretrained
from xflax.models.stacking import arrange, find_stacks
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS, open_folder
from xflax.training.optimizer import decay_factor
from xflax.training.pace import Pace
from xflax.training.step import TrainStep
from xflax.training.vocabulary import SeenWords, WholeTable

# A span head's bias has no gradient but rounding noise, which a smaller epsilon would blow up.
TRAIN = Train(learning_rate=1e-3, warmup_steps=3, weight_decay=0.5, clip_norm=0.5, max_length=48, adam_epsilon=1e-5)


@pytest.fixture
def prepare(tiny_model, invented_data):
    def prepared(task_name):
        task = TASKS[task_name]
        head = objective_class(task.family).head
        pretrained = Pretrained(str(tiny_model("bert", head, task.labels)))
        experiment = Experiment(task=task_name, train=TRAIN, span=Span(max_question_length=16, window_step=16))
        family = objective_class(task.family)(pretrained.tokenizer(), task.labels, experiment)
        examples = task.read(open_folder(task, invented_data), "train", "en")
        graph, weights = params.split(pretrained.load(head, family.labels, dropout=0))
        return pretrained, family, family.encode(examples, "en", training=True).sequences, graph, weights

    return prepared


def one_per_row(sequences, members):
    return assemble(sequences, [[member] for member in members], (len(members), TRAIN.max_length))


def pytorch_loss(model, head, padded):
    batch = {name: torch.tensor(column).long() for name, column in padded.items()}
    is_real, targets = batch["segment_ids"] > 0, batch["targets"]
    output = model(batch["input_ids"], attention_mask=is_real, token_type_ids=batch.get("type_ids"))
    cross_entropy = torch.nn.functional.cross_entropy
    if head == "sequence":
        return cross_entropy(output.logits, targets[:, 0] - 1)
    if head == "token":
        return cross_entropy(output.logits.flatten(0, 1), targets.flatten() - 1, ignore_index=-1)
    ends = ((output.start_logits, 1), (output.end_logits, 2))
    return sum(cross_entropy(logits.masked_fill(~is_real, -1e9), (targets & bit).argmax(1)) for logits, bit in ends) / 2


@pytest.mark.parametrize("task", ["xnli", "udpos", "xquad"])
@pytest.mark.parametrize("scans", [False, True])
def test_ten_packed_steps_match_pytorchs_adamw(prepare, task, scans):
    pretrained, family, sequences, graph, weights = prepare(task)
    layout = Layout(devices=jax.devices()[:1])
    seen, table = SeenWords(sequences, layout), weights[WORDS]
    assert len(seen.rows) < len(table)
    plan = BatchPlan(seen.sequences, batch_size=10, row_length=TRAIN.max_length, seed=0, steps=10)
    weights = seen.narrow(weights)
    trainer = TrainStep(graph, family.loss, weights, TRAIN, 10, layout, Pace(find_stacks(weights), scans))
    assert trainer.pace.stacks
    state = trainer.initial_state(weights)

    model = AUTO_CLASSES[family.head].from_pretrained(pretrained.files.name).eval()
    groups = [{"params": [], "weight_decay": TRAIN.weight_decay}, {"params": [], "weight_decay": 0}]
    for name, parameter in model.named_parameters():
        groups["bias" in name or "LayerNorm" in name]["params"].append(parameter)
    optimizer = torch.optim.AdamW(groups, lr=TRAIN.learning_rate, eps=TRAIN.adam_epsilon)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, TRAIN.warmup_steps, 10)
    for step in range(10):
        state, report = trainer.step(state, {}, plan.batch(step))
        loss = pytorch_loss(model, family.head, one_per_row(sequences, plan.members(step)))
        assert float(report.loss) == pytest.approx(loss.item(), abs=1e-5)
        assert int(report.tokens) == plan.sequences.lengths[plan.members(step)].sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), TRAIN.clip_norm)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    dev_ids, decay = np.arange(0, len(table), 3), decay_factor(TRAIN, 10, 10)
    whole = WholeTable(table, seen, dev_ids, layout)
    whole.for_dev(state.weights, 0.5)  # An earlier evaluation leaves no trace.
    read_on_dev = np.array(whole.for_dev(state.weights, decay)[WORDS][dev_ids])
    final = whole.final(arrange(state.weights), decay)
    np.testing.assert_array_equal(read_on_dev, final[WORDS][dev_ids])
    for name, weight in final.items():
        expected = model.state_dict()[pretrained.architecture.tensor_name(name, family.head)].numpy()
        np.testing.assert_allclose(weight, expected.T if name.endswith("kernel") else expected, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("task", ["xnli", "udpos", "xquad"])
def test_packed_equals_padded_equals_accumulated(prepare, task):
    _, family, sequences, graph, weights = prepare(task)
    members = np.argsort(sequences.lengths)[:10]
    row_length = 2 * TRAIN.max_length
    rows = pack(sequences.lengths, members, row_length)
    assert len(rows) < len(members)
    packed = assemble(sequences, rows, (6, row_length))

    def gradients(batch, accumulation=1):
        trainer = TrainStep(graph, family.loss, weights, Train(accumulation=accumulation), 1, Layout())
        return jax.tree.leaves(jax.jit(trainer.gradients)(weights, {}, batch, jax.random.key(0)))

    expected = gradients(one_per_row(sequences, members))
    for found in (gradients(packed), gradients(packed, accumulation=3)):
        for ours, padded in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, padded, atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("schedule", ["linear", "constant"])
def test_two_rates_and_beta2_match_pytorchs_adam(schedule):
    train = Train(
        learning_rate=0.1, encoder_learning_rate=0.02, adam_beta2=0.9, warmup_steps=2, schedule=schedule, decay_steps=9
    )
    model = nnx.Dict(encoder=Dense(2, 2, rngs=nnx.Rngs(0)), decoder=Dense(2, 2, rngs=nnx.Rngs(1)))
    graph, weights = params.split(model)
    theirs = {name: torch.tensor(np.array(weight), requires_grad=True) for name, weight in weights.items()}
    groups = [{"params": [value], "lr": 0.02 if "encoder" in name else 0.1} for name, value in theirs.items()]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.9))
    rates = transformers.get_scheduler(schedule.replace("constant", "constant_with_warmup"), optimizer, 2, 9)

    def distance(weights):
        return sum(((weight - 1) ** 4).sum() for weight in weights.values())

    layout = Layout(devices=jax.devices()[:1])
    trainer = TrainStep(graph, lambda model, *_: (distance(params.split(model)[1]), 1), weights, train, 6, layout)
    state, batch = trainer.initial_state(weights), dict.fromkeys(("segment_ids", "positions"), np.ones((1, 1), int))
    for _ in range(6):
        state, _ = trainer.step(state, {}, batch)
        distance(theirs).backward()
        torch.nn.utils.clip_grad_norm_(theirs.values(), train.clip_norm)
        optimizer.step()
        rates.step()
        optimizer.zero_grad()
    for name, weight in state.weights.items():
        np.testing.assert_allclose(weight, theirs[name].detach(), atol=1e-5)
