"""Fine-tune an encoder on xflax's packed batches, in a loop of your own. TensorFlow is never imported."""

import argparse

import jax
import optax
from flax import nnx

import xflax
from xflax.config import Train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilbert-base-multilingual-cased")
parser.add_argument("--task", default="quickstart", help="one that classifies or tags")
parser.add_argument("--data", default="configs/samples")
parser.add_argument("--steps", type=int, default=24)
parser.add_argument("--learning-rate", type=float, default=5e-5)
arguments = parser.parse_args()

train = Train(steps=arguments.steps, batch_size=16, max_length=64, seed=0)
batches = xflax.TrainingBatches(
    arguments.task, tokenizer=arguments.model, data=arguments.data, train=train, packed=True
)


class Labeller(nnx.Module):
    def __init__(self, encoder: nnx.Module, labels: int) -> None:
        self.encoder = encoder
        self.head = nnx.Linear(encoder.config.width, labels, rngs=nnx.Rngs(0))

    def __call__(self, batch: dict[str, jax.Array], key: jax.Array | None = None) -> jax.Array:
        return self.head(self.encoder(batch, key))


@nnx.jit
def train_step(model: Labeller, optimizer: nnx.Optimizer, batch: dict[str, jax.Array], key: jax.Array) -> jax.Array:
    def loss_of(model: Labeller) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(model(batch, key), batch["targets"].clip(0))
        return losses.mean(where=batch["targets"] >= 0)

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


model = Labeller(xflax.load_encoder(arguments.model), len(batches.labels))
optimizer = nnx.Optimizer(model, optax.adam(arguments.learning_rate), wrt=nnx.Param)
for step, batch in enumerate(batches):
    print(f"step {step}: loss {train_step(model, optimizer, batch, jax.random.key(step)):.4f}")
