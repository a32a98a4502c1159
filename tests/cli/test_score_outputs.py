"""`xflax score` on what other systems write."""

import csv
import json
import subprocess
import sys

import pytest
from seqeval.metrics import f1_score

import xflax
from tests.helpers import files_in, results_of, write, write_records
from xflax.reporting.export import csv_lines
from xflax.tasks import scoring

N = 12
IDS = [f"q{7 * n % N}" for n in range(N)]
TAGS = [["B-PER", "I-PER", "O"], ["O", "B-LOC", "O"], ["O", "O", "O"]]
# By family: an example, and a prediction that is sometimes right.
FAMILIES = {
    "classify": (lambda n: {"text": f"t {n}", "label": "abc"[n % 3]}, lambda n: "abc"[n % 2]),
    "tag": (lambda n: {"tokens": ["w", "x", f"y{n}"], "tags": TAGS[n % 3]}, lambda n: TAGS[n % 2]),
    "regress": (lambda n: {"text": f"t {n}", "score": n / 2}, lambda n: n % 5 - 1.25),
    "multilabel": (lambda n: {"text": f"t {n}", "labels": ["a", "b c"][: n % 3]}, lambda n: ["a", "b c"][: n % 2]),
    "choice": (lambda n: {"text": f"t {n}", "choice1": "x", "choice2": "y", "label": n // 7}, lambda n: n % 2),
    "span": (
        lambda n: {"question": f"t {n}", "context": "red fox", "answer": "fox"},
        lambda n: "red\nfox"[n % 2 * 4 :],
    ),
    "generate": (lambda n: {"intent": f"t {n}", "snippet": f"print(a, b, {n})"}, lambda n: f"print(a, b, {n // 2})"),
    "text_to_text": (lambda n: {"source": f"t {n}", "target": f"one, two {n}"}, lambda n: f"one, two {n // 2}"),
}


@pytest.fixture
def place(tmp_path, command, monkeypatch):
    monkeypatch.setitem(scoring.intervals.__kwdefaults__, "draws", 20)

    class Place:
        data, run = tmp_path / "data", tmp_path / "run"

        def of(self, family, ids=IDS):
            example, predict = FAMILIES[family]
            self.task, self.answers = f"custom_{family}", [predict(n) for n in range(N)]
            write_records(self.data / "test-de.jsonl", [{"id": key, **example(n)} for n, key in enumerate(ids)])
            self.rows = [{"id": key, "prediction": answer} for key, answer in zip(ids, self.answers, strict=True)]
            self.expected = xflax.evaluate(self.task, lambda _: self.answers, data=self.data, out=self.run)
            return self

        def score(self, given, *flags, status=0):
            path = write_records(tmp_path / "llm.jsonl", given) if isinstance(given, list) else given
            has_labels = any(str(flag).startswith("--labels") for flag in flags)
            against = [] if has_labels else [f"--data={self.data}", f"--task={self.task}"]
            out = command("score", f"--predictions={path}", *against, "--json", *flags, status=status)
            return out if status else json.loads(out)

        def value(self, *arguments):
            return self.score(*arguments)[self.task]["avg_metric"]

    return Place()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_read_in_any_order_and_format(place, tmp_path, family):
    rows, expected = place.of(family).rows[::-1], place.expected["avg_metric"]
    assert 0 < abs(expected) < 100 and place.value(rows) == expected
    for suffix, separator in (("csv", ","), ("tsv", "\t")):
        (path := tmp_path / f"{suffix}/{place.task}/test-de.{suffix}").parent.mkdir(parents=True)
        with path.open("w") as file:
            csv.writer(file, delimiter=separator).writerows(
                [["Prediction", "ID"], *([*r.values()][::-1] for r in rows)]
            )
        assert place.value(tmp_path / suffix) == expected
    rows[0] = rows[0] | {"prediction": None}
    assert "line 1: expected" in place.score(rows, status=2)
    scores = place.score(rows, "--malformed=wrong", f"--out={tmp_path}/llm")
    assert "1 of 12 items are malformed" in scores.pop("warnings")[0]
    assert results_of(tmp_path / "llm")["scores"] == scores
    assert place.score(tmp_path / "llm/predictions", f"--labels={tmp_path}/llm")[place.task] == scores[place.task]


def test_compare_and_report_take_the_folder(place, tmp_path, command):
    place.score(place.of("classify").rows[1:], "--malformed=wrong", f"--out={tmp_path}/llm")
    compared = json.loads(command("compare", place.run, tmp_path / "llm", "--json"))["differences"]
    (average,) = (one for one in compared if one["path"] == [place.task, "avg_metric"])
    assert (average["a"], average["b"]) == pytest.approx((100 * 4 / 12, 100 * 3 / 12))
    command("report", place.run, tmp_path / "llm", f"--out={tmp_path}/page.html")
    assert "1 of 12 items have no row" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_plain_text_as_predict_writes_it(place, tmp_path, family):
    from xflax.tasks.families import FAMILIES as KNOWN

    examples = [xflax.TaggedSentence("", "", ("id", "prediction", "y"))] * N
    text = KNOWN[family].as_text(examples, place.of(family).answers)
    assert place.value(write(tmp_path / "out.txt", text), f"--labels={place.run}") == place.expected["avg_metric"]


def test_missing_repeated_and_unknown_ids_are_never_silent(place):
    rows = place.of("classify").rows
    given = [*rows[1:], {"id": IDS[1], "prediction": "a"}, {"id": "other", "prediction": "a"}, rows[6]]
    refusal, scores = place.score(given, status=2), place.score(given, "--malformed=wrong")
    for cause in ("1 of 12 items have no row ('q0')", "2 ids occur more than once ('q7'", "no test item's ('other'"):
        assert cause in refusal and cause in " ".join(scores["warnings"])
    assert scores[place.task]["avg_metric"] == pytest.approx(100 * 2 / 12)


def test_ids_against_a_run(place, tmp_path):
    rows, labels = place.of("classify").rows, f"--labels={place.run}"
    (items := place.run / "items/custom_classify/de.jsonl").unlink(missing_ok=True)
    assert "--data in place of --labels" in place.score(rows, labels, "--malformed=wrong", status=2)
    for start in (0, 1):
        numbered = [row | {"id": start + n} for n, row in enumerate(rows)][::-1]
        assert place.value(numbered, labels) == place.expected["avg_metric"]
    # From 1, and cut short.
    assert "numbered from 0" in place.score(numbered[1:], labels, "--malformed=wrong", status=2)
    write_records(items, [{"id": key, "text": f"t {n}", "prediction": "c"} for n, key in enumerate(IDS)])
    assert place.value(rows[::-1], labels, f"--out={tmp_path}/llm") == place.expected["avg_metric"]
    own = list(map(json.loads, (tmp_path / "llm/items/custom_classify/de.jsonl").read_text().splitlines()))
    assert [one["prediction"] for one in own] == place.answers and sum(one["right"] for one in own) == 4
    assert "no test item's" in place.score(numbered, labels, status=2)
    assert place.value([row | {"text": f"t {row['id'] - 1}"} for row in numbered], labels) == pytest.approx(100 / 3)
    assert "text of another" in place.score([row | {"text": "t 3"} for row in rows], labels, status=2)


def test_answers_outside_the_label_set_are_counted_and_named(place):
    rows = place.of("classify").rows
    given = [row | {"prediction": "I cannot\nsay"} for row in rows[:2]] + rows[2:]
    scores = place.score(given)
    assert "2 answers are outside the label set, and count as wrong: 'I cannot say' (2)" in scores["warnings"][0]
    assert scores[place.task]["avg_metric"] == pytest.approx(100 * 2 / 12)
    shouted = [rows[0], *(row | {"prediction": "A."} for row in rows[1:])]
    assert "spelt unlike" in place.score(shouted, status=2)
    assert place.value(shouted, "--malformed=wrong") == pytest.approx(100 / 12)
    assert "none of its answers" in place.score([row | {"prediction": 1} for row in rows], status=2)


def test_unknown_types_and_a_short_sentence(place, tmp_path):
    tags = [["B-PERSON", "I-PERSON", "O"], ["O"], *place.of("tag").answers[2:]]
    write(tmp_path / "own/custom_tag/test-de.tsv", "\n".join("\n".join(own) + "\n" for own in tags))
    assert "sentence 2 has 1 tags" in place.score(tmp_path / "own", status=2)
    scores = place.score(tmp_path / "own", "--malformed=wrong")
    assert "2 tags are of unknown types, and count as wrong: 'PERSON' (2)" in scores["warnings"][1]
    gold, tags[1] = [TAGS[n % 3] for n in range(N)], ["O"] * 3
    assert scores[place.task]["avg_f1"] == pytest.approx(100 * f1_score(gold, tags))
    right = sum(a == b for n in range(N) if n != 1 for a, b in zip(gold[n], tags[n], strict=True))
    assert scores[place.task]["avg_token_accuracy"] == pytest.approx(100 * right / 36)


def test_what_would_give_a_plausible_score_is_refused(place):
    rows = place.of("classify").rows
    both = [{"id": row["id"], "label": "abc"[n % 3], "gpt": row["prediction"]} for n, row in enumerate(rows)]
    assert "'label' and 'gpt' could each" in place.score(both, status=2)
    assert place.value(both, "--column=gpt") == place.expected["avg_metric"]
    renamed = [{"index_id": row["id"], "prediction": row["prediction"]} for row in rows[1:] + rows[:1]]
    assert place.value(renamed) == place.expected["avg_metric"]
    unnamed = [{"gold": row["label"], "prediction": row["gpt"]} for row in both[::-1]]
    assert "not the test set's" in place.score(unnamed, status=2)
    assert "how data is read" in place.score(rows, f"--labels={place.run}", "--set=Data.split='dev'", status=2)


def test_choices_from_1_are_refused_even_so(place):
    given = [row | {"prediction": row["prediction"] + 1} for row in place.of("choice").rows]
    assert "count from 1" in place.score(given, "--malformed=wrong", status=2)


def test_a_line_that_was_cut_short(place, tmp_path):
    lines = [json.dumps(row) for row in place.of("classify").rows]
    path = write(tmp_path / "cut.jsonl", "\n".join([lines[0][:-5], *lines[1:]]))
    assert "line 1: invalid JSON" in place.score(path, status=2)
    assert place.value(path, "--malformed=wrong") == 25


def test_one_file_of_several_languages_as_predict_guards_it(place, tmp_path):
    for code in ("de", "fr"):
        write(place.data / f"test-{code}.csv", "text,label\nx,+\ny,=\n")
    rows = [["id", "lang", "prediction"], [1, "fra", "="], [0, "de", "+"], [0, "fra", "="], [1, "de", "="]]
    place.task = "custom_classify"
    scores = place.score(write(tmp_path / "all.csv", csv_lines(rows)))
    assert scores[place.task]["accuracy"] == {"de": 100, "fr": 50}
    assert place.score(tmp_path / "all.csv", "--language=fr")[place.task]["partial"]


def test_rankings_and_rows(place, tmp_path):
    write(place.data / "test-de.csv", "query,document\nq,one\nr,two\n")
    place.task = "custom_search"
    assert place.value([{"id": 1, "prediction": ["one", "two"]}, {"id": 0, "prediction": ["one"]}]) == 75
    write(place.data / "test-de.csv", "de,en\neins,one\nzwei,two\n")
    place.task = "custom_retrieve"
    assert place.value([{"id": 1, "prediction": "?"}, {"id": 0, "prediction": 0}], "--malformed=wrong") == 50


def test_one_object_from_ids_to_answers(place, tmp_path):
    answers = {row["id"]: row["prediction"] for row in place.of("span").rows}
    path = write(tmp_path / "own/custom_span/test-de.json", json.dumps(answers | dict.fromkeys(range(11_000), "")))
    assert place.value(tmp_path / "own") == place.expected["avg_metric"]
    assert place.value(write(path, json.dumps(answers))) == place.expected["avg_metric"]


def test_intents_and_slots(place, tmp_path):
    gold = {"intent": "wake", "slots": ["O", "time", "time"]}
    write_records(tmp_path / "gold/massive/test-de-DE.jsonl", [gold, gold])
    place.task, labels = "massive", f"--labels={tmp_path}/gold"
    assert place.value(write(tmp_path / "out.txt", "wake\tum [time : fünf uhr]\nwake\tum fünf uhr\n"), labels) == 50
    assert place.value([{"id": 1, **gold}, {"id": 0, **gold, "slots": []}], labels, "--malformed=wrong") == 50


def test_a_folder_takes_further_tasks_and_overwrites_nothing(place, tmp_path):
    rows, before = place.of("classify").rows, files_in(place.run)
    assert "already holds" in place.score(rows, f"--out={place.run}", status=2)
    assert files_in(place.run) == before
    assert list(results_of(place.of("tag").run)["tasks"]) == ["custom_classify", "custom_tag"]
    mine = write(tmp_path / "mine/results.json", "{}")
    assert "already holds" in place.score(place.rows, f"--out={mine.parent}", status=2)


def test_a_file_that_is_not_read_is_named(place, tmp_path):
    write_records(tmp_path / "llm/de.jsonl", place.of("classify").rows)
    write(tmp_path / "llm/second-try.csv", "")
    assert "'second-try.csv' is not read" in place.score(tmp_path / "llm")["warnings"][0]


def test_writing_a_run_folder_imports_no_jax(place, tmp_path):
    path = write_records(tmp_path / "llm.jsonl", place.of("classify").rows)
    flags = ["score", f"--predictions={path}", f"--data={place.data}", f"--task={place.task}", f"--out={tmp_path}/llm"]
    program = f"import sys, xflax.cli; sys.exit(xflax.cli.main({flags}) or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("family", "separator"), [("span", "\t"), ("text_to_text", "\t"), ("text_to_text", ","), ("classify", " ")]
)
def test_ids_and_answers_with_no_header(place, tmp_path, family, separator):
    rows = place.of(family).rows[::-1]
    with (path := tmp_path / "llm.tsv").open("w") as file:
        csv.writer(file, delimiter=separator).writerows(row.values() for row in rows)
    scores = place.score(path)
    assert scores[place.task]["avg_metric"] == place.expected["avg_metric"] and "no header" in scores["warnings"][0]


def test_lines_that_may_begin_with_ids_are_not_guessed_at(place, tmp_path):
    def lines(form):
        return write(tmp_path / "llm.txt", "".join(f"{form.format(n)}\n" for n in range(N)))

    place.of("text_to_text")
    assert "more than one cell" in place.score(lines("q{}\tsource\tanswer"), status=2)
    assert "no test item's" in place.score(lines("other{}\tanswer"), status=2)
    assert "warnings" not in place.score(lines("{} one, two"))
    place.of("regress")
    assert "may be an id and an answer" in place.score(lines("{},5"), status=2)


@pytest.mark.parametrize("name", ["text", "hypothesis"])
def test_the_gold_column_is_not_scored_for_the_output_beside_it(place, name):
    rows = place.of("classify").rows
    both = [{"id": row["id"], "label": "abc"[n % 3], name: row["prediction"]} for n, row in enumerate(rows)]
    assert f"'label' and '{name}' could each" in place.score(both, status=2)
    assert place.value(both, f"--column={name}") == place.expected["avg_metric"]
    scores = place.score([row | {"label": row[name], name: f"t {n}"} for n, row in enumerate(both)])
    assert scores[place.task]["avg_metric"] == place.expected["avg_metric"]
    assert "read from 'label'" in scores["warnings"][0]


def test_another_languages_file(place, tmp_path):
    rows, path = place.of("classify").rows, tmp_path / "llm/test-de.jsonl"
    french = [{"id": key, "text": f"fr {n}", "label": "abc"[n % 3]} for n, key in enumerate(IDS)]
    write_records(place.data / "test-fr.jsonl", french)
    write_records(path, [row | {"lang": "fra"} for row in rows])
    for given in (path, path.parent):
        assert "its name says de, but its language column has 'fra'" in place.score(given, status=2)
    write_records(path, [row | {"text": f"fr {n}"} for n, row in enumerate(rows)])
    assert "those of the fr test set" in place.score(path, status=2)
    write_records(path, [row | {"text": "other", "lang": "deu"} for row in rows])
    assert "12 of its 12 texts are no test item's" in place.score(path.parent)["warnings"][0]


def test_a_label_called_none_and_merged_spellings(place, tmp_path):
    labels = ["None", "None", "Hate", "Hate", "hate"]
    write_records(place.data / "test-de.jsonl", [{"text": f"t {n}", "label": one} for n, one in enumerate(labels)])
    rows = [{"id": n, "prediction": one} for n, one in enumerate(labels)]
    place.task, merge = "custom_classify", "Data.merge_labels=True"
    assert place.value(rows, f"--set={merge}", f"--out={place.run}") == 100
    write(place.run / "config.gin", f"Run.tasks = ['custom_classify']\n{merge}\n")
    scores = place.score(rows, f"--labels={place.run}")
    assert scores[place.task]["avg_metric"] == 100 and "1 labels are respelt" in scores["warnings"][0]


def test_the_library_counts_answers_outside_the_label_set(place, tmp_path):
    answers = ["I cannot\nsay", *place.of("classify").answers[1:]]
    scores = xflax.evaluate(place.task, lambda _: answers, data=place.data, out=tmp_path / "llm")
    assert scores["avg_metric"] == 25 and "1 answers are outside the label set" in scores["warnings"][0]
    assert results_of(tmp_path / "llm")["warnings"] == scores["warnings"]


@pytest.mark.parametrize("family", ["classify", "multilabel"])
def test_an_answer_that_echoes_private_text_stays_off_the_page(place, tmp_path, caplog, family):
    echo, answers = "I think the secret plan of Acme is a", place.of(family).answers
    answers = [echo if family == "classify" else [echo], *answers[1:]]
    scores = xflax.evaluate(place.task, lambda _: answers, data=place.data, out=tmp_path / "llm")
    assert "secret plan" in caplog.text and "'<a text>' (1)" in scores["warnings"][0]
    for name in ("report.html", "results.json", f"details/{place.task}.json"):
        assert "secret" not in (tmp_path / "llm" / name).read_text()


def test_one_stray_0_does_not_hide_choices_from_1(place):
    given = [row | {"prediction": n and row["prediction"] + 1} for n, row in enumerate(place.of("choice").rows)]
    assert "count from 1" in place.score(given, "--malformed=wrong", status=2)


@pytest.mark.parametrize(("family", "joint"), [("multilabel", ";"), ("tag", ", "), ("tag", ",")])
def test_lists_as_people_join_them(place, family, joint):
    given = [row | {"prediction": joint.join(row["prediction"])} for row in place.of(family).rows]
    assert place.value(given) == place.expected["avg_metric"]


def test_unanswered_questions_reach_the_results(place, tmp_path):
    answers = {row["id"]: row["prediction"] for row in place.of("span").rows[2:]}
    write(tmp_path / "own/custom_span/test-de.json", json.dumps(answers))
    place.score(tmp_path / "own", out := f"--out={tmp_path}/llm")
    assert "2 of 12 items have no answer" in results_of(tmp_path / "llm")["warnings"][0]
    assert "a folder with a file for each" in place.score(tmp_path / "own", out, status=2)
