"""PyTorch Transformers' side, with SDPA and fused AdamW. It has a process to itself."""

from typing import Any

import numpy as np
import torch
import transformers
from work import Example, Options, Setup, Work, best_rate, peak_host_bytes

_CLASSES = {
    "tag": transformers.AutoModelForTokenClassification,
    "classify": transformers.AutoModelForSequenceClassification,
    "span": transformers.AutoModelForQuestionAnswering,
    "retrieve": transformers.AutoModel,
    "cloze": transformers.AutoModelForMaskedLM,
}
_STOCK_LINEAR = torch.nn.Linear.forward


def _onednn_product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, weight)
        return _onednn_product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x, weight = context.saved_tensors
        rows = gradient.flatten(0, -2)
        return _onednn_product(gradient, weight.T), _onednn_product(rows.T, x.flatten(0, -2).T), rows.sum(0)


def _onednn_linear(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """PyTorch multiplies float32 with MKL, which leaves AVX-512 unused on AMD's processors. Its oneDNN uses it."""
    if layer.training:
        return _OnednnLinear.apply(x, layer.weight, layer.bias)
    if not hasattr(layer, "packed"):
        layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, x[..., 0].numel())
    return _onednn_product(x, layer.packed, layer.bias)


class Hardware:
    def has_gpu(self) -> bool:
        return torch.cuda.is_available()


class Machine:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.device, self.dtype = torch.device("cuda" if options.is_gpu else "cpu"), getattr(torch, options.precision)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()

    def wait(self, *_: Any) -> None:
        if self.options.is_gpu:
            torch.cuda.synchronize()

    def matrix_rates(self) -> dict[str, float]:
        rows = 16_384 if self.options.is_gpu else 2048
        x, weight = (torch.ones(size, 768, dtype=self.dtype, device=self.device) for size in (rows, 3072))
        products = {"stock": lambda: torch.nn.functional.linear(x, weight)}
        if self.device.type == "cpu" and self.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            products["oneDNN"] = lambda: _onednn_product(x, weight)
        return {name: best_rate(call, self.wait, 2 * x.numel() * 3072, self.options) for name, call in products.items()}

    def describe(self) -> str:
        device = f", {torch.cuda.get_device_name()}" if self.options.is_gpu else ""
        return f"PyTorch {torch.__version__}, Transformers {transformers.__version__}{device}"

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if self.options.is_gpu else peak_host_bytes()


class Side(Machine):
    def __init__(self, work: Work, options: Options) -> None:
        super().__init__(options)
        self.work = work
        self._compiled: Any = None

    def load(self, setup: Setup) -> None:
        self.setup = setup
        self.model = self.forward = self._pretrained().to(self.device)

    def use(self, variant: str) -> None:
        """'stock', 'oneDNN' or 'compiled'."""
        torch.nn.Linear.forward = _onednn_linear if variant == "oneDNN" else _STOCK_LINEAR
        if variant == "compiled" and self._compiled is None:
            self._compiled = torch.compile(self._module(), dynamic=True)
        self.forward = self._compiled if variant == "compiled" else self._module()

    def _module(self) -> Any:
        return self.model

    def _pretrained(self) -> Any:
        setup = self.setup
        model = _CLASSES[setup.family].from_pretrained(setup.model, num_labels=setup.labels, attn_implementation="sdpa")
        model.load_state_dict({name: torch.tensor(value) for name, value in setup.head.items()}, strict=False)
        return model

    def _padded(self, batch: list[Example], length: int | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's inputs, and every column."""
        lengths = np.array([len(example["input_ids"]) for example in batch])
        is_real = np.arange(length or lengths.max()) < lengths[:, None]
        columns = {"is_real": torch.tensor(is_real, device=self.device)}
        for name in batch[0]:
            padded = np.full(is_real.shape, self.model.config.pad_token_id if name == "input_ids" else 0)
            padded[is_real] = np.concatenate([example[name] for example in batch])
            columns[name] = torch.tensor(padded, device=self.device)
        inputs = {"input_ids": columns["input_ids"], "attention_mask": columns["is_real"]}
        if "type_ids" in columns and getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = columns["type_ids"]
        return inputs, columns


class Training(Side):
    def load(self, setup: Setup) -> None:
        super().load(setup)
        self._optimizer = torch.optim.AdamW(self.model.train().parameters(), lr=2e-5, weight_decay=0, fused=True)

    def warm_up(self) -> None:
        """Allocates the optimiser's state. Two sequences are enough for that."""
        self._step(self.setup.rounds[0][0][:2], None)

    def run(self, number: int, repeats: int, batching: str = "dynamic") -> tuple[float, None]:
        (batch,) = (self.setup.details["grouped"] if batching == "grouped" else self.setup.rounds)[number]
        self.wait()
        started = self.options.now()
        for _ in range(repeats):
            self._step(batch, self.work.max_length if batching == "padded" else None)
        self.wait()
        return (self.options.now() - started) / repeats, None

    def _step(self, batch: list[Example], length: int | None) -> None:
        inputs, columns = self._padded(batch, length)
        targets = columns["targets"]
        if self.setup.family == "span":
            inputs |= {"start_positions": (targets & 1).argmax(1), "end_positions": (targets & 2).argmax(1)}
        else:
            labels = torch.where(targets > 0, targets - 1, -100)
            inputs["labels"] = labels if self.setup.family == "tag" else labels[:, 0]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            loss = self.forward(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad()


class Inference(Side):
    """Like ours, it stops at Tatoeba's layer, and computes cloze's logits only at the mask and for the candidates."""

    def load(self, setup: Setup) -> None:
        super().load(setup)
        self.model.eval().to(self.dtype)
        if setup.family == "retrieve":
            self.model.encoder.layer, self.model.pooler = self.model.encoder.layer[: setup.details["layer"]], None

    def warm_up(self) -> None:
        self._predict(self.setup.rounds[0][0])

    def run(self, number: int, repeats: int) -> tuple[float, np.ndarray]:
        started = self.options.now()
        outputs = torch.cat([self._predict(batch) for batch in self.setup.rounds[number]]).float().cpu().numpy()
        return self.options.now() - started, outputs

    def _module(self) -> Any:
        return self.model.base_model if self.setup.family == "cloze" else self.model

    @torch.inference_mode()
    def _predict(self, batch: list[Example]) -> torch.Tensor:
        inputs, columns = self._padded(batch)
        output, is_real, family = self.forward(**inputs), columns["is_real"], self.setup.family
        if family == "tag":
            return output.logits.argmax(-1)[is_real]
        if family == "span":  # The search for the best span, which our side's time includes, is left out.
            return torch.stack([output.start_logits, output.end_logits], -1)[is_real]
        if family == "retrieve":
            return torch.nn.functional.normalize((output.last_hidden_state * is_real[..., None]).sum(1))
        head, words = self.model.lm_head, self.setup.details["candidates"]
        features = head.layer_norm(
            torch.nn.functional.gelu(head.dense(output.last_hidden_state[columns["is_mask"] > 0]))
        )
        return features @ head.decoder.weight[words].T + head.bias[words]


class Search(Side):
    def load(self, setup: Setup) -> None:
        super().load(setup)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
        self._stock_forward = self.model.forward

    def use(self, variant: str) -> None:
        super().use(variant)
        self.model.forward = self.forward  # Which is what `generate` calls.

    def warm_up(self) -> None:
        self._generate(self.setup.details["batches"][0], max_new_tokens=3)

    def run(self, number: int, repeats: int) -> tuple[float, list[str]]:
        started = self.options.now()
        outputs = [text for batch in self.setup.details["batches"] for text in self._generate(batch)]
        return self.options.now() - started, outputs

    def _module(self) -> Any:
        return self._stock_forward

    def _pretrained(self) -> Any:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(self.setup.model, attn_implementation="sdpa")
        # The checkpoint's own settings are for summaries, and forbid repeats.
        model.generation_config = transformers.GenerationConfig(**self.setup.details["settings"])
        return model.eval().to(self.dtype)

    @torch.inference_mode()
    def _generate(self, intents: list[str], **settings: Any) -> list[str]:
        inputs = self._tokenizer(intents, padding=True, return_tensors="pt").to(self.device)
        pieces = self.model.generate(**inputs, **settings)
        return self._tokenizer.batch_decode(pieces, skip_special_tokens=True, clean_up_tokenization_spaces=False)
