"""The settings of a run, as frozen dataclasses that check their own types and ranges.

A gin line `Train.epochs = 3` sets the field of that name; a library user passes `Train(epochs=3)`.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from xflax.errors import UserError
from xflax.references import Reference, recordable

__all__ = [
    "Adapter", "Cloze", "Columns", "Data", "Execution", "Experiment", "Generate", "Mesh", "Model", "Pretrain",
    "Retrieval", "Run", "Search", "Slots", "Span", "Tae", "Train", "Transfer", "Tranx",
]  # fmt: skip

# Model.name of a system that starts from random weights.
NO_MODEL = "none"
# A class or function of the user's. It is held as a Reference, and imported only when a model is built.
Code = Reference | Callable[..., Any] | None


def _setting(default: Any, *, least: float | None = None, below: float | None = None, free: bool = False) -> Any:
    """A `free` setting cannot change the results, so it may differ when a run resumes."""
    return field(default=default, metadata={"least": least, "below": below, "free": free})


@dataclass(frozen=True, kw_only=True)
class Section:
    def __post_init__(self) -> None:
        for entry in dataclasses.fields(self):
            object.__setattr__(self, entry.name, self.checked(entry.name, getattr(self, entry.name)))

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """`value` in the field's own type, if it is of that kind and in range."""
        hint, limits = typing.get_type_hints(cls)[name], cls.__dataclass_fields__[name].metadata
        if hint == Layers:
            return _layer_numbers(f"{cls.__name__}.{name}", value)
        if hint == Code:
            if not (value is None or isinstance(value, str) or callable(value)):
                raise UserError(f"{cls.__name__}.{name} must be an @reference or None, not {value!r}.")
            return None if value is None else Reference.to(value)
        try:
            converted = _as_type(value, hint)
        except TypeError:
            raise UserError(f"{cls.__name__}.{name} must be {_describe(hint)}, not {value!r}.") from None
        if isinstance(converted, int | float):
            if limits.get("least") is not None and converted < limits["least"]:
                raise UserError(f"{cls.__name__}.{name} must be at least {limits['least']}, not {value!r}.")
            if limits.get("below") is not None and converted >= limits["below"]:
                raise UserError(f"{cls.__name__}.{name} must be below {limits['below']}, not {value!r}.")
        return converted


@dataclass(frozen=True, kw_only=True)
class Run(Section):
    """What to run and where to write it. One value serves all the tasks."""

    tasks: tuple[str, ...] = ()
    # Whose languages, averages and submission the tasks have that XTREME and XTREME-R share.
    edition: Literal["xtreme", "xtreme-r"] = "xtreme"
    out: str | None = _setting(None, free=True)
    languages: tuple[str, ...] | None = None
    limit: int | None = _setting(None, least=1)
    paper_era_udpos: bool = _setting(False, free=True)
    profile: bool = _setting(False, free=True)
    # Whether details/ and the page quote the worst errors. None: only those of public benchmarks.
    quote_examples: bool | None = _setting(None, free=True)
    # "name@revision" for a model or adapter on the hub. A run adds the commits that it finds, and keeps to them.
    revisions: tuple[str, ...] = _setting((), free=True)
    # What gin's `import` lines name, and folders to look for it in.
    imports: tuple[str, ...] = ()
    import_paths: tuple[str, ...] = _setting((), free=True)


@dataclass(frozen=True, kw_only=True)
class Data(Section):
    # Free because a resumed run compares the files' hashes instead.
    folder: str | None = _setting(None, free=True)
    split: Literal["test", "dev"] = "test"
    download: bool = _setting(True, free=True)
    mirror: str | None = _setting(None, free=True)
    tfds: str | None = None
    # Where your own files lie in the folder, such as 'stsb-{language}-{split}.csv'. None looks for the usual layouts.
    pattern: str | None = None
    # Of your own files that have no byte order mark.
    encoding: str = "utf-8"
    # Whether your own texts are brought to Unicode's NFC before the tokenizer sees them.
    compose_accents: bool = False
    # The name of each tag that your files give as a number, from 0.
    tag_names: tuple[str, ...] = ()
    # The labels that mark an example as having none, which leaves it out. None: - and -1, where they are no class.
    no_label: tuple[str, ...] | None = None
    # Whether each label is one class as it is written, even if it looks like a score or a list.
    labels_are_classes: bool = False
    # None refuses data for which these two matter. Free because they act through the examples, which are compared.
    # Whether labels that differ only in case, width or a final full stop are one.
    merge_labels: bool | None = _setting(None, free=True)
    # Whether a tag with no B- or I- marks one word, or a run of such tags marks one span.
    bare_tags: Literal["words", "spans"] | None = _setting(None, free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise UserError(
                f"Data.encoding must be Python's name for an encoding, such as 'utf-8' or 'cp1252', "
                f"not {self.encoding!r}."
            ) from None


@dataclass(frozen=True, kw_only=True)
class Model(Section):
    name: str = "google-bert/bert-base-multilingual-cased"
    # An NNX encoder in place of the pretrained one. `name` then gives only the tokenizer.
    module: Code = None
    lowercase: bool = False
    # Which counts where they disagree: tokenizer.json, or the class that Transformers 5 builds in its place.
    tokenizer: Literal["file", "class"] = "file"
    # 'auto' is as in XTREME's scripts for its tasks and the architectures that those know, and else the tokenizer's.
    special_tokens: Literal["auto", "tokenizer", "xtreme"] = "auto"
    dropout: float | None = _setting(None, least=0, below=1)
    # In place of `dropout`, on attention weights.
    attention_dropout: float | None = _setting(None, least=0, below=1)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    attention: Literal["auto", "xla", "fused"] = _setting("auto", free=True)
    remat: bool = _setting(False, free=True)
    # A scan over like layers compiles sooner, and unrolled layers run faster. 'auto' weighs the two for this run.
    layers: Literal["auto", "scan", "unroll"] = _setting("auto", free=True)


@dataclass(frozen=True, kw_only=True)
class Train(Section):
    epochs: float = _setting(3.0, least=0)
    steps: int | None = _setting(None, least=0)
    learning_rate: float = _setting(2e-5, least=0)
    batch_size: int = _setting(32, least=1)
    seed: int = _setting(42, least=0, below=2**32)
    max_length: int = _setting(128, least=8)
    warmup_steps: int = _setting(0, least=0)
    # In place of `warmup_steps`: a share of all the steps.
    warmup_share: float | None = _setting(None, least=0, below=1)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    # The step at which a falling schedule reaches 0 and training ends, if the epochs last that long.
    decay_steps: int | None = _setting(None, least=1)
    # In place of `learning_rate`, for the encoder and its embeddings.
    encoder_learning_rate: float | None = _setting(None, least=0)
    # An optax optimiser in place of AdamW.
    optimizer: Code = None
    weight_decay: float = _setting(0.0, least=0)
    adam_beta1: float = _setting(0.9, least=0, below=1)
    adam_beta2: float = _setting(0.999, least=0, below=1)
    adam_epsilon: float = _setting(1e-8, least=0)
    clip_norm: float = _setting(1.0, least=0)
    # What of an encoder stays as loaded: the word table, all embeddings, or those and this many of the lowest layers.
    freeze: Literal["words", "embeddings"] | int | None = _setting(None, least=0)
    # Polyak averaging: each step's share in the running mean that is evaluated and saved. 0 turns it off.
    polyak: float = _setting(0.0, least=0, below=1)
    eval_every: int = _setting(0, least=0)
    # After this many evaluations with no gain, go back to the best weights and halve the rate. 0 turns it off.
    patience: int = _setting(0, least=0)
    # The first evaluations, which patience does not count.
    grace: int = _setting(0, least=0)
    # Training ends when patience has run out this many times.
    trials: int = _setting(5, least=1)
    accumulation: int = _setting(1, least=1, free=True)
    checkpoint_every: int = _setting(2000, least=0, free=True)
    checkpoint_minutes: float = _setting(15.0, least=0, free=True)
    keep_checkpoints: int = _setting(2, least=1, free=True)
    eval_batch_tokens: int | None = _setting(None, least=1, free=True)

    def total_steps(self, examples: int) -> int:
        if self.steps is not None:
            return self.steps
        steps = math.ceil(round(self.epochs * math.ceil(examples / self.batch_size), 6))
        return min(steps, self.decay_steps or steps)


@dataclass(frozen=True, kw_only=True)
class Mesh(Section):
    """How many devices lie along each axis. One axis may be -1: all that the others leave."""

    data: int = _setting(-1, least=-1, free=True)
    fsdp: int = _setting(1, least=-1, free=True)
    tensor: int = _setting(1, least=-1, free=True)
    # Whether GPUs must give the same bits for the same seed. Other devices always do.
    deterministic: bool = _setting(True, free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 in (self.data, self.fsdp, self.tensor) or self.fsdp == self.tensor == -1:
            raise UserError("Mesh sizes must be positive, and only one of Mesh.fsdp and Mesh.tensor may be -1.")


@dataclass(frozen=True, kw_only=True)
class Span(Section):
    window_step: int = _setting(128, least=1)
    max_question_length: int = _setting(64, least=1)
    max_answer_length: int = _setting(30, least=1)
    top_k: int = _setting(20, least=1)


@dataclass(frozen=True, kw_only=True)
class Retrieval(Section):
    # 'model' is a sentence-transformers folder's own modules. None is that for your own data, and XTREME's 'mean'.
    pooling: Literal["mean", "first", "model"] | None = None
    # What goes before each sentence: a text, or the name of one of the folder's prompts. None is the folder's default.
    prompt: str | None = None
    prompt_name: str | None = None
    # 0 is the embeddings. None is the last, or for 'mean' two thirds of the way up, which is XTREME's 8 for mBERT.
    layer: int | None = _setting(None, least=0)
    all_layers: bool = False
    neighbours: int = _setting(4, least=1)


@dataclass(frozen=True, kw_only=True)
class Search(Section):
    """A dual encoder."""

    # 'pooler' is the first state after BERT's or RoBERTa's pooler. 'auto' is the folder's own, or else the mean.
    pooling: Literal["auto", "pooler", "first", "mean"] = "auto"
    # What similarities are multiplied by in the loss, at first. It is learnt.
    scale: float = _setting(20.0, least=1)
    # In pieces. None is Train.max_length, which is the candidates'.
    max_query_length: int | None = _setting(None, least=8)


@dataclass(frozen=True, kw_only=True)
class Slots(Section):
    # Of the slots' mean loss, beside the intents'.
    loss_weight: float = _setting(1.0, least=0)


# Layer numbers from 0, each written 10 or 'l10'.
Layers = tuple[int | str, ...] | int | str


@dataclass(frozen=True, kw_only=True)
class Adapter(Section):
    # A saved language adapter, kept frozen. {language} in the name stands for the language being read.
    language: str | None = None
    # A saved task adapter, to predict with.
    task: str | None = None
    load_head: bool = False
    # The labels of a head that PEFT saved, in the order of its outputs. It keeps none itself.
    labels: tuple[str, ...] = ()
    # The kind of new adapter to train in place of the whole model. The settings below describe it.
    train: Literal["pfeiffer", "houlsby", "lora"] | None = None
    reduction: int = _setting(16, least=1)
    activation: Literal["relu", "swish", "gelu"] | None = None
    invertible: bool = False
    leave_out: Layers = ()
    # LoRA's update is scaled by alpha / rank. Targets are as in PEFT; by default the query and value projections.
    rank: int = _setting(8, least=1)
    alpha: float = _setting(8.0, least=0)
    targets: tuple[str, ...] = ()

    def faults(self) -> dict[str, bool]:
        """For each refusal, whether it applies: no setting may be given and then have no effect."""
        given = {name for name, value in vars(self).items() if value != getattr(Adapter, name)}
        bottleneck, low_rank = given & {"reduction", "activation", "invertible"}, given & {"rank", "alpha", "targets"}
        return {
            f"Adapter.{min(bottleneck | low_rank, default='leave_out')} describes a new adapter and needs "
            "Adapter.train. A saved adapter keeps its own; Cloze.drop_layers drops its layers.": (
                bool(bottleneck or low_rank or self.leave_out) and not self.train
            ),
            f"Adapter.{min(bottleneck, default='')} does not apply to LoRA.": bool(bottleneck) and self.train == "lora",
            f"Adapter.{min(low_rank, default='')} needs Adapter.train = 'lora'.": bool(low_rank)
            and self.train != "lora",
            "Adapter.labels needs Adapter.load_head = True.": bool(self.labels) and not self.load_head,
        }


@dataclass(frozen=True, kw_only=True)
class Cloze(Section):
    docstring: bool = True
    drop_layers: Layers = ()
    drop_study: bool = False


@dataclass(frozen=True, kw_only=True)
class Transfer(Section):
    setting: Literal["zero-shot", "translate-train", "translate-test", "in-language"] = "zero-shot"
    # The language that is trained on, and that the transfer gap is measured from. None: the task's own, or English.
    source: str | None = None
    # The training languages of translate-train and in-language. None is all that are present.
    languages: tuple[str, ...] | None = None
    # Whose translations of MCoNaLa's intents translate-test reads.
    translator: Literal["flores101", "marianmt", "m2m"] = "flores101"
    # Few-shot transfer: this many labelled examples of each tested language join the training data.
    shots: int = _setting(0, least=0)
    # A task that the run trains first, with its own settings. This one then starts from that model.
    after: str | None = None


CodeCorpus = Literal["curated", "mined", "api"]


@dataclass(frozen=True, kw_only=True)
class Generate(Section):
    system: Literal["mbart", "t5", "tranx", "tae"] = "mbart"
    data: tuple[CodeCorpus, ...] = ("curated",)
    # Only the first of the mined pairs, which are ranked.
    mined_limit: int | None = _setting(None, least=1)
    # Curated training pairs that are held out as the dev set, if Train.eval_every is set.
    dev_size: int = _setting(200, least=1)
    dev_from: Literal["random", "last"] = "random"
    label_smoothing: float = _setting(0.0, least=0, below=1)
    beam_size: int = _setting(5, least=1)
    # Of the code, in pieces or for TranX in actions. Train.max_length is the intent's.
    max_length: int = _setting(200, least=8)
    length_penalty: float = _setting(1.0, least=0)
    # The last three are for text to text. The metric is the task's score, and chooses the checkpoint.
    metric: Literal["chrf", "bleu", "rouge"] = "chrf"
    # What goes before each input, such as T5's 'summarize: '.
    prompt: str = ""
    # What mBART is told to write in. None gives it a new language of its own.
    target_language: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pretrain(Section):
    """A first stage of a generator's training, if `data` names any. Its other settings are Train's."""

    data: tuple[CodeCorpus, ...] = ()
    epochs: float = _setting(80.0, least=0)
    batch_size: int = _setting(64, least=1)


@dataclass(frozen=True, kw_only=True)
class Tae(Section):
    decoder_layers: int = _setting(4, least=1)
    copy_attention: bool = True
    # Snippets that are auto-encoded in each step, for each pair.
    monolingual_ratio: float = _setting(0.5, least=0)
    # Mined snippets below this probability are not auto-encoded.
    min_probability: float = _setting(0.1, least=0)
    # Whether auto-encoding leaves the encoder alone.
    no_encoder_update: bool = True


@dataclass(frozen=True, kw_only=True)
class Tranx(Section):
    embedding_width: int = _setting(128, least=1)
    hidden_width: int = _setting(256, least=2)
    field_width: int = _setting(64, least=1)
    # 0 leaves these two out of the decoder's input.
    parent_production_width: int = _setting(0, least=0)
    field_type_width: int = _setting(0, least=0)
    min_count: int = _setting(3, least=1)
    max_vocabulary: int = _setting(20_000, least=1)


@dataclass(frozen=True, kw_only=True)
class Execution(Section):
    """How generated programs are run, to score them. These decide no prediction, and may differ on a rerun."""

    # 'none' runs them with all your rights, files and network.
    isolation: Literal["bubblewrap", "none"] = _setting("bubblewrap", free=True)
    # The Python that runs them, with the libraries that they import. None is xflax's own.
    python: str | None = _setting(None, free=True)
    # The most that one program may take.
    seconds: float = _setting(10.0, least=0.1, free=True)
    megabytes: int = _setting(4096, least=64, free=True)
    processes: int = _setting(64, least=1, free=True)


@dataclass(frozen=True, kw_only=True)
class Columns(Section):
    """Where your own files keep each field: a column's name, or its number from 1. None looks for the usual names."""

    text: str | int | None = None
    second: str | int | None = None
    label: str | int | None = None
    question: str | int | None = None
    context: str | int | None = None
    id: str | int | None = None
    # These two part a file whose name does not say its language or split. False: the file has no such column.
    language: str | int | Literal[False] | None = None
    split: str | int | Literal[False] | None = None
    separator: str | None = None
    # What parts several labels that are typed in one cell. None: a comma, a semicolon, a bar or a line break.
    between_labels: str | None = None
    header: bool | None = None
    # With a word on each line, whether a line that begins with # may be a comment though it is as wide as a word's.
    comments: bool = True
    # Whether a table has CSV's quoting, or its quotes are text. Free because the examples are compared instead.
    quoted: bool | None = _setting(None, free=True)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """All the settings of one task."""

    task: str
    run: Run = field(default_factory=Run)
    data: Data = field(default_factory=Data)
    model: Model = field(default_factory=Model)
    train: Train = field(default_factory=Train)
    mesh: Mesh = field(default_factory=Mesh)
    span: Span = field(default_factory=Span)
    retrieval: Retrieval = field(default_factory=Retrieval)
    search: Search = field(default_factory=Search)
    slots: Slots = field(default_factory=Slots)
    adapter: Adapter = field(default_factory=Adapter)
    cloze: Cloze = field(default_factory=Cloze)
    transfer: Transfer = field(default_factory=Transfer)
    generate: Generate = field(default_factory=Generate)
    pretrain: Pretrain = field(default_factory=Pretrain)
    tae: Tae = field(default_factory=Tae)
    tranx: Tranx = field(default_factory=Tranx)
    execution: Execution = field(default_factory=Execution)
    columns: Columns = field(default_factory=Columns)
    # Arguments of the user's own classes and functions, such as {"mine.Net.depth": 2}.
    bindings: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "bindings", {key: recordable(key, value) for key, value in self.bindings.items()})

    @property
    def after(self) -> str | None:
        """The task whose model this one starts from. An unscoped Transfer.after reaches that task too, in vain."""
        return None if self.transfer.after == self.task else self.transfer.after

    @property
    def is_tested(self) -> bool:
        """False for a task that is only trained, for another to start from."""
        return self.task in (self.run.tasks or (self.task,))

    def settings(self, *, free: bool = True) -> dict[str, Any]:
        """Values by gin name; with `free=False`, only those that decide the results."""
        return {
            f"{name}.{entry.name}": getattr(getattr(self, name.lower()), entry.name)
            for name, section in SECTIONS.items()
            for entry in dataclasses.fields(section)
            if free or not entry.metadata.get("free")
        } | dict(self.bindings)


SECTIONS: dict[str, type[Section]] = {
    kind.__name__: kind for kind in typing.get_type_hints(Experiment).values() if kind in Section.__subclasses__()
}


def _layer_numbers(setting: str, value: Any) -> tuple[int, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    words = [word.removeprefix("l") for item in items for word in str(item).replace(",", " ").split()]
    if not all(word.isdecimal() for word in words):
        raise UserError(f"{setting} must list layer numbers, such as [10, 11] or ['l10', 'l11'], not {value!r}.")
    return tuple(sorted(set(map(int, words))))


def _as_type(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return _as_type(value, option)
            except TypeError:
                continue
    elif origin is Literal:
        if any(type(value) is type(option) and value == option for option in arguments):
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_as_type(item, arguments[0]) for item in value)
    elif hint is float:
        if type(value) in (int, float) and math.isfinite(value):
            return value
    elif type(value) is hint:
        return value
    raise TypeError


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return "one of " * (len(arguments) > 1) + ", ".join(map(repr, arguments))
    if origin is tuple:
        return f"a list (each {_describe(arguments[0])})"
    if arguments:
        return " or ".join(map(_describe, arguments))
    names = {int: "a whole number", float: "a number", str: "a quoted string", bool: "True or False"}
    return names.get(hint, "None")
