import json
import shutil
from html.parser import HTMLParser

import pytest

from tests.helpers import write
from xflax.experiment.curves import read_curves
from xflax.formats.cloze import ClozeItem
from xflax.formats.examples import Answer, Bitext, Question, TaggedSentence, TextExample
from xflax.training.events import EventLog

MARKUP = "<img src=x>&amp;\"'</td>"
ARABIC = "BBC تبث الأخبار كل يوم"
TEXTS = [TextExample(str(n), "ar", text, label=label) for n, (text, label) in enumerate([(MARKUP, "a"), (ARABIC, "b")])]
SENTENCES = [TaggedSentence("0", "ar", (MARKUP,), ("B-X",)), TaggedSentence("1", "ar", ("x",), ("O",))]
QUESTIONS = [Question(key, "ar", MARKUP, "one two", (Answer("two", 4),)) for key in "01"]
BITEXT = Bitext("de", {"0": "eins", "1": "zwei"}, {"0": MARKUP, "1": "two"}, (("0", "0"), ("1", "1")))
CLOZE = [ClozeItem(f"all-{n}", "go", (), (MARKUP, "<mask>"), word) for n, word in enumerate("ab")]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts[text] = self.tags[-1] if self.tags else None


@pytest.mark.parametrize(
    ("task", "code", "examples", "predictions", "gold", "predicted"),
    [
        ("custom_classify", "ar", TEXTS, ["b", "b"], "a", "b"),
        ("custom_tag", "ar", SENTENCES, [["O"], ["O"]], ["B-X"], ["O"]),
        ("custom_span", "ar", QUESTIONS, {"0": "one", "1": "Two."}, "two", "one"),
        ("custom_generate", "ar", TEXTS, ["x<y", "b"], "a", "x<y"),
        ("tatoeba", "de", BITEXT, ["1", "1"], "eins", "zwei"),
        ("bucc2018", "de", BITEXT, ["1\t1"], "eins", ""),
        ("cloze_all", "go", CLOZE, {"all-0": "b", "all-1": "b"}, "a", "b"),
    ],
)
def test_each_family_shows_its_errors_as_text(make_run, task, code, examples, predictions, gold, predicted):
    run = make_run("<i>run", task, {code: (examples, predictions)})
    errors = json.loads((run / f"details/{task}.json").read_text())["errors"][code]
    assert (errors["count"], errors["worst"][0]["gold"], errors["worst"][0]["predicted"]) == (1, gold, predicted)
    page = Page(run / "report.html")
    assert any(MARKUP in text for text in page.texts)
    assert {"<i>run", "<b>model"} <= page.texts.keys()
    assert not {"img", "script", "link"} & {tag for tag, _ in page.tags}
    assert all(own["href"].startswith(("#", "data:text/plain")) for _, own in page.tags if "href" in own)


def test_arabic_that_begins_with_a_latin_name_runs_right_to_left(make_run):
    texts = Page(make_run("run", "custom_classify", {"ar": (TEXTS, ["b", "a"])}) / "report.html").texts
    assert (texts[ARABIC][1]["dir"], texts[MARKUP][1]["dir"]) == ("rtl", "ltr")


def test_tables_by_family_script_and_gap_need_only_the_run_folder(make_run, xflax):
    right = {"en": ["a", "b"], "de": ["a", "a"], "nl": ["b", "a"], "ru": ["a", "b"], "xx": ["a", "b"]}
    run = make_run("run", "custom_classify", {code: (TEXTS, labels) for code, labels in right.items()})
    shutil.rmtree(run / "predictions")

    def rows(title):
        return [" ".join(line.split()) for line in xflax("report", run, "--table", title).splitlines()[2:]]

    assert rows("scores by family")[:3] == [
        "Indo-European: Germanic de nl 25.00",
        "Indo-European: Slavic ru 100.00",
        "not listed xx 100.00",
    ]
    assert rows("scores by script")[:2] == ["Cyrillic ru 100.00", "Latin de nl 25.00"]
    assert rows("transfer gap")[0].endswith("62.50 37.50 [0.00, 100.00]")
    assert "Did you mean transfer gap?" in xflax("report", run, "--table=transfer-gap", status=2)


def test_many_runs_make_one_page_even_without_details(make_run, xflax, tmp_path):
    runs = [make_run(f"{name}/out", "custom_classify", {"ar": (TEXTS, ["b", "b"])}) for name in "ab"]
    shutil.rmtree(runs[0] / "details")
    xflax("report", *runs, "--out", tmp_path / "both.html")
    assert {"a/out", "b/out", MARKUP} <= Page(tmp_path / "both.html").texts.keys()
    xflax("report", *runs, "--out", tmp_path / "both.tex")
    assert r"task & a/out & b/out \\" in (tmp_path / "both.tex").read_text()
    assert "names no format" in xflax("report", *runs, "--out", tmp_path / "both.pdf", status=2)


def test_curves_span_a_resumed_run_and_survive_a_cut_file(tmp_path):
    for first, last, loss in ((1, 7, 2.0), (5, 6, 1.0)):
        log = EventLog(tmp_path, first)
        for step in range(first, last + 1):
            log.scalar("train/loss", loss, step)
        log.scalar("dev/score", 9, last)
        log.close()
    newest = max(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:-3])
    assert read_curves(tmp_path) == {"": {"loss": [[1, 2], [2, 2], [3, 2], [4, 2], [5, 1], [6, 1]]}}


def test_the_source_language_is_marked_and_left_out_of_the_targets_and_their_groups(make_run, xflax, tmp_path):
    right = {"eng_Latn": ["a", "b"], "deu_Latn": ["a", "a"], "swh_Latn": ["b", "a"], "zul_Latn": ["a", "b"]}
    scored = {code: (TEXTS, labels) for code, labels in right.items()}
    write(tmp_path / "swahili/labels/custom_classify/source.txt", "swa\n")
    english, swahili = (make_run(name, "custom_classify", scored) for name in ("english", "swahili"))

    def table(title, *runs):
        return " ".join(xflax("report", *runs, "--table", title).split())

    assert "Germanic deu_Latn 50.00 Each" in table("scores by family", english)
    assert "source language (eng_Latn) is left out" in table("scores by family", english)
    assert "zul_Latn 100.00 Indo-European: Germanic deu_Latn eng_Latn 75.00" in table("scores by family", swahili)
    assert "english 100.00° 0.00 50.00 100.00 62.50 50.00 swahili 100.00 0.00° 50.00 100.00 62.50 83.33" in table(
        "scores by language: custom_classify", english, swahili
    )
    own = table("custom_classify", swahili)
    assert "swh_Latn (source) 0.00" in own and "targets 83.33 [" in own and "transfer gap -83.33 [" in own
    again = xflax("score", "--predictions", swahili / "predictions", "--labels", swahili / "labels")
    assert own in " ".join(again.split())
