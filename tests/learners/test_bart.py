"""BART and mBART against PyTorch Transformers."""

import random
import shutil
from collections import Counter

import jax
import numpy as np
import pytest
import torch
import transformers

from xflax.config import Experiment, Generate, Mesh, Model, Train
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.learners.code.bart import Bart
from xflax.learners.code.spelling import mark_lines, restore_lines
from xflax.models import params
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS

PAIRS = [
    ("sort `rows` by key", "sorted(rows, key=len)"),
    ("print each item", "for item in items:\n    if item:\n        print(item, end='\\n')"),
    ("strip <s> tags", "text.replace('<s>', '')"),
    ("one", "1"),
]
EXAMPLES = [TextExample(str(number), "en", intent, label=code) for number, (intent, code) in enumerate(PAIRS)]


def open_system(model, *, layout=None, tokens=None, kind=Bart, **generate):
    experiment = Experiment(
        task="conala",
        model=Model(name=str(model)),
        generate=Generate(**generate),
        train=Train(eval_batch_tokens=tokens),
    )
    return kind(TASKS["conala"], experiment, layout or Layout(devices=jax.devices()[:1]))


def exported(system, weights, folder):
    system.save(folder, jax.device_get(weights))
    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def check_logits(system, weights, theirs, rows, tolerance):
    pairs = system.encode(EXAMPLES, Counter())
    batch = pairs.assemble(rows, len(rows), (64, 128))
    ours = np.asarray(jax.jit(lambda weights: params.merge(system.graph, weights)(batch))(weights))
    sources = pairs.source.split(pairs.source.columns["input_ids"])
    targets = pairs.target.split(pairs.target.columns["next_ids"])
    total = 0
    for row, members in enumerate(rows):
        for segment, member in enumerate(members, 1):
            labels = torch.tensor(targets[member]).long()
            # Transformers makes the decoder's input from the labels by its own rule.
            logits = theirs(torch.tensor(sources[member])[None], labels=labels[None]).logits[0].detach()
            np.testing.assert_allclose(ours[row][batch["target_segment_ids"][row] == segment], logits, atol=tolerance)
            total += torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum").item()
    return batch, total


def their_outputs(theirs, tokenizer, intents, **settings):
    with torch.no_grad():
        outputs = theirs.generate(**tokenizer(intents, return_tensors="pt", padding=True), **settings)[:, 1:].tolist()
    end = settings.get("eos_token_id", theirs.generation_config.eos_token_id)
    return [pieces[: pieces.index(end) + 1] for pieces in outputs]


@pytest.mark.parametrize("architecture", ["bart", "mbart"])
def test_packed_logits_and_smoothed_loss_match_pytorch(tiny_code_model, tmp_path, architecture):
    system = open_system(tiny_code_model(architecture), label_smoothing=0.2)
    weights = system.load()
    theirs, _ = exported(system, weights, tmp_path)
    for name, tensor in transformers.AutoModel.from_pretrained(tiny_code_model(architecture)).state_dict().items():
        assert torch.equal(theirs.model.state_dict()[name][: len(tensor)], tensor)
    batch, total = check_logits(system, weights, theirs, [[0, 2, 3], [], [1]], 1e-5)
    loss, count = jax.jit(lambda weights: system.loss(params.merge(system.graph, weights), batch, None))(weights)
    assert loss == pytest.approx(total, rel=1e-5)
    assert count == np.count_nonzero(batch["target_segment_ids"])


@pytest.mark.parametrize(
    ("architecture", "beams", "penalty", "mesh"),
    [("mbart", 5, 1.0, None), ("bart", 3, 2.0, Mesh(fsdp=2, tensor=2)), ("mbart", 1, 1.0, None)],
)
def test_beam_search_matches_generate(tiny_code_model, tmp_path, architecture, beams, penalty, mesh):
    options = {"beam_size": beams, "length_penalty": penalty, "max_length": 56}
    system = open_system(tiny_code_model(architecture), layout=mesh and Layout(mesh), tokens=280 * beams, **options)
    # Sharper layers make the output follow the source, and a likelier end gives it lengths of every kind.
    weights = {name: value * (3 if name.endswith("kernel") else 1) for name, value in system.load().items()}
    last_norm = "decoder/final_norm/bias" if architecture == "mbart" else "decoder/layers/1/norm/bias"
    end = np.random.default_rng(0).normal(0, 0.15, 32).astype(np.float32)
    weights["words/embedding"] = weights["words/embedding"].at[system.search.end_id].set(end)
    weights[last_norm] += end if architecture == "mbart" else 2 * end
    rng = random.Random(0)
    intents = ["".join(rng.choices("abcdefgh().,", k=rng.choice([1, 5, 9, 20, 30, 60]))) for _ in range(40)]
    theirs, tokenizer = exported(system, weights, tmp_path)
    ours = system.generator(weights, Sequences.from_lists(input_ids=tokenizer(intents)["input_ids"]))
    assert ours == their_outputs(theirs, tokenizer, intents)
    lengths = set(map(len, ours))
    assert len(lengths) > 4
    assert 56 in lengths


def test_mbart_has_two_new_languages_that_survive_export(tiny_code_model, tmp_path):
    system = open_system(tiny_code_model("mbart"))
    weights, pairs = system.load(), system.encode(EXAMPLES[-1:], Counter())
    _, tokenizer = exported(system, weights, tmp_path)
    theirs = tokenizer("one", text_target="1")
    assert tokenizer.convert_ids_to_tokens(theirs["input_ids"][-2:]) == ["</s>", "[intent]"]
    assert tokenizer.convert_ids_to_tokens(theirs["labels"][-2:]) == ["</s>", "[snippet]"]
    assert pairs.source.columns["input_ids"].tolist() == theirs["input_ids"]
    assert pairs.target.columns["next_ids"].tolist() == theirs["labels"]
    np.testing.assert_array_equal(open_system(tmp_path).load()["words/embedding"], weights["words/embedding"])


@pytest.mark.parametrize("architecture", ["bart", "mbart"])
def test_code_comes_back_from_its_pieces(tiny_code_model, architecture):
    system = open_system(tiny_code_model(architecture))
    target = system.encode(EXAMPLES, Counter()).target
    written = [system.code_of(pieces.tolist(), "") for pieces in target.split(target.columns["next_ids"])]
    assert written == [code for _, code in PAIRS]


@pytest.mark.parametrize("code", ["x = 1 # it's\nprint('a')", "s = '''a\n    b'''\nf(s, '\\n')", "f('#') # end"])
def test_line_marks_are_restored_after_comments_and_in_long_strings(code):
    assert "\n" not in mark_lines(code)
    assert restore_lines(mark_lines(code)) == code


def test_what_is_cut_or_left_out_is_counted(tiny_code_model):
    system, changes = open_system(tiny_code_model("mbart"), max_length=24), Counter()
    odd = [TextExample("long", "en", "a" * 200, label="x"), TextExample("unknown", "en", "a", label="'я'")]
    assert len(system.encode([*EXAMPLES[:2], *odd], changes)) == 3
    assert changes == {
        "pairs left out for code over 24 pieces": 1,
        "pairs whose code has unknown pieces": 1,
        "sources cut to 128 pieces": 1,
    }


def test_damaged_weights_and_other_models_are_refused(tiny_code_model):
    system = open_system(tiny_code_model("bart"), max_length=8)
    weights = system.load()
    weights["decoder/layers/0/expand/bias"] *= np.nan
    with pytest.raises(UserError, match="NaN"):
        system.write(weights, ["a"], Counter(), "")
    with pytest.raises(UserError, match="needs a BART or an mBART"):
        open_system(tiny_code_model("bert"))
    with pytest.raises(UserError, match=r"Generate.max_length is 300"):
        open_system(tiny_code_model("bart"), max_length=300)


@pytest.mark.hub
def test_bart_base_matches_pytorch():
    system = open_system("facebook/bart-base", label_smoothing=0.2, max_length=32, tokens=480)
    weights = system.load()
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained("facebook/bart-base").eval()
    check_logits(system, weights, theirs, [[0, 1, 2, 3]], 2e-3)
    intents = [
        "Sort the list `rows` by <mask>.",
        "My friends are <mask> but they eat too many carbs.",
        "open file 'data.txt' and <mask> every line of it that does not begin with a number or end in a full stop",
        "yes",
        "The capital of <mask> is Paris.",
    ]
    ours = system.generator(weights, Sequences.from_lists(input_ids=system.tokenizer(intents)["input_ids"]))
    settings = system.generation_settings() | {"no_repeat_ngram_size": 0}
    assert ours == their_outputs(theirs, system.tokenizer, intents, **settings)


def test_mbart_50_names_the_language_first_as_its_tokenizer_does(tiny_code_model, tmp_path):
    model = shutil.copytree(tiny_code_model("mbart"), tmp_path / "model")
    vocabulary = transformers.AutoTokenizer.from_pretrained(model).get_vocab()
    pieces = [(piece, -1.0) for piece in sorted(vocabulary, key=vocabulary.get)]
    tokenizer = transformers.MBart50Tokenizer(vocab=pieces)
    tokenizer.save_pretrained(model)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(model)
    theirs.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    theirs.save_pretrained(model)
    system = open_system(model)
    weights, pairs = system.load(), system.encode(EXAMPLES[:1], Counter())
    (tmp_path / "exported").mkdir()
    theirs, tokenizer = exported(system, weights, tmp_path / "exported")
    expected = tokenizer(PAIRS[0][0], text_target=PAIRS[0][1])
    assert expected.input_ids[0] == tokenizer.convert_tokens_to_ids("en_XX")
    assert pairs.source.columns["input_ids"].tolist() == expected.input_ids
    assert pairs.target.columns["next_ids"].tolist() == expected.labels
    check_logits(system, weights, theirs, [[0, 3], [1, 2]], 1e-4)
    assert open_system(tmp_path / "exported").source_frame == system.source_frame
    changes, intents = Counter(), [TextExample("", language, "one", label="1") for language in ("es", "jpn", "yo")]
    source = system.encode(intents, changes).source
    assert tokenizer.convert_ids_to_tokens(source.columns["input_ids"][source.starts]) == ["es_XX", "ja_XX", "en_XX"]
    assert +changes == {"intents in yo, which the model has no code for, marked as en_XX": 1}
