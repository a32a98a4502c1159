"""Small invented data for XTREME's nine tasks, in the layouts that they are distributed in."""

import json
import random

from tests.helpers import write, write_records
from xflax.benchmarks.xtreme import languages
from xflax.tasks.language_codes import THREE_LETTER_CODES

UPOS = {"the": "DET", "cat": "NOUN", "dog": "NOUN", "fish": "NOUN", "sees": "VERB", "eats": "VERB"}
UPOS |= {"red": "ADJ", "big": "ADJ", "Anna": "PROPN", "Paris": "PROPN", "in": "ADP", "oddly": "ADV"}
ENTITIES = {"Anna": "B-PER", "Paris": "B-LOC"}
# A hypothesis gives its label away, so that a tiny model can learn the task.
XNLI_CUES = {"yes": "entailment", "no": "contradiction", "maybe": "neutral"}
SIZES = {"train": 48, "dev": 12, "test": 12}


def write_xtreme(root, added=None):
    """`added` has further languages by task."""
    added = added or {}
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
    for code in dict.fromkeys([*languages.PANX, *added.get("panx", ()), *added.get("udpos", ())]):
        for split in splits_of(code):
            sentences = [[*words(), "Anna"] for _ in range(SIZES[split])]
            lines = ("".join(f"{code}:{w}\t{ENTITIES.get(w, 'O')}\n" for w in sentence) for sentence in sentences)
            write(root / "panx" / code / split, "\n".join(lines))
            if code in (*languages.UDPOS, *added.get("udpos", ())):
                blocks = (
                    "".join(f"{n}\t{w}\t_\t{UPOS[w]}\t_\t_\t{n - 1}\tdep\t_\t_\n" for n, w in enumerate(sentence, 1))
                    for sentence in sentences
                )
                write(
                    root / f"udpos/{languages.ud_release(code)}/UD_{code}/{code}_toy-ud-{split}.conllu",
                    "\n".join(blocks),
                )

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
    for code in (*languages.XQUAD, *added.get("xquad", ())):
        squad(f"xquad/xquad.{code}.json", code)
    for code in languages.MLQA:
        squad(f"mlqa/MLQA_V1/test/test-context-{code}-question-{code}.json", code)
    for name in languages.TYDIQA_NAMES.values():
        squad(f"tydiqa/tydiqa-goldp-v1.1-dev/tydiqa-goldp-dev-{name}.json", name)

    # A "translation" is the sentence and a full stop, which even a random encoder finds.
    for code in (*languages.TATOEBA, *added.get("tatoeba", ())):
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


def write_xtreme_r(root):
    """The right choice is "yes", and a query shares its three words with its candidate."""
    write_xtreme(root, languages.ADDED)
    rng = random.Random(1)
    texts = list(dict.fromkeys(" ".join(sorted(rng.sample(sorted(set(UPOS) - {"oddly"}), 3))) for _ in range(200)))

    def choices(index, names):
        return {name: "yes" if place == index % len(names) else "no" for place, name in enumerate(names)}

    social = [
        {"context": text, "question": "who?", "correct": "ABC"[n % 3], **choices(n, ["answerA", "answerB", "answerC"])}
        for n, text in enumerate(texts[:48])
    ]
    write_records(root / "siqa/socialIQa_v1.4_trn.jsonl", social)
    copa = [
        {
            "premise": text,
            "question": ("cause", "effect")[n % 3 > 0],
            "label": n % 2,
            **choices(n, ["choice1", "choice2"]),
        }
        for n, text in enumerate(texts[:36])
    ]
    write_records(root / "xcopa/COPA/train.jsonl", copa[12:])
    for code in languages.XCOPA:
        write_records(root / f"xcopa/data/{code}/test.{code}.jsonl", copa[:12])

    paragraphs = [
        {
            "context": f"{text}. no.",
            "sentence_breaks": [[0, len(text) + 1], [len(text) + 2, len(text) + 5]],
            "qas": [{"id": f"q{n}", "question": text, "answers": [{"text": text, "answer_start": 0}]}],
        }
        for n, text in enumerate(texts[:6])
    ]
    for code in languages.XQUAD:
        write(root / f"lareqa/xquad-r/{code}.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))

    def whole(text):
        return [{"start": 0, "end": len(text)}]

    def linked(n, code):
        text, word = texts[n], texts[n].split()[0]
        mention = {"example_id": f"{code}{n}", "entity_id": f"Q{n}"}
        mention["mention_span"] = {"start": 0, "end": len(word), "text": word}
        return {"document_id": f"{code}-{n}", "language": code, "text": text, "sentence_spans": whole(text)}, mention

    entities = [
        {"entity_id": f"Q{n}", "title": "", "description": text, "sentence_spans": whole(text)}
        | {"description_language": ("en", "de")[n % 2]}
        for n, text in enumerate(texts)
    ]
    write_records(root / "mewslix/candidate_set_entities.jsonl", entities)
    pairs = [
        {"contextual_mention": dict(zip(("context", "mention"), linked(n, "en"), strict=True)), "entity": entities[n]}
        for n in range(8, len(texts))
    ]
    write_records(root / "mewslix/wikipedia_pairs-train.jsonl", pairs)
    for code in languages.MEWSLIX:
        articles = [{"context": context, "mentions": [one]} for context, one in (linked(n, code) for n in range(8))]
        write_records(root / f"mewslix/wikinews_mentions/test-{code}.jsonl", articles)
    return root
