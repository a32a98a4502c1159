"""Load a pretrained encoder as an NNX module, and compare sentences with it."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from transformers import AutoTokenizer

import xflax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilbert-base-multilingual-cased")
model = parser.parse_args().model

sentences = ["The cat eats fish.", "Die Katze frisst Fisch.", "The train leaves at noon."]
pieces = AutoTokenizer.from_pretrained(model)(sentences, padding=True, return_tensors="np")
mask = pieces["attention_mask"]
batch = {"input_ids": pieces["input_ids"], "segment_ids": mask, "positions": np.arange(mask.shape[1]) * mask}


@nnx.jit
def embed(encoder: nnx.Module, batch: dict[str, jax.Array]) -> jax.Array:
    total = (encoder(batch) * batch["segment_ids"][..., None]).sum(axis=1)
    return total / jnp.linalg.norm(total, axis=-1, keepdims=True)


vectors = embed(xflax.load_encoder(model), batch)
for sentence, similarity in zip(sentences, vectors @ vectors[0], strict=True):
    print(f"{similarity:.4f}  {sentence}")
