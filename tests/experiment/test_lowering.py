"""Every step that `xflax plan` knows, lowered for a TPU and a GPU. It needs neither, nor libtpu."""

import re
from types import SimpleNamespace

import jax
import pytest

from tests.helpers import write
from xflax.config import Adapter, Data, Experiment, Generate, Mesh, Model, Span, Train
from xflax.experiment import estimate
from xflax.runtime import fused_attention
from xflax.runtime.layout import Layout

GENERATORS = ("mbart", "tae", "tranx")
CASES = [
    ("xnli", "train predict"),
    ("udpos", "train predict"),
    ("xquad", "train predict"),
    ("tatoeba", "embed"),
    ("cloze_all", "predict"),
    ("language_adapter", "train predict"),
    ("mbart", "train search"),
    ("tae", "train search"),
    ("tranx", "train"),
]


@pytest.fixture
def lowered(monkeypatch, tiny_model, tiny_code_model, tmp_path):
    """lowered(case, platform, target) is each step's StableHLO, as a mesh of that platform's devices would get it."""
    write(tmp_path / "cloze-all/cloze_test_words.txt", "a\nb")
    write(tmp_path / "cloze-all/go/clozeTest.json", '[{"idx": "all-1", "nl_tokens": [], "pl_tokens": ["<mask>"]}]')

    def lower(case, platform, target):
        layout, programs = Layout(Mesh(data=2, fsdp=2), jax.devices()[:4]), {}
        layout.platform, layout.jit = platform, jax.jit

        def export(estimator, step, function, *inputs):
            programs[step.name] = jax.export.export(function, platforms=[target])(*inputs).mlir_module()
            step.fits = True

        monkeypatch.setattr(estimate, "Layout", lambda *_: layout)
        monkeypatch.setattr(estimate.Estimator, "compile", export)
        monkeypatch.setattr(fused_attention, "_verdict", lambda *_: fused_attention._FIT)
        is_code = case in GENERATORS
        model = tiny_code_model("mbart" if case == "mbart" else "bert") if is_code else tiny_model()
        experiment = Experiment(
            task="conala" if is_code else case,
            # Lowering the GPU's kernel takes a GPU's description, which tests/kernels supplies.
            model=Model(
                name="none" if case == "tranx" else str(model), attention="xla" if target == "cuda" else "auto"
            ),
            data=Data(folder=None if is_code else str(tmp_path)),
            train=Train(batch_size=8, steps=100),
            span=Span(max_question_length=16),
            adapter=Adapter(train="pfeiffer") if case == "language_adapter" else Adapter(),
            generate=Generate(system=case if is_code else "mbart", beam_size=2, max_length=64),
        )
        estimate.estimate_task(experiment, [SimpleNamespace(device_memory_bytes_limit=2**34)])
        return programs

    return lower


@pytest.mark.parametrize(("case", "steps"), CASES)
def test_every_step_lowers_for_a_tpu(lowered, case, steps):
    programs = lowered(case, "tpu", "tpu")
    assert list(programs) == steps.split()
    first = next(iter(programs.values()))
    assert "bf16" in first
    assert ("tpu_custom_call" in first) == (case not in GENERATORS)


@pytest.mark.parametrize(("case", "steps"), [case for case in CASES if "train" in case[1]])
def test_on_a_gpu_no_step_adds_to_one_place_twice(lowered, case, steps):
    """XLA would do that in no fixed order or, when told to be repeatable, one value at a time."""
    programs = lowered(case, "gpu", "cuda")
    scatters = re.findall(r'"stablehlo.scatter".*?unique_indices = (\w+)', programs["train"])
    assert list(programs) == steps.split()
    assert set(scatters) == {"true"}


@pytest.mark.parametrize(
    ("platform", "mesh", "is_asked"),
    [("gpu", Mesh(), True), ("gpu", Mesh(deterministic=False), False), ("tpu", Mesh(), False)],
)
def test_only_a_gpu_is_asked_to_be_repeatable_and_xla_knows_the_options(monkeypatch, platform, mesh, is_asked):
    layout, asked, jit = Layout(mesh), {}, jax.jit
    layout.platform = platform
    monkeypatch.setattr(jax, "jit", lambda function, **options: asked.update(options) or jit(function, **options))
    assert layout.jit(lambda x: x + 1)(1) == 2
    assert (asked["compiler_options"] or {}).get("xla_gpu_deterministic_ops", False) is is_asked
