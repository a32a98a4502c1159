"""PyTorch Transformers' side, with SDPA and fused AdamW. It has a process to itself."""

import collections
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from work import Job, Setup, Tokens

_CLASSES = {
    "tag": transformers.AutoModelForTokenClassification,
    "classify": transformers.AutoModelForSequenceClassification,
    "span": transformers.AutoModelForQuestionAnswering,
    "cloze": transformers.AutoModelForMaskedLM,
}
_STOCK_LINEAR = torch.nn.Linear.forward
# A GPU's training batches are padded to a multiple of this, which aligns the mask and bounds the number of graphs.
_BUCKET = 8
_IGNORED = -100


def _onednn_product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, weight)
        context.has_bias = bias is not None
        return _onednn_product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = context.saved_tensors
        rows = gradient.flatten(0, -2)
        for_bias = rows.sum(0) if context.has_bias else None
        return _onednn_product(gradient, weight.T), _onednn_product(rows.T, x.flatten(0, -2).T), for_bias


def _onednn_linear(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """PyTorch multiplies float32 with MKL, which leaves AVX-512 unused on AMD's processors. Its oneDNN uses it."""
    if layer.training:
        return _OnednnLinear.apply(x, layer.weight, layer.bias)
    if not hasattr(layer, "packed"):
        layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, x[..., 0].numel())
    return _onednn_product(x, layer.packed, layer.bias)


def _keep_distances(encoder: Any) -> None:
    """DeBERTa works its buckets out anew in each step, with a copy from the host that no graph can hold."""
    work_out, by_length = encoder.get_rel_pos, {}

    def kept(states: torch.Tensor, *_: Any) -> torch.Tensor:
        if states.shape[1] not in by_length:
            by_length[states.shape[1]] = work_out(states)
        return by_length[states.shape[1]]

    encoder.get_rel_pos = kept


class Side:
    def _load(self, job: Job, family: str, labels: int) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.job, self.family = job, family
        self.device = torch.device("cuda" if job.on_gpu else "cpu")
        self.dtype = torch.bfloat16 if job.on_gpu else torch.float32
        if job.on_gpu:
            # A graph cannot be captured on the default stream, and is best warmed up on the one that captures it.
            torch.cuda.set_stream(torch.cuda.Stream())
        name = job.experiment.model.name
        # Transformers has no SDPA for DeBERTa.
        attention = "eager" if job.row.architecture == "deberta" else "sdpa"
        model = _CLASSES[family].from_pretrained(name, num_labels=labels, attn_implementation=attention)
        self.model = model.to(self.device, torch.float32)
        if job.row.architecture == "deberta":
            _keep_distances(model.base_model.encoder)

    def describe(self) -> str:
        return f"PyTorch {torch.__version__}, Transformers {transformers.__version__}"

    def _choose_library(self, trial: Callable[[], Any]) -> str:
        """On a CPU, keeps whichever matrix library does `trial` sooner."""
        forwards = {"stock": _STOCK_LINEAR}
        if torch.backends.mkldnn.is_available():
            forwards["oneDNN"] = _onednn_linear
        seconds = dict.fromkeys(forwards, math.inf)
        for name in [*forwards] * 2:
            torch.nn.Linear.forward = forwards[name]
            seconds[name] = min(seconds[name], self._timed(trial)[0])
        best = min(seconds, key=seconds.__getitem__)
        torch.nn.Linear.forward = forwards[best]
        return best

    def _timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        self._wait()
        started, result = time.perf_counter(), work()
        self._wait()
        return time.perf_counter() - started, result

    def _wait(self) -> None:
        if self.job.on_gpu:
            torch.cuda.synchronize()

    def _block(self, tokens: Tokens, places: np.ndarray, is_real: np.ndarray, *others: np.ndarray) -> torch.Tensor:
        """A batch as one array on the host, so that it takes one copy, which the host need not wait for."""
        ids = np.where(is_real, tokens.columns["input_ids"][places], self.model.config.pad_token_id)
        block = torch.from_numpy(np.stack([ids, is_real, *others]).astype(np.int64))
        return block.pin_memory() if self.job.on_gpu else block

    def _mask(self, block: torch.Tensor) -> Any:
        """Ready-made, because Transformers reads a 2D mask on the host to see whether it has any padding."""
        if self.job.row.architecture == "deberta":
            return block[1]
        mask = torch.zeros(block.shape[1:], dtype=self.dtype, device=self.device)
        mask = mask.masked_fill_(block[1] == 0, -1e4)[:, None, None, :]
        if self.job.row.architecture != "modernbert":
            return mask
        places = torch.arange(block.shape[-1], device=self.device)
        is_far = (places[:, None] - places).abs() > self.model.config.sliding_window
        return {"full_attention": mask, "sliding_attention": mask.masked_fill(is_far, -1e4)}

    def _autocast(self) -> torch.autocast:
        # Each weight is cast once in a step, so the cache, which a graph may not use, would save nothing.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.job.on_gpu, cache_enabled=False)

    @torch.no_grad()
    def _predict(self, tokens: Tokens, batches: list[np.ndarray], candidates: Any = None) -> np.ndarray:
        """A value for each token, or for cloze each sequence. Nothing is read back until every batch is under way."""
        results = []
        for members in batches:
            places, is_real = tokens.places(members)
            block = self._block(tokens, places, is_real).to(self.device, non_blocking=True)
            # With no mask, SDPA may use FlashAttention.
            inputs = {"input_ids": block[0], "attention_mask": None if is_real.all() else self._mask(block)}
            if self.family == "cloze":  # Like ours, only at the mask and for the candidates.
                head, at = self.model.lm_head, tokens.columns["is_mask"][places].argmax(1)
                states = self.model.base_model(**inputs).last_hidden_state[np.arange(len(at)), at]
                features = head.layer_norm(torch.nn.functional.gelu(head.dense(states)))
                results.append((members, ..., features @ head.decoder.weight[candidates].T + head.bias[candidates]))
            elif self.family == "tag":
                results.append((places[is_real], is_real, self.model(**inputs).logits.argmax(-1)))
            else:  # The search for the best span, which our side's time includes, is left out.
                output = self.model(**inputs)
                logits = torch.stack([output.start_logits, output.end_logits], -1).float()
                results.append((places[is_real], is_real, logits))
        values = np.concatenate([result.cpu().numpy()[kept] for _, kept, result in results])
        order = np.concatenate([places for places, _, _ in results])
        outputs = np.empty((order.max() + 1, *values.shape[1:]), values.dtype)
        outputs[order] = values
        return outputs


class Inference(Side):
    def prepare(self, setup: Setup, batch_tokens: tuple[int, ...]) -> str:
        """Gives the matrix library."""
        self._load(setup.job, setup.family, setup.labels)
        self.model.load_state_dict({name: torch.tensor(value) for name, value in setup.head.items()}, strict=False)
        self.model.eval().to(self.dtype)
        self.setup = setup
        if setup.batches:
            middle = [setup.batches[len(setup.batches) // 2]]
            return self._choose_library(lambda: self._predict(setup.tokens, middle, setup.candidates))
        for size in batch_tokens:  # A GPU's libraries choose their kernels on first seeing a shape.
            self.predict(size)
        return "stock"

    def predict(self, batch_tokens: int) -> tuple[float, np.ndarray]:
        setup, tokens = self.setup, self.setup.tokens
        return self._timed(
            lambda: self._predict(tokens, setup.batches or tokens.sorted_batches(batch_tokens), setup.candidates)
        )


class Training(Side):
    def prepare(self, setup: Setup, compiled: bool) -> str:
        """Gives the matrix library."""
        self._load(setup.job, setup.family, setup.labels)
        self._begin(setup.tokens, setup.batches)
        if compiled:
            torch._dynamo.config.recompile_limit = 64  # Beyond it, a layer would silently run uncompiled.
            # The layers share one compilation, which takes seconds where the whole model would take minutes.
            encoder = self.model.base_model
            for layer in encoder.layers if self.job.row.architecture == "modernbert" else encoder.encoder.layer:
                layer.compile(dynamic=True)
            self._warm_up()
        if setup.job.row.is_gpu:
            return "stock"
        block = self._batch(setup.batches[0])
        return self._choose_library(lambda: self._step(block))

    def run(self, graphs: bool) -> float:
        """The mean seconds of a step, over the whole run."""
        if graphs:
            self._capture()
        elif self.job.on_gpu:
            self._warm_up(keep_memory=True)
        step = self._replay if graphs else self._step
        seconds, _ = self._timed(lambda: [self._advance(number, step) for number in range(len(self._batches))])
        if not math.isfinite(self._loss.item()):
            raise ArithmeticError("the loss is not finite")
        return seconds / len(self._batches)

    def _begin(self, tokens: Tokens, batches: list[np.ndarray]) -> None:
        self._tokens, self._batches, self._train = tokens, batches, self.job.experiment.train
        self._weights = list(self.model.train().parameters())
        # On the device, where a graph reads the one and writes the other.
        self._rate, self._loss = torch.zeros((), device=self.device), torch.full((), math.nan, device=self.device)
        groups = [
            {"params": [weight for weight in self._weights if (weight.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, self._train.weight_decay), (False, 0.0))
        ]
        self._optimizer = torch.optim.AdamW(groups, self._rate, fused=True, capturable=self.job.on_gpu)

    def _batch(self, members: np.ndarray) -> torch.Tensor:
        places, is_real = self._tokens.places(members, _BUCKET if self.job.row.is_gpu else 1)
        targets = self._tokens.columns["targets"][places] * is_real
        labels = np.where(targets > 0, targets - 1, _IGNORED)
        if self.family == "span":
            labels[:, 0], labels[:, 1] = (targets & 1).argmax(1), (targets & 2).argmax(1)
        return self._block(self._tokens, places, is_real, labels)

    def _advance(self, number: int, step: Callable[[torch.Tensor], None]) -> None:
        warm_up, steps = self._train.warmup_steps, len(self._batches)
        share = number / warm_up if number < warm_up else (steps - number) / (steps - warm_up)
        self._rate.fill_(self._train.learning_rate * share)
        step(self._batch(self._batches[number]))

    def _step(self, block: torch.Tensor) -> None:
        block = block.to(self.device, non_blocking=True)
        if self.family == "span":
            labels = {"start_positions": block[2, :, 0], "end_positions": block[2, :, 1]}
        else:
            labels = {"labels": block[2] if self.family == "tag" else block[2, :, 0]}
        with self._autocast():
            loss = self.model(input_ids=block[0], attention_mask=self._mask(block), **labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, self._train.clip_norm, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=True)
        self._loss.copy_(loss.detach())

    def _shapes(self) -> list[torch.Tensor]:
        """A batch of each shape. The commonest comes first, since the compiler tunes its kernels to that."""
        blocks = [self._batch(members) for members in self._batches]
        by_shape = {block.shape: block for block in blocks}
        return [by_shape[shape] for shape, _ in collections.Counter(block.shape for block in blocks).most_common()]

    def _warm_up(self, keep_memory: bool = False) -> None:
        for block in self._shapes():
            self._step(block)
        self._wait()
        if self.job.on_gpu and not keep_memory:
            torch.cuda.empty_cache()  # Other processes share the GPU.

    def _capture(self) -> None:
        """A graph of the whole step for each shape. None leaves anything in the memory that they share."""
        self._warm_up()  # Whatever happens only once, such as making Adam's moments, must stay out of a graph.
        self._graphs, pool = {}, torch.cuda.graph_pool_handle()
        for block in sorted(self._shapes(), key=torch.numel, reverse=True):
            graph, inputs = torch.cuda.CUDAGraph(), block.to(self.device, copy=True)
            with torch.cuda.graph(graph, pool, torch.cuda.current_stream()):
                self._step(inputs)
            self._graphs[block.shape] = graph, inputs
        for graph, _ in self._graphs.values():  # The first replay uploads it.
            graph.replay()
        self._loss.fill_(math.nan)
        self._shapes()  # Refills the cache of pinned memory, which capturing empties.

    def _replay(self, block: torch.Tensor) -> None:
        graph, inputs = self._graphs[block.shape]
        inputs.copy_(block, non_blocking=True)
        graph.replay()
