"""Small invented data for XTREME's nine tasks, in the layouts that they are distributed in."""

import json
import random

from tests.helpers import write
from xflax.benchmarks.xtreme import languages
from xflax.tasks.language_codes import THREE_LETTER_CODES

UPOS = {"the": "DET", "cat": "NOUN", "dog": "NOUN", "fish": "NOUN", "sees": "VERB", "eats": "VERB"}
UPOS |= {"red": "ADJ", "big": "ADJ", "Anna": "PROPN", "Paris": "PROPN", "in": "ADP", "oddly": "ADV"}
ENTITIES = {"Anna": "B-PER", "Paris": "B-LOC"}
# A hypothesis gives its label away, so that a tiny model can learn the task.
XNLI_CUES = {"yes": "entailment", "no": "contradiction", "maybe": "neutral"}
SIZES = {"train": 48, "dev": 12, "test": 12}


def write_xtreme(root):
    rng = random.Random(0)

    def words(longest=9):
        return rng.choices(list(UPOS), k=rng.randint(3, longest))

    def text(longest=9):
        return " ".join(words(longest))

    def table(path, header, rows):
        write(root / path, "".join("\t".join(map(str, row)) + "\n" for row in [header.split(), *rows]))

    def cues(split):
        return [list(XNLI_CUES)[index % 3] for index in range(SIZES[split])]

    def splits_of(language):
        return SIZES if language in ("en", "de") else ["test"]

    train = [(text(), cue, XNLI_CUES[cue].replace("tion", "tory")) for cue in cues("train")]
    table("xnli/XNLI-MT-1.0/multinli/multinli.train.en.tsv", "premise hypo label", train)
    for split in ("dev", "test"):
        rows = [
            (code, XNLI_CUES[cue], "", "", "", "", text(), cue, 0) for code in languages.XNLI for cue in cues(split)
        ]
        table(f"xnli/XNLI-1.0/xnli.{split}.tsv", "language gold_label a b c d sentence1 sentence2 promptID", rows)
    for code in languages.PAWSX:
        for split in SIZES if code == "en" else ("dev", "test"):
            rows = [(index, text(), cue, index % 2) for index, cue in enumerate(["no", "yes"] * (SIZES[split] // 2))]
            table(
                f"pawsx/x-final/{code}/{split}{'' if split == 'train' else '_2k'}.tsv",
                "id sentence1 sentence2 label",
                rows,
            )
    for code in languages.PANX:
        for split in splits_of(code):
            sentences = [[*words(), "Anna"] for _ in range(SIZES[split])]
            lines = ("".join(f"{code}:{w}\t{ENTITIES.get(w, 'O')}\n" for w in sentence) for sentence in sentences)
            write(root / "panx" / code / split, "\n".join(lines))
            if code in languages.UDPOS:
                blocks = (
                    "".join(f"{n}\t{w}\t_\t{UPOS[w]}\t_\t_\t{n - 1}\tdep\t_\t_\n" for n, w in enumerate(sentence, 1))
                    for sentence in sentences
                )
                write(root / f"udpos/ud-treebanks-v2.5/UD_{code}/{code}_toy-ud-{split}.conllu", "\n".join(blocks))

    def squad(path, *prefixes, count=SIZES["test"]):
        paragraphs = []
        for prefix in prefixes:
            for index in range(count):
                before = text(30) + " "
                question = {"id": f"{prefix}-{index}", "question": "who sees the cat?"}
                question["answers"] = [{"text": "maybe", "answer_start": len(before)}]
                paragraphs.append({"context": f"{before}maybe {text(30)}", "qas": [question]})
        write(root / path, json.dumps({"version": "1.1", "data": [{"paragraphs": paragraphs}]}))

    squad("squad/train-v1.1.json", "squad", count=SIZES["train"])
    squad("tydiqa/tydiqa-goldp-v1.1-train.json", "swahili", "english", count=SIZES["train"])
    for code in languages.XQUAD:
        squad(f"xquad/xquad.{code}.json", code)
    for code in languages.MLQA:
        squad(f"mlqa/MLQA_V1/test/test-context-{code}-question-{code}.json", code)
    for name in languages.TYDIQA_NAMES.values():
        squad(f"tydiqa/tydiqa-goldp-v1.1-dev/tydiqa-goldp-dev-{name}.json", name)

    # A "translation" is the sentence and a full stop, which even a random encoder finds.
    for code in languages.TATOEBA:
        long_code, english = THREE_LETTER_CODES[code], [text() for _ in range(SIZES["test"])]
        write(root / f"tatoeba/tatoeba.{long_code}-eng.eng", "".join(f"{line}\n" for line in english))
        write(root / f"tatoeba/tatoeba.{long_code}-eng.{long_code}", "".join(f"{line} .\n" for line in english))
    for code in languages.BUCC:
        for split in ("sample", "training"):
            english = [text(14) for _ in range(30)]
            foreign = [f"{line} ." for line in english[10:20]] + [text(14) for _ in range(15)]
            stem = f"bucc2018/{code}-en/{code}-en.{split}"
            for side, lines in (("en", english), (code, foreign)):
                write(root / f"{stem}.{side}", "".join(f"{side}-{n:09}\t{line}\n" for n, line in enumerate(lines)))
            write(root / f"{stem}.gold", "".join(f"{code}-{n:09}\ten-{n + 10:09}\n" for n in range(10)))
    return root
