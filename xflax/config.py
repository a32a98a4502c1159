"""The settings of a run, as frozen dataclasses that check their own types and ranges.

A gin line `Train.epochs = 3` sets the field of that name; a library user passes `Train(epochs=3)`.
The comment above a field is its meaning in docs/settings.md, which `python scripts/write_reference.py` writes.
"""

import dataclasses
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from xflax.errors import UserError
from xflax.references import recordable
from xflax.section import Code, Layers, Section

__all__ = [
    "Adapter", "Cloze", "Columns", "Data", "Execution", "Experiment", "Generate", "Mesh", "Model", "Pretrain",
    "Retrieval", "Run", "Search", "Slots", "Span", "Tae", "Train", "Transfer", "Tranx",
]  # fmt: skip

# Model.name of a system that starts from random weights.
NO_MODEL = "none"


def _setting(default: Any, *, least: float | None = None, below: float | None = None, free: bool = False) -> Any:
    """A `free` setting cannot change the results, so it may differ when a run resumes."""
    return field(default=default, metadata={"least": least, "below": below, "free": free})


@dataclass(frozen=True, kw_only=True)
class Run(Section):
    """What to run and where to write it. One value serves all the tasks."""

    # The tasks to run, in order.
    tasks: tuple[str, ...] = ()
    # Whose languages, averages and submission the tasks have that XTREME and XTREME-R share.
    edition: Literal["xtreme", "xtreme-r"] = "xtreme"
    # The run's folder: a new or empty one, or one to resume. None is `runs/<config name>`. The flag is --out.
    out: str | None = _setting(None, free=True)
    # The languages to score. None is all that are present; missing ones are named, and the average is marked partial.
    # The flag is --languages.
    languages: tuple[str, ...] | None = None
    # Only the first examples of every split. The result is marked partial. The flag is --limit.
    limit: int | None = _setting(None, least=1)
    # Whether udpos is scored as seqeval 0.0.12 did for the XTREME paper. Later versions confuse SCONJ with CCONJ.
    paper_era_udpos: bool = _setting(False, free=True)
    # Whether the sixth to tenth train steps are traced into `tensorboard/<task>/plugins/profile/`. The flag is
    # --profile.
    profile: bool = _setting(False, free=True)
    # Whether `details/`, the page and `items/` hold the texts of test items. None: `items/` does, and the other two
    # only for public benchmarks.
    quote_examples: bool | None = _setting(None, free=True)
    # 'name@revision' for a model or adapter on the hub. Any other is taken at the cached commit, or else the newest. A
    # run adds the commits that it finds, and keeps to them.
    revisions: tuple[str, ...] = _setting((), free=True)
    # The modules that gin's `import` lines name.
    imports: tuple[str, ...] = ()
    # Folders in which to look for those modules. A run records that of each gin file that imports one.
    import_paths: tuple[str, ...] = _setting((), free=True)


@dataclass(frozen=True, kw_only=True)
class Data(Section):
    """Where the data lies, and how your own is read."""

    # The data: a folder, an archive, one table, or `hf://datasets/OWNER/NAME`. None is the cache, into which a
    # benchmark's files are downloaded. The flag is --data.
    folder: str | None = _setting(None, free=True)  # Free because the hashes are compared instead.
    # The split that is predicted and scored. A score on 'dev' is marked partial.
    split: Literal["test", "dev"] = "test"
    # Whether files that the folder lacks are downloaded into the cache.
    download: bool = _setting(True, free=True)
    # A URL or a folder, laid out like the cache's `downloads/`, to download from in place of any other host.
    mirror: str | None = _setting(None, free=True)
    # TensorFlow Datasets that are already prepared, with commas between them: names in `$TFDS_DATA_DIR`, or paths.
    tfds: str | None = None
    # Where your own files lie in the folder, such as 'stsb-{language}-{split}.csv'. None looks for the usual layouts.
    pattern: str | None = None
    # Python's name for the encoding of your own files that have no byte order mark.
    encoding: str = "utf-8"
    # Whether your own texts are brought to Unicode's NFC before the tokenizer sees them.
    compose_accents: bool = False
    # The name of each tag that your files give as a number, from 0.
    tag_names: tuple[str, ...] = ()
    # The labels that mark an example as having none, which leaves it out. None: - and -1, where they are no class.
    no_label: tuple[str, ...] | None = None
    # Whether each label is one class as it is written, even if it looks like a score or a list.
    labels_are_classes: bool = False
    # Whether labels that differ only in case, width or a final full stop are one. None refuses such labels.
    merge_labels: bool | None = _setting(None, free=True)  # Free because the examples are compared instead.
    # Whether a tag with no B- or I- marks one word, or a run of such tags marks one span. None refuses data for which
    # it matters.
    bare_tags: Literal["words", "spans"] | None = _setting(None, free=True)  # Free for the same reason.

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
    """The model, and how it is computed."""

    # The checkpoint to start from: a Hugging Face name or a folder. For TranX, 'none' is random weights, and a saved
    # folder brings its own widths, grammar and vocabulary. The flag is --model.
    name: str = "google-bert/bert-base-multilingual-cased"
    # An NNX encoder of your own, in place of the pretrained one. Model.name then gives only the tokenizer.
    module: Code = None
    # Whether the input is lower-cased, on top of what the tokenizer does.
    lowercase: bool = False
    # Which counts where they disagree: tokenizer.json, as in Transformers 4, or the class that Transformers 5 builds in
    # its place.
    tokenizer: Literal["file", "class"] = "file"
    # Whose special tokens and type ids: the tokenizer's, or those of XTREME's scripts. 'auto' is 'xtreme' for XTREME's
    # tasks with BERT, DistilBERT, RoBERTa, XLM-R or XLM, and for a model or task adapter that was saved with them.
    special_tokens: Literal["auto", "tokenizer", "xtreme"] = "auto"
    # Replaces the checkpoint's main dropout rate, and its others that are above 0. 0 turns dropout off. TranX has it on
    # the decoder's output, which is also fed back.
    dropout: float | None = _setting(None, least=0, below=1)
    # In place of Model.dropout, on attention weights.
    attention_dropout: float | None = _setting(None, least=0, below=1)
    # What is computed in. 'auto' is bfloat16 on accelerators, and float32 on a CPU. Weights, LayerNorm's statistics,
    # softmax and logits stay float32.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    # XLA's attention or the fused kernel. 'auto' takes the kernel where a trial on the device finds it right and fast.
    attention: Literal["auto", "xla", "fused"] = _setting("auto", free=True)
    # Whether activations are computed again in the backward pass. It saves memory, and costs a second forward pass.
    remat: bool = _setting(False, free=True)
    # A scan over like layers compiles sooner, and unrolled layers run faster. 'auto' weighs the two for this run.
    # Results differ only by rounding.
    layers: Literal["auto", "scan", "unroll"] = _setting("auto", free=True)


@dataclass(frozen=True, kw_only=True)
class Train(Section):
    """The optimiser, its schedule, dev scores and checkpoints."""

    # Passes over the training data. 0 predicts with the model as it is, which needs a fine-tuned head.
    epochs: float = _setting(3.0, least=0)
    # The number of steps, in place of Train.epochs. Of the two, the later binding holds.
    steps: int | None = _setting(None, least=0)
    # The rate at the end of the warm-up.
    learning_rate: float = _setting(2e-5, least=0)
    # Sequences in a step, over all devices. A QA window, or a part of a split sentence, is one sequence. For multiple
    # choice it counts questions, and for search pairs.
    batch_size: int = _setting(32, least=1)
    # Decides shuffling, dropout, new weights and the few-shot draw.
    seed: int = _setting(42, least=0, below=2**32)
    # Pieces in a sequence, special ones included; for TranX, words. A longer text is cut or split, and counted.
    max_length: int = _setting(128, least=8)
    # Steps over which the rate rises linearly.
    warmup_steps: int = _setting(0, least=0)
    # In place of Train.warmup_steps: this share of all the steps, rounded up. Of the two, the later binding holds.
    warmup_share: float | None = _setting(None, least=0, below=1)
    # After the warm-up the rate falls to 0 along a line or half a cosine, or stays constant.
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    # The step at which a falling schedule reaches 0 and training ends, if the epochs last that long.
    decay_steps: int | None = _setting(None, least=1)
    # In place of Train.learning_rate, for the encoder and its embeddings.
    encoder_learning_rate: float | None = _setting(None, least=0)
    # An optax optimiser in place of AdamW.
    optimizer: Code = None
    # AdamW's weight decay. Biases and LayerNorm do not decay.
    weight_decay: float = _setting(0.0, least=0)
    # The decay of AdamW's first moment.
    adam_beta1: float = _setting(0.9, least=0, below=1)
    # The decay of AdamW's second moment.
    adam_beta2: float = _setting(0.999, least=0, below=1)
    # What AdamW adds to the root of its second moment.
    adam_epsilon: float = _setting(1e-8, least=0)
    # The most that the gradients' global norm may be. 0 turns clipping off.
    clip_norm: float = _setting(1.0, least=0)
    # What of an encoder stays as loaded: the word table, all embeddings, or those and this many of the lowest layers.
    freeze: Literal["words", "embeddings"] | int | None = _setting(None, least=0)
    # Polyak averaging: each step's share in the running mean that is evaluated and saved. It needs several times 1 /
    # polyak steps to forget the start. 0 turns it off.
    polyak: float = _setting(0.0, least=0, below=1)
    # Scores dev every so many steps and at the end, and keeps the best state. 0, or a run no longer than this, keeps
    # the last. A dev set is scored at the end even so.
    eval_every: int = _setting(0, least=0)
    # After this many evaluations with no gain, go back to the best weights and halve the rate. Adam's moments stay. 0
    # turns it off.
    patience: int = _setting(0, least=0)
    # The first evaluations, which patience does not count.
    grace: int = _setting(0, least=0)
    # Training ends when patience has run out this many times.
    trials: int = _setting(5, least=1)
    # Computes each step in this many parts. It saves memory and leaves the batch size alone; random masks are drawn
    # differently.
    accumulation: int = _setting(1, least=1, free=True)
    # Steps between checkpoints. 0 turns all checkpoints off, those on a signal and at the last step too.
    checkpoint_every: int = _setting(2000, least=0, free=True)
    # Also save when this long has passed. 0 is never.
    checkpoint_minutes: float = _setting(15.0, least=0, free=True)
    # How many are kept. The oldest goes only after a new one is finished, so leave room for one more.
    keep_checkpoints: int = _setting(2, least=1, free=True)
    # Tokens in a prediction batch; None goes by the device. It does not change float32 scores. In a beam search it is
    # the pieces in the key-value cache, which sets how many searches run at once.
    eval_batch_tokens: int | None = _setting(None, least=1, free=True)

    def total_steps(self, examples: int) -> int:
        if self.steps is not None:
            return self.steps
        steps = math.ceil(round(self.epochs * math.ceil(examples / self.batch_size), 6))
        return min(steps, self.decay_steps or steps)


@dataclass(frozen=True, kw_only=True)
class Mesh(Section):
    """How many devices lie along each axis. One axis may be -1: all that the others leave."""

    # Splits a batch's rows and the optimiser's state.
    data: int = _setting(-1, least=-1, free=True)
    # Splits those and the weight matrices.
    fsdp: int = _setting(1, least=-1, free=True)
    # Splits the weight matrices, and not the rows.
    tensor: int = _setting(1, least=-1, free=True)
    # Whether GPUs must give the same bits for the same seed. Other devices always do.
    deterministic: bool = _setting(True, free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 in (self.data, self.fsdp, self.tensor) or self.fsdp == self.tensor == -1:
            raise UserError("Mesh sizes must be positive, and only one of Mesh.fsdp and Mesh.tensor may be -1.")


@dataclass(frozen=True, kw_only=True)
class Span(Section):
    """Question answering."""

    # How far the starts of a context's windows advance, in pieces. Transformers' `stride` is the overlap instead.
    window_step: int = _setting(128, least=1)
    # In pieces. A longer question is cut.
    max_question_length: int = _setting(64, least=1)
    # The longest answer that is predicted, in pieces.
    max_answer_length: int = _setting(30, least=1)
    # The starts, and the ends, that are kept in each window.
    top_k: int = _setting(20, least=1)


@dataclass(frozen=True, kw_only=True)
class Retrieval(Section):
    """Finding translations, and `xflax embed`. Nothing is trained."""

    # A sentence's vector: the mean of its states, its first state, or what a sentence-transformers folder's modules
    # give. None is 'model' for your own data and `xflax embed`, if the folder has modules and no layer is named, and
    # else 'mean'.
    pooling: Literal["mean", "first", "model"] | None = None
    # A text that goes before each sentence, on both sides, in place of the folder's prompts. E5 needs 'query: '.
    prompt: str | None = None
    # Which of a sentence-transformers folder's prompts goes before each sentence. None is the one that the folder
    # names.
    prompt_name: str | None = None
    # The layer that is pooled, at which the encoder stops. 0 is the embeddings. None is the last, or for 'mean' two
    # thirds of the way up, which is XTREME's 8 for mBERT.
    layer: int | None = _setting(None, least=0)
    # Whether every layer is scored too, from one pass. Memory grows with the number of layers.
    all_layers: bool = False
    # The size of the neighbourhood in BUCC's margin.
    neighbours: int = _setting(4, least=1)


@dataclass(frozen=True, kw_only=True)
class Search(Section):
    """A dual encoder."""

    # A text's vector. 'pooler' is the first state after BERT's or RoBERTa's dense layer, where the model has one.
    # 'auto' is a sentence-transformers folder's own, or else the mean.
    pooling: Literal["auto", "pooler", "first", "mean"] = "auto"
    # What cosines are multiplied by in the loss, at first. It is learnt.
    scale: float = _setting(20.0, least=1)
    # In pieces. None is Train.max_length, which is the candidates'.
    max_query_length: int | None = _setting(None, least=8)


@dataclass(frozen=True, kw_only=True)
class Slots(Section):
    """Intents with slots, as in MASSIVE."""

    # The weight of the slots' mean loss, beside the intents'.
    loss_weight: float = _setting(1.0, least=0)


@dataclass(frozen=True, kw_only=True)
class Adapter(Section):
    """Bottleneck adapters and LoRA. A setting that would have no effect is refused."""

    # A saved language adapter, kept frozen: an AdapterHub or PEFT folder, a hub name, or a run that trained one.
    # `{language}` in the name stands for the language being read.
    language: str | None = None
    # A saved task adapter, to predict with.
    task: str | None = None
    # Whether the head that is saved beside the adapter is loaded too. A masked-LM head also replaces the tied word
    # embeddings.
    load_head: bool = False
    # The labels of a head that PEFT saved, in the order of its outputs. It keeps none itself.
    labels: tuple[str, ...] = ()
    # The kind of new adapter to train in place of the whole model. The settings below describe it.
    train: Literal["pfeiffer", "houlsby", "lora"] | None = None
    # A bottleneck adapter's width is the model's divided by this.
    reduction: int = _setting(16, least=1)
    # Inside a bottleneck adapter. None is relu for 'pfeiffer', and swish for 'houlsby'.
    activation: Literal["relu", "swish", "gelu"] | None = None
    # Whether an invertible adapter acts on the embeddings, and its inverse in the masked-LM head.
    invertible: bool = False
    # The layers that get no adapter.
    leave_out: Layers = ()
    # The rank of LoRA's update.
    rank: int = _setting(8, least=1)
    # LoRA's update is scaled by alpha / rank.
    alpha: float = _setting(8.0, least=0)
    # What LoRA updates: the ends of modules' names, as in PEFT, or `['all-linear']`. By default the query and value
    # projections, or ModernBERT's Wqkv.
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
    """CodeXGLUE's cloze tests."""

    # Whether the docstring is read before the code, as in CodeXGLUE. MODE-X reads the code alone.
    docstring: bool = True
    # The layers whose adapter is dropped. The invertible adapter stays.
    drop_layers: Layers = ()
    # Whether accuracy is also given for each first dropped layer, and with no adapter.
    drop_study: bool = False


@dataclass(frozen=True, kw_only=True)
class Transfer(Section):
    """Which languages and tasks a model learns from."""

    # What the model trains on and is tested on. The fragments in `gin/settings/` set it.
    setting: Literal["zero-shot", "translate-train", "translate-test", "in-language"] = "zero-shot"
    # The language that is trained on, and that the transfer gap is measured from. None is the task's own, or the only
    # one with training data, or English.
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
    """Writing code, and text to text."""

    # What writes code. 'mbart' takes an mBART or a BART, 't5' a T5 or an mT5, and 'tae' a BERT.
    system: Literal["mbart", "t5", "tranx", "tae"] = "mbart"
    # The corpora to train on, joined in this order.
    data: tuple[CodeCorpus, ...] = ("curated",)
    # Only the first of the mined pairs, which are ranked, for every use of them.
    mined_limit: int | None = _setting(None, least=1)
    # Curated training pairs that are held out as the dev set, if Train.eval_every is set or Data.split is 'dev'.
    dev_size: int = _setting(200, least=1)
    # Which pairs those are. The random choice is the same for every seed and language.
    dev_from: Literal["random", "last"] = "random"
    # The share of each target's probability that is spread over the vocabulary. TranX refuses it.
    label_smoothing: float = _setting(0.0, least=0, below=1)
    # The hypotheses that a search keeps. 1 is greedy.
    beam_size: int = _setting(5, least=1)
    # Of the output, in pieces or for TranX in actions. An output is ended there, and a training pair with a longer one
    # is left out. Both are counted. Train.max_length is the input's.
    max_length: int = _setting(200, least=8)
    # A finished output's log-probability is divided by its length n, or for TAE by (3 + n) / 4, to this power.
    length_penalty: float = _setting(1.0, least=0)
    # For text to text: the task's score, which chooses the checkpoint. All three are always given.
    metric: Literal["chrf", "bleu", "rouge"] = "chrf"
    # For text to text: what goes before each input, such as T5's 'summarize: '.
    prompt: str = ""
    # For text to text: what mBART writes in, for all test sets. None trains a new language token.
    target_language: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pretrain(Section):
    """A first stage of a generator's training, if `data` names any. Its other settings are Train's."""

    # The corpora of the first stage. The second starts with a new optimiser.
    data: tuple[CodeCorpus, ...] = ()
    # Passes over those corpora.
    epochs: float = _setting(80.0, least=0)
    # Pairs in a step of the first stage.
    batch_size: int = _setting(64, least=1)


@dataclass(frozen=True, kw_only=True)
class Tae(Section):
    """The system with a BERT encoder that also auto-encodes mined code."""

    # Layers of the new decoder, which shares BERT's embeddings.
    decoder_layers: int = _setting(4, least=1)
    # Whether a score for copying is added to the logit of each source piece.
    copy_attention: bool = True
    # Mined snippets that each step auto-encodes, for each pair. At 0.5, a batch of 16 is 10 pairs and 5 snippets.
    monolingual_ratio: float = _setting(0.5, least=0)
    # The mined snippets that are auto-encoded have at least this `prob`, or none, and over 4 characters.
    min_probability: float = _setting(0.1, least=0)
    # Whether those snippets send no gradient to the encoder's layers. The shared embeddings still learn from them.
    no_encoder_update: bool = True


@dataclass(frozen=True, kw_only=True)
class Tranx(Section):
    """The system that writes a syntax tree. A saved model brings its own values."""

    # Of the embeddings of words and actions.
    embedding_width: int = _setting(128, least=1)
    # Of the decoder, and of both directions of the encoder together.
    hidden_width: int = _setting(256, least=2)
    # Of the embeddings of the grammar's fields.
    field_width: int = _setting(64, least=1)
    # Of the parent production's embedding, a further input of the decoder. 0 leaves it out.
    parent_production_width: int = _setting(0, least=0)
    # Of the embedding of the field's type, a further input of the decoder. 0 leaves it out.
    field_type_width: int = _setting(0, least=0)
    # How often a word or token must occur to enter the vocabulary. A rarer token can only be copied.
    min_count: int = _setting(3, least=1)
    # The most words, and the most tokens, in the vocabulary.
    max_vocabulary: int = _setting(20_000, least=1)


@dataclass(frozen=True, kw_only=True)
class Execution(Section):
    """How generated programs are run, to score them. These decide no prediction, and may differ on a rerun."""

    # 'bubblewrap' gives each a sandbox. 'none' runs them with all your rights, files and network.
    isolation: Literal["bubblewrap", "none"] = _setting("bubblewrap", free=True)
    # The Python that runs them, with the libraries that they import. None is xflax's own.
    python: str | None = _setting(None, free=True)
    # The most time that one program may take, by the clock and with its imports.
    seconds: float = _setting(10.0, least=0.1, free=True)
    # The most that one program may take: each process's address space, and all its processes and files together.
    megabytes: int = _setting(4096, least=64, free=True)
    # The most processes and threads that one program may have at once.
    processes: int = _setting(64, least=1, free=True)


@dataclass(frozen=True, kw_only=True)
class Columns(Section):
    """Where your own files keep each field: a column's name, or its number from 1. None looks for the usual names."""

    # The text, the words to tag, the query or the generator's input.
    text: str | int | None = None
    # A pair's second text, a sentence's translation, or a query's document.
    second: str | int | None = None
    # The label, number, tags, answers or output. For several labels it may list their columns, as 'joy, anger'.
    label: str | int | None = None
    # The question, for answers and multiple choice.
    question: str | int | None = None
    # The passage in which an answer lies.
    context: str | int | None = None
    # Each example's id, which is optional.
    id: str | int | None = None
    # Parts a file whose path does not say its language. False: the file has no such column.
    language: str | int | Literal[False] | None = None
    # Parts a file whose path does not say its split. False: the file has no such column.
    split: str | int | Literal[False] | None = None
    # What stands between a table's cells. None finds it from the header or the rows.
    separator: str | None = None
    # What parts several labels that are typed in one cell. None: a comma, a semicolon, a bar or a line break.
    between_labels: str | None = None
    # Whether a table has a header. None decides by the usual names.
    header: bool | None = None
    # With a word on each line, whether a line that begins with # may be a comment though it is as wide as a word's.
    comments: bool = True
    # Whether a table has CSV's quoting, or its quotes are text. None decides by the file, and refuses a doubtful one.
    quoted: bool | None = _setting(None, free=True)  # Free because the examples are compared instead.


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
