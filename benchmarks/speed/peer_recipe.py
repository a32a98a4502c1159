"""A tagging recipe in eager PyTorch, from text to scores. Only the file readers and the scorer are xflax's."""

import itertools
import math
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import transformers
from peer import Training
from work import Job, Tokens

_BATCH_TOKENS = 16_384


class Recipe(Training):
    def scores(self, job: Job, out: Path) -> dict[str, Any]:
        train = job.experiment.train
        self._task, examples = job.read("train", "en")
        self._load(job, "tag", len(self._task.labels))
        # cuDNN builds a plan for each new shape, which a cold run with dynamic padding would not earn back.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(job.experiment.model.name)
        tokens, dev = self.encode(examples), job.read("dev", "en")[1]
        dev_tokens, best, chosen = self.encode(dev), -math.inf, {}
        self._begin(tokens, shuffled_steps(len(tokens.lengths), job))
        steps = len(self._batches)
        for step in range(1, steps + 1):
            self._advance(step - 1, self._step)
            is_due = steps > train.eval_every > 0 and (step % train.eval_every == 0 or step == steps)
            if is_due and (score := self._score(dev, self._tag(dev, dev_tokens), "en")) > best:
                best, chosen = score, {name: weight.clone() for name, weight in self.model.state_dict().items()}
        self.model.load_state_dict(chosen, strict=bool(chosen))
        self.model.save_pretrained(out)
        self._tokenizer.save_pretrained(out)
        scores = {}
        for language in job.experiment.run.languages or self._task.languages:
            if examples := job.read("test", language)[1]:
                tags = self._tag(examples, self.encode(examples))
                (out / f"test-{language}.tsv").write_text(self._task.scorer.format(tags))
                scores[language] = self._score(examples, tags, language)
        return {"steps": steps, "languages": len(scores), "score": fmean(scores.values()), "peer": self.describe()}

    def encode(self, examples: Any) -> Tokens:
        """As XTREME does for XLM-R: a word's first piece has its tag, and a long sentence is split between words."""
        tokenizer, room = self._tokenizer, self.job.experiment.train.max_length - 3
        words = list(dict.fromkeys(word for example in examples for word in example.words))
        found = tokenizer.backend_tokenizer.encode_batch_fast(words, add_special_tokens=False)
        unknown, first, last = [tokenizer.unk_token_id], tokenizer.cls_token_id, tokenizer.sep_token_id
        pieces = {word: one.ids if 0 < len(one) <= room else unknown for word, one in zip(words, found, strict=True)}
        numbers = {label: number for number, label in enumerate(self._task.labels, 1)}
        rows: list[tuple[list[int], list[int]]] = []
        for example in examples:
            rows.append(([], []))
            for word, tag in zip(example.words, example.label, strict=True):
                if len(rows[-1][0]) + len(pieces[word]) > room:
                    rows.append(([], []))
                rows[-1][0].extend(pieces[word])
                rows[-1][1].extend([numbers[tag]] + [0] * (len(pieces[word]) - 1))
        columns = {
            "input_ids": np.array([piece for ids, _ in rows for piece in (first, *ids, last, last)]),
            "targets": np.array([number for _, targets in rows for number in (0, *targets, 0, 0)]),
        }
        return Tokens(columns, np.array([len(ids) + 3 for ids, _ in rows]))

    def _tag(self, examples: Any, tokens: Tokens) -> list[list[str]]:
        self.model.eval()
        with self._autocast():
            numbers = self._predict(tokens, tokens.sorted_batches(_BATCH_TOKENS))[tokens.columns["targets"] > 0]
        self.model.train()
        tags = (self._task.labels[number] for number in numbers.tolist())
        return [list(itertools.islice(tags, len(example.words))) for example in examples]

    def _score(self, examples: Any, tags: list[list[str]], language: str) -> float:
        scorer = self._task.scorer
        return float(scorer.score(tags, scorer.gold(examples), language)[scorer.headline[0]])


def shuffled_steps(count: int, job: Job) -> list[np.ndarray]:
    """The sequences that xflax puts in each step."""
    train = job.experiment.train
    orders = (np.random.default_rng([train.seed, epoch]).permutation(count) for epoch in itertools.count())
    steps = (order[at : at + train.batch_size] for order in orders for at in range(0, count, train.batch_size))
    return list(itertools.islice(steps, train.total_steps(count)))
