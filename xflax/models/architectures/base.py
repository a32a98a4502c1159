"""What sets an architecture apart: its config's keys, its module, its tensors' names, its heads and its tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from flax import nnx

from xflax.errors import UserError
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.flops import FlopCount
from xflax.models.heads import HeadConfig, HeadKind
from xflax.models.layers import ACTIVATIONS
from xflax.models.tokenizer import Tokenizer

Settings = Mapping[str, Any]
# EncoderConfig.max_positions, where only distances count.
UNLIMITED = 2**31
_FINE_TUNED_HEADS: tuple[HeadKind, ...] = ("sequence", "token", "span", "choice")
# In config.json: the kind of head, where no class of Transformers' says it.
HEAD = "xflax_head"


class MaskedHeadNames(NamedTuple):
    hidden: str
    norm: str
    bias_holder: str
    decoder: str


class Architecture(ABC):
    # What Transformers' class names and the encoder's tensor names start with.
    class_prefix: str
    tensor_prefix: str
    # Our module to Transformers', below tensor_prefix. Those of a layer have {} for its number.
    modules: Mapping[str, str]
    # Built as encoder(config, rngs=...).
    encoder: type[nnx.Module] = Encoder
    tokenizer: type[Tokenizer] = Tokenizer
    # Whether a kernel is stored as PyTorch keeps it: (outputs, inputs).
    transposed = True
    # The sequence head's hidden and output layers.
    sequence_head: tuple[str | None, str] = (None, "classifier")
    # The dense layer with tanh that Transformers' bare model has over its first state.
    pooler: str | None = None
    # Whether Transformers' ForMultipleChoice has `choice_modules`. If not, choices are saved as a classifier's.
    has_choice_class = False
    masked_head: MaskedHeadNames | None = None
    span_class = "ForQuestionAnswering"
    # Where the adapters library puts each site's adapters. Empty if it has none for the architecture.
    adapter_sites: Mapping[str, str] = {}
    # Tensors that serve only pre-training, by the start of their names.
    pretraining: tuple[str, ...] = ()

    @abstractmethod
    def encoder_config(self, settings: Settings) -> EncoderConfig:
        """From config.json."""

    def for_checkpoint(self, settings: Settings) -> "Architecture":
        """Itself, unless its tensors' names depend on config.json."""
        return self

    def aliases(self, settings: Settings) -> Mapping[str, str]:
        """Other starts that tensors' names may have, each with the start that it stands for."""
        return {}

    def is_pretrained_with_encoder(self, tensor: str) -> bool:
        """Whether a new head keeps this tensor of the checkpoint's, as BERT's classifier keeps the pooler."""
        return ".pooler." in tensor

    def saved_head(self, settings: Settings) -> HeadKind | None:
        """The kind of fine-tuned head that a checkpoint holds."""
        if settings.get(HEAD) in ("choice", "vector"):
            return settings[HEAD]
        classes = settings.get("architectures") or ()
        return next((kind for kind in _FINE_TUNED_HEADS if self.class_name(kind) in classes), None)

    def head_settings(self, kind: HeadKind | None) -> dict[str, Any]:
        """What `saved_head` reads."""
        return {"architectures": [self.class_name(kind)]} | ({HEAD: kind} if kind in ("choice", "vector") else {})

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        """HeadConfig's options for a kind of head. With none it is one linear layer."""
        return {}

    def choice_options(self, settings: Settings) -> dict[str, Any]:
        return self.head_options(settings, "sequence")

    def choice_modules(self) -> dict[str, str]:
        return self.head_modules("sequence")

    def flops(self, config: EncoderConfig) -> FlopCount:
        return FlopCount.of_encoder(config)

    def class_name(self, kind: HeadKind | None) -> str:
        endings = {"sequence": "ForSequenceClassification", "token": "ForTokenClassification", "masked": "ForMaskedLM"}
        endings["choice"] = "ForMultipleChoice" if self.has_choice_class else endings["sequence"]
        return self.class_prefix + ("Model" if kind in (None, "vector") else endings.get(str(kind), self.span_class))

    def head_modules(self, kind: HeadKind) -> dict[str, str]:
        if kind == "masked" and (names := self.masked_head):
            return {"head/hidden": names.hidden, "head/norm": names.norm, "head": names.bias_holder}
        hidden, output = {"token": (None, "classifier"), "span": (None, "qa_outputs")}.get(kind, self.sequence_head)
        return {"head/output": output} | ({"head/hidden": hidden} if hidden else {})

    def modules_of_head(self, kind: HeadKind) -> dict[str, str]:
        """`head_modules`, and those of the kinds that follow from other facts."""
        if kind == "vector":
            return {"head": "logit_scale"} | ({"head/hidden": self.pooler} if self.pooler else {})
        return self.choice_modules() if kind == "choice" else self.head_modules(kind)

    def head_config(self, settings: Settings, kind: HeadKind, labels: tuple[str, ...]) -> HeadConfig:
        if kind == "vector":
            activation = "tanh" if self.pooler and labels == ("pooler",) else None
            return HeadConfig(kind=kind, labels=labels, activation=activation, takes_mean=labels == ("mean",))
        if kind == "choice":
            return HeadConfig(kind=kind, labels=labels, **self.choice_options(settings))
        if kind == "masked":
            if not self.masked_head:
                raise UserError(f"A {self.class_name(None)} has no masked-LM head, which this task needs.")
            require(settings, tie_word_embeddings=True, asm=False)
        return HeadConfig(kind=kind, labels=() if kind == "masked" else labels, **self.head_options(settings, kind))

    def tensor_name(self, parameter: str, kind: HeadKind | None) -> str:
        """Transformers' name for one of our parameters. The same table serves loading and export."""
        module, _, leaf = parameter.rpartition("/")
        ending = "bias" if leaf == "bias" else "weight"
        if parameter.startswith("head/") and kind:
            return f"{self.modules_of_head(kind)[module]}.{ending}"
        parts = module.removeprefix("encoder/").split("/")
        number, within = (parts[1], parts[2:]) if parts[0] == "layers" else ("", parts)
        if (name := self.modules.get("/".join(within))) is None:
            raise UserError(f"{type(self).__name__}.modules gives no tensor's name for {'/'.join(within)!r}.")
        return f"{self.tensor_prefix}.{name.format(number)}.{ending}".removeprefix(".")


def require(settings: Settings, **supported: Any) -> None:
    for key, value in supported.items():
        if settings.get(key, value) not in (value, None):
            raise UserError(f"{key} = {settings[key]!r} is not supported, only {value!r}.")


def activation_named(name: str) -> str:
    if name not in ACTIVATIONS:
        raise UserError(f"the activation {name!r} is not supported.")
    return name
