"""Schemas of the metrics over tags, answers and coreference chains."""

from xflax.metrics.catalogue.numeric import both
from xflax.metrics.catalogue.text import ACCENTS, UNSPACED
from xflax.metrics.kinds import FLAG, FLOAT, NUMBER, TEXT, TEXTS, Answers, Choice, Kind, ListOf, Record, Text
from xflax.metrics.schema import Form, Option, Spec, Variant

REPEATS = {"allow_repeated_ids": Option(FLAG, False, "do not refuse an id with two different entries; the last wins")}
_ANSWERS = UNSPACED | ACCENTS | REPEATS


def _questions(**predicted: Kind) -> Form:
    return {"predictions": Record({"id": TEXT, **predicted}), "references": Record({"id": TEXT, "answers": Answers()})}


SPECS = (
    Spec(
        "seqeval",
        "Precision, recall and F1 of tagged spans.",
        (
            Variant(
                "tagging:seqeval",
                both(ListOf(Text("a tag, such as 'B-PER'", may_be_empty=False), "a list of tags", spaced=True)),
                "per type {precision, recall, f1, number}; "
                "overall_precision, overall_recall, overall_f1, overall_accuracy",
            ),
        ),
        {
            "suffix": Option(FLAG, False, "tags look like PER-B"),
            "scheme": Option(
                Choice("IOB1", "IOB2", "IOE1", "IOE2", "IOBES", "BILOU", "BMES"), None, "only for mode='strict'"
            ),
            "mode": Option(Choice("strict"), None, "count only well-formed spans"),
            "zero_division": Option(Choice("warn", 0, 1), "warn", "the value of 0/0; 'warn' gives 0"),
            "raw_tags": Option(FLAG, False, "take any first letter for a marker, and know only B, I, E and S"),
        },
        notes="By default I- may open a span.",
        differences="BILOU's U- and L- and BMES's M- are read as spans in every mode. Tags with no marker, such as "
        "NOUN or 3, are refused. raw_tags=True gives evaluate's value.",
        ignored=("sample_weight",),
    ),
    Spec(
        "squad",
        "Exact match and token F1 of answers, from 0 to 100.",
        (Variant("question_answering:squad", _questions(prediction_text=TEXT), "exact_match, f1"),),
        _ANSWERS,
        notes="Examples are joined by id, and a question with no prediction scores 0, with a warning. "
        "As in the official scorer, ASCII punctuation and English articles are ignored.",
        aligned=False,
    ),
    Spec(
        "squad_v2",
        "squad with unanswerable questions, from 0 to 100.",
        (
            Variant(
                "question_answering:squad_v2",
                _questions(prediction_text=TEXT, no_answer_probability=FLOAT),
                "exact, f1, total; the same after HasAns_ and NoAns_; "
                "best_exact, best_exact_thresh, best_f1, best_f1_thresh",
            ),
        ),
        {"no_answer_threshold": Option(NUMBER, 1.0, "a higher no_answer_probability abstains"), **_ANSWERS},
        notes="Examples are joined by id, and every question needs a prediction.",
        aligned=False,
    ),
    Spec(
        "cuad",
        "Scores for contract clauses, where a question has several answers.",
        (
            Variant(
                "question_answering:cuad",
                _questions(prediction_text=TEXTS),
                "exact_match and f1, from 0 to 100; aupr, prec_at_80_recall, prec_at_90_recall",
            ),
        ),
        {"curve_of_questions": Option(FLAG, False, "score as evaluate does"), **_ANSWERS},
        notes="Answers match if their word sets overlap by half, or by containment if the id holds 'Parties'. "
        "Predictions have no confidences, so the curve is one point, the precision and recall of all answers, and "
        "aupr is their product. No prediction is right where there is no answer.",
        differences="evaluate's curve joins one point per question, so perfect output gets 0, and an empty list on "
        "either side makes its f1 NaN. It crashes on numpy 2.4.",
        aligned=False,
    ),
    Spec(
        "coval",
        "Coreference scores of one document.",
        (
            Variant(
                "coreference:coval",
                both(ListOf(TEXT, "a sentence, as a list of CoNLL lines")),
                "mentions, muc, bcub, ceafe and lea, each with /recall, /precision and /f1; conll_score, from 0 to 100",
            ),
        ),
        {
            "keep_singletons": Option(FLAG, True, "count chains of one mention"),
            "NP_only": Option(FLAG, False, "leave out verb phrases"),
            "min_span": Option(FLAG, False, "compare mentions by their minimum spans (MINA)"),
            "remove_nested": Option(FLAG, False, "leave out a mention inside another of its chain"),
        },
        notes="The word is the 4th column, its tag the 5th, the parse the 6th, and the chains the last. "
        "NP_only and min_span read the references' parse, and are unverified against the CoVal scorer.",
        differences="min_span works; evaluate crashes. Unbalanced brackets are an error.",
    ),
)
