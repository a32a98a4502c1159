"""The readers of XTREME-R's new tasks, the pseudo test sets and the further benchmarks."""

import json
import shutil
from dataclasses import replace

import pytest

import xflax
from tests.helpers import write, write_records
from tests.invented_data import UPOS, write_xtreme_r
from xflax.benchmarks.xtreme.lareqa import sentence_spans
from xflax.errors import UserError
from xflax.gin_files import load_experiments
from xflax.tasks.registry import TASKS, find_task, open_folder, task_of
from xflax.tasks.splits import read_splits


def read(task, root, split, language):
    found = find_task(task, "xtreme-r")
    return found.read(open_folder(found, root), split, language)


def splits_of(config, root, *settings):
    experiment = load_experiments([f"configs/{config}.gin"], [f"Data.folder='{root}'", *settings])[0]
    return read_splits(task_of(experiment), experiment)


def sizes(parts):
    return {code: len(part) for code, part in parts.items()}


@pytest.fixture(scope="module")
def revised(tmp_path_factory):
    return write_xtreme_r(tmp_path_factory.mktemp("revised"))


@pytest.mark.parametrize(
    ("config", "settings", "train", "test"),
    [
        ("further/masakhaner2", ["Run.languages=['yor']"], {"yor": 6876}, {"yor": 1964}),
        ("further/masakhapos", ["Transfer.setting='zero-shot'", "Transfer.source='hau'"], {"hau": 753}, {"swa": 553}),
        ("further/sib200", ["Transfer.source='tha_Thai'"], {"tha_Thai": 701}, {"amh_Ethi": 204, "zho_Hans": 204}),
        ("further/americasnli", ["Train.epochs=0"], {}, {"aym": 750, "nah": 738, "oto": 748}),
        ("further/belebele", ["Train.epochs=0"], {}, {"deu_Latn": 900, "eng_Latn": 900}),
        ("further/massive", [], {"en-US": 11_514}, {"de-DE": 2974, "sw-KE": 2974}),
        ("further/stsb", ["Transfer.source='zh'"], {"zh": 5749}, {"de": 1379, "en": 1379}),
        ("xtreme_r/xcopa", [], {"en": 400}, {"ht": 500, "th": 500}),
    ],
)
def test_the_real_files_have_their_official_counts(shared, config, settings, train, test):
    splits = splits_of(config, shared / "data/further", *settings)
    assert sizes(splits.train) == train
    assert sizes(splits.test).items() >= test.items()
    assert not splits.partial_reasons
    assert not [note for note in splits.notes if "whole files" in note]


def test_copas_two_forms_agree_though_one_counts_from_1(shared, tmp_path):
    source = shared / "data/further/xcopa/copa"
    shutil.copyfile(source / "val.jsonl", tmp_path / "val.jsonl")
    forms = [[replace(one, id="") for one in read("xcopa", root, "dev", "en")] for root in (source, tmp_path)]
    assert forms[0] == forms[1]


def test_lareqas_pool_is_of_all_languages_whichever_are_tested(shared):
    root = shared / "data/further"
    splits = splits_of("xtreme_r/lareqa", root, "Train.epochs=0", "Run.languages=['de']")
    assert (len(splits.pool), sizes(splits.test)) == (1180 + 1276 + 852 + 1196, {"de": 1190})
    assert all({one.language for one in query.label} == {"de", "en", "th", "zh"} for query in splits.test["de"])
    assert splits.partial_reasons == ["the pool lacks ar el es hi ru tr vi, which makes this another task"]

    articles = json.loads((root / "lareqa/xquad-r/en.json").read_text())["data"]
    paragraphs = list(enumerate(one for article in articles for one in article["paragraphs"]))
    theirs = {(n, end) for n, one in paragraphs for _, end in one["sentence_breaks"][:-1]}
    ours = {(n, end) for n, one in paragraphs for _, end in sentence_spans(one["context"])[:-1]}
    assert len(ours & theirs) / len(ours | theirs) > 0.98


def test_mewslis_own_sample_gives_xtreme_rs_queries(shared, revised, tmp_path):
    shutil.copyfile(revised / "mewslix/candidate_set_entities.jsonl", tmp_path / "candidate_set_entities.jsonl")
    sample = shared / "data/further/mewslix/testdata/example_mentions.jsonl"
    shutil.copyfile(sample, tmp_path / "wikinews_mentions-test.jsonl")
    splits = splits_of("xtreme_r/mewslix", tmp_path, "Train.epochs=0")
    assert sizes(splits.test) == {"ar": 2, "en": 1}
    assert splits.test["en"][0].text.startswith("Helsinki: In { Helsinki } , the Finnish trade union for bus and")
    assert splits.test["en"][0].text.endswith("the use of part-time labor.")
    assert "wikinews_mentions-test.jsonl: 3 mentions are of entities that are no candidates, and score 0" in (
        splits.partial_reasons
    )


def test_transfer_from_wikiann_leaves_dates_out_and_says_so(revised, tmp_path):
    shutil.copytree(revised / "panx/en", tmp_path / "panx/en")
    for split in ("train", "test"):
        write(tmp_path / f"masakhaner2/data/swa/{split}.txt", f"Anna B-PER\n{split} B-DATE\nleo I-DATE\n")
    zero_shot = splits_of("further/masakhaner2", tmp_path, "Transfer.setting='zero-shot'")
    assert (sizes(zero_shot.train), len(zero_shot.labels)) == ({"en": 48}, 7)
    assert zero_shot.test["swa"][0].label == ("B-PER", "O", "O")
    assert "test swa: 1 dates count as no entity, since WikiANN has none" in zero_shot.notes
    assert splits_of("further/masakhaner2", tmp_path).test["swa"][0].label == ("B-PER", "B-DATE", "I-DATE")


def test_xtreme_rs_new_languages_are_never_read_from_the_older_treebanks(revised, tmp_path):
    newer = revised / "udpos/ud-treebanks-v2.7/UD_pl/pl_toy-ud-test.conllu"
    older = newer.read_text().split("\n\n")[0] + "\n"
    for name in ("2.5/UD_pl/pl", "2.5/UD_de/de"):
        write(tmp_path / f"ud-treebanks-v{name}_toy-ud-test.conllu", older)
    assert read("udpos", tmp_path, "test", "pl") is None
    for name in ("2.7/UD_pl/pl", "2.7/UD_de/de", "2.7/UD_fr/fr"):
        write(tmp_path / f"ud-treebanks-v{name}_toy-ud-test.conllu", newer.read_text())
    assert [len(read("udpos", tmp_path, "test", code)) for code in ("pl", "de")] == [12, 1]
    assert read("udpos", tmp_path, "test", "fr") is None


def test_any_models_vectors_are_searched(revised):
    def embed(texts):
        return [[word in one.text.partition(".")[0].split() for word in UPOS] for one in texts]

    scores = xflax.evaluate("lareqa", embed, data=revised, languages=["de", "zh"], edition="xtreme-r")
    assert scores["map@20"] == {"de": 100, "zh": 100}


def utterance(locale, text, **fields):
    return {"id": "0", "locale": locale, "partition": "test", "intent": "alarm_set", "annot_utt": text, **fields}


def test_massives_file_holds_all_splits_and_unspaced_words_are_characters(tmp_path):
    rows = [utterance("zh-CN", "[date : 周五] [time : 9] 叫 me"), utterance("zh-CN", "好", partition="train")]
    write_records(tmp_path / "1.1/data/zh-CN.jsonl", rows)
    (example,) = read("massive", tmp_path, "test", "zh-CN")
    assert example.words == ("周", "五", "9", "叫", "me")
    assert example.label == ("alarm_set", "date", "date", "time", "O", "O")
    assert read("massive", tmp_path, "dev", "zh-CN") is None


BELEBELE = {"link": "a", "question_number": 1, "flores_passage": "P", "question": "Q?", "dialect": "eng_Latn"}
BELEBELE |= {f"mc_answer{number}": f"A{number}" for number in (1, 2, 3, 4)}


def test_belebeles_own_shapes_count_from_1(tmp_path):
    write_records(tmp_path / "eng_Latn.jsonl", [BELEBELE | {"correct_answer_num": "4"}])
    header = "\tsplit\tpassage\tquestion\tanswer1\tanswer2\tanswer3\tanswer4\tcorrect_answer_num\n"
    rows = (f'0\t{split}\t"two\nlines ""{split}"""\tQ?\ta\tb\tc\td\t1\n' for split in ("train", "dev", "test"))
    write(tmp_path / "belebele_training_set.tsv", header + "".join(rows))
    splits = splits_of("further/belebele", tmp_path)
    (tested,), (trained,) = splits.test["eng_Latn"], splits.train["eng_Latn"]
    assert (tested.choices[tested.label], trained.label, trained.text) == ("A4", 0, 'two\nlines "train"')
    assert sizes(splits.dev) == {"eng_Latn": 1}
    assert "belebele_training_set.tsv: 1 rows are of neither train nor dev, and are left out" in splits.notes


COPA = {"premise": "P", "choice1": "a", "choice2": "b", "question": "cause"}
NLI = "id\tlanguage\tpremise\thypothesis\tlabel\n"


@pytest.mark.parametrize(
    ("task", "language", "name", "content", "cause"),
    [
        ("sib200", "deu_Latn", "deu_Latn/test.tsv", "index_id\tcategory\ttext\n1\tfood\tx\n", "line 2: .*'food'"),
        ("sib200", "deu_Latn", "deu_Latn/test.tsv", "label\ttext\ntravel\tx\n", "has no 'index_id'"),
        ("masakhaner2", "swa", "swa/test.txt", "a O\nb O\nc B-MISC\n", "line 3: the tag 'B-MISC'"),
        ("masakhapos", "swa", "swa/test.txt", "a NOUN\nb VERB\nc O\n", "line 3: the tag 'O'"),
        ("americasnli", "gn", "test/gn.tsv", NLI + "1\taym\ta\tb\tneutral\n", "line 2: 'language' is 'aym'"),
        ("americasnli", "gn", "test/gn.tsv", NLI + "1\tgn\ta\tb\t2\n", "line 2: 'label' is '2'"),
        ("stsb", "de", "stsb-de-test.csv", "Ein Tag.,Ein Hund.,7.5\nDie Maus.,Das Haus.,1.0\n", "7.5 is not from 0"),
        ("belebele", "eng_Latn", "eng_Latn.jsonl", BELEBELE | {"correct_answer_num": 0}, "count from 0\\?"),
        ("belebele", "deu_Latn", "deu_Latn.jsonl", BELEBELE | {"correct_answer_num": 1}, "'dialect' is 'eng_Latn'"),
        ("xcopa", "et", "test.et.jsonl", COPA | {"label": 2}, "count from 1\\?"),
        ("xcopa", "et", "test.et.jsonl", COPA | {"label": 0, "question": "why"}, "not one of cause, effect"),
        ("massive", "de-DE", "de-DE.jsonl", utterance("de-DE", "[zeit : neun]"), "'zeit' is not one of MASSIVE's 55"),
        ("massive", "de-DE", "de-DE.jsonl", utterance("de-DE", "um [time : neun"), "has a bracket"),
        ("massive", "de-DE", "de-DE.jsonl", utterance("de-DE", "a", intent=7), "'intent' is '7'"),
        ("lareqa", "de", "de.json", {"data": [{"paragraphs": [{"context": "a", "qas": []}]}]}, "not XQuAD's"),
        ("mewslix", "de", "wikinews_mentions-test.jsonl", {}, "holds no candidate_set_entities.jsonl"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, task, language, name, content, cause):
    write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UserError, match=cause):
        read(task, tmp_path, "test", language)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--languages=swa"], "'swa' is not a language of sib200"),
        (["--set=Transfer.source='xx'"], "Transfer.source: 'xx' is not a language"),
        (["--set=Transfer.setting='translate-train'"], "has no translations"),
        (["--set=Transfer.after='xnl'"], "There is no task 'xnl'"),
        (["--set=Transfer.after='tatoeba'"], "that task is not trained"),
        (["--set=Transfer.after='xnli'", "--set=xnli/Transfer.after='sib200'"], "that task comes after it"),
        ([], "holds no test data for any language. Give --data a folder with <variety>/<split>.tsv"),
    ],
)
def test_mistakes_in_the_command_are_refused(command, tmp_path, flags, cause):
    (tmp_path / "data").mkdir()
    places = f"--data={tmp_path}/data", f"--out={tmp_path}/out"
    assert cause in command("run", "--config=configs/further/sib200.gin", *places, *flags, status=2)


def test_pseudo_test_sets_are_scored_as_noisy(revised, tmp_path):
    rows = ["a, b\tyes\tentailment\n", "c\tno\tcontradictory\n"]
    write(tmp_path / "xnli/pseudo-test-set/en-af-pseudo-translated.csv", "".join(rows))
    write(tmp_path / "xnli/pseudo-test-set/en-bn-pseudo-translated.csv", "".join(f"x\ty\t{row}" for row in rows))
    scores = xflax.evaluate("xnli_pseudo", lambda examples: ["contradiction"] * len(examples), data=tmp_path)
    assert scores["accuracy"] == {"af": 50, "bn": 50}
    questions = (revised / "xquad/xquad.de.json").read_text().replace('"text": "maybe"', '"text": ""', 1)
    write(tmp_path / "xquad/xquad.translate.pseudo-test.en-af.json", questions)
    answered = xflax.evaluate("xquad_pseudo", lambda examples: ["maybe"] * len(examples), data=tmp_path)
    assert answered["f1"] == {"af": 100}
    assert any("left out 1 of 12 questions" in reason for reason in answered["partial_reasons"])
    for found in (scores, answered):
        assert sum("noisy" in reason for reason in found["partial_reasons"]) == 1
    assert not set(TASKS["xnli_pseudo"].languages) & set(TASKS["xnli"].languages)


def test_a_registered_task_may_hide_a_further_benchmark(own_code):
    xflax.register_task("sib200", family="classify", languages=["en"], read=lambda *_: None)
    assert TASKS["sib200"].languages == ("en",)
    assert list(TASKS).count("sib200") == 1
