"""Train a Flax model of your own on an XTREME task's English data, and score it in every language."""

import argparse
import json

import jax
import optax
from flax import nnx
from transformers import AutoConfig

import xflax
from xflax.config import Train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tokenizer", default="distilbert/distilbert-base-multilingual-cased")
parser.add_argument("--task", default="udpos", help="udpos or panx")
parser.add_argument("--data", help="without it, the task's files are downloaded")
parser.add_argument("--steps", type=int, default=300)
arguments = parser.parse_args()
task, tokenizer, data = arguments.task, arguments.tokenizer, arguments.data


class Tagger(nnx.Module):
    """Tags a word by its first piece and that piece's two neighbours."""

    def __init__(self, pieces: int, labels: int, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(pieces, 32, rngs=rngs)
        self.convolve = nnx.Conv(32, labels, kernel_size=3, rngs=rngs)

    def __call__(self, batch: dict[str, jax.Array]) -> jax.Array:
        return self.convolve(self.embed(batch["input_ids"]))


@nnx.jit
def train_step(model: Tagger, optimizer: nnx.Optimizer, batch: dict[str, jax.Array]) -> None:
    def loss_of(model: Tagger) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(model(batch), batch["targets"].clip(0))
        return losses.mean(where=batch["targets"] >= 0)

    optimizer.update(model, nnx.grad(loss_of)(model))


# A convolution would reach across the examples of a packed row.
batches = xflax.TrainingBatches(task, tokenizer=tokenizer, data=data, train=Train(steps=arguments.steps), packed=False)
model = Tagger(AutoConfig.from_pretrained(tokenizer).vocab_size, len(batches.labels), nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)
for batch in batches:
    train_step(model, optimizer, batch)

predict = xflax.logits_predictor(model, tokenizer=tokenizer, labels=batches.labels)
scores = xflax.evaluate(task, predict, data=data)
print(json.dumps({name: scores.get(name) for name in ("f1", "avg_f1", "partial_reasons")}, indent=1))
