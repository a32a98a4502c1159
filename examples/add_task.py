"""Add a task whose files have a layout of their own, and run it: is a sentence about food?"""

import argparse
from pathlib import Path

import xflax
from xflax.config import Data, Experiment, Model, Run, Train


def read(folder: Path, split: str, language: str) -> list[xflax.TextExample] | None:
    path = folder / f"{split}-{language}.tsv"
    if not path.exists():
        return None
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    return [
        xflax.TextExample(str(number), language, text, label="yes" if topic == "food" else "no")
        for number, (topic, text) in enumerate(rows)
    ]


xflax.register_task("about_food", "classify", read, languages=["en", "de", "es"])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilbert-base-multilingual-cased")
parser.add_argument("--out", default="runs/about_food")
parser.add_argument("--steps", type=int, default=32)
arguments = parser.parse_args()

experiment = Experiment(
    task="about_food",
    run=Run(out=arguments.out),
    data=Data(folder="configs/samples/quickstart"),
    model=Model(name=arguments.model),
    train=Train(steps=arguments.steps, batch_size=16, learning_rate=5e-5, max_length=64),
)
print(xflax.run(experiment)["scores"]["about_food"]["accuracy"])
