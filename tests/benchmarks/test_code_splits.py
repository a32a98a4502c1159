import json
import shutil

import pytest

from tests.helpers import write
from tests.invented_code import SIZES, write_code_data
from xflax.errors import UserError
from xflax.gin_files import load_experiments
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits

DEV = ("Train.eval_every=5", "Generate.dev_size=8")


@pytest.fixture
def data(tmp_path):
    return write_code_data(tmp_path / "data")


def read(folder, *settings, fragment="zero_shot"):
    """Splits by task."""
    experiments = load_experiments([f"gin/mconala/{fragment}.gin"], [f"Data.folder={str(folder)!r}", *settings])
    return {experiment.task: read_splits(TASKS[experiment.task], experiment) for experiment in experiments}


def english(folder, *settings):
    return read(folder, *settings, fragment="english")["conala"]


def add_pairs(path, snippets):
    write(path, path.read_text() + "".join(json.dumps({"intent": "x", "snippet": code}) + "\n" for code in snippets))


def ids(examples):
    return [example.id for example in examples]


def test_both_tasks_train_alike_and_ids_are_unique(data):
    settings = (*DEV, "Generate.system='tae'", "Pretrain.data=['mined', 'api']")
    conala, mconala = read(data, *settings, fragment="translate_test").values()
    for name in ("train", "dev", "pretrain", "unpaired"):
        assert getattr(conala, name) == getattr(mconala, name)
    assert (list(conala.test), list(mconala.test)) == (["en"], ["es", "ja", "ru"])
    parts = [conala.train["en"], conala.dev["en"], conala.pretrain, conala.unpaired, *mconala.test.values()]
    assert [len(part) for part in parts] == [88, 8, 72, 44, 12, 12, 12]
    assert len({example.id for part in parts for example in part}) == sum(map(len, parts))


def test_the_rewritten_intent_is_read_and_else_the_title(data):
    records = json.loads((data / "dataset/train/train.json").read_text())
    train = english(data).train["en"]
    assert (train[0].text, train[0].label) == (records[0]["rewritten_intent"], records[0]["snippet"])
    assert (records[9]["rewritten_intent"], train[9].text) == (None, records[9]["intent"])


@pytest.mark.parametrize(
    ("fragment", "language", "start", "end"),
    [
        ("zero_shot", "ja", "追加", "`"),
        ("translate_test", "en", "append", "`"),
        ("translate_test_marianmt", "en", "append", "."),
        ("translate_test_m2m", "en", "append", "!"),
    ],
)
def test_each_setting_reads_its_own_intents(data, fragment, language, start, end):
    splits = read(data, fragment=fragment)["mconala"]
    first = splits.test["ja"][0]
    assert (first.language, first.text.split()[0], first.text[-1], list(splits.train)) == (language, start, end, ["en"])


@pytest.mark.parametrize("choice", ["Run.languages=['ru']", "Transfer.languages=['ru']"])
def test_translate_train_stays_in_one_language(data, choice):
    splits = read(data, choice, *DEV, "Generate.data=['curated', 'api']", fragment="translate_train")["mconala"]
    assert list(splits.train) == list(splits.dev) == list(splits.test) == ["ru"]
    assert len(splits.train["ru"]) == 112 and all(" и " in example.text for example in splits.train["ru"])
    assert [e.label for e in splits.dev["ru"]] == [e.label for e in english(data, *DEV).dev["en"]]


def test_dev_is_held_out_only_when_used_and_does_not_move_with_the_seed(data):
    assert (len(english(data).train["en"]), english(data).dev) == (SIZES["curated"], {})
    selected, scored = english(data, *DEV), english(data, DEV[1], "Data.split='dev'", "Train.seed=7")
    assert (scored.train, scored.test, scored.dev) == (selected.train, selected.dev, {})
    assert "scored on the dev split, not on test" in scored.partial_reasons
    assert not set(ids(selected.dev["en"])) & set(ids(selected.train["en"]))
    last = english(data, *DEV, "Generate.dev_from='last'").dev["en"]
    assert ids(last) == [f"curated-en-{index}" for index in range(88, 96)] != ids(selected.dev["en"])


def test_dev_code_is_kept_out_of_the_other_corpora_and_test_code_is_counted(data):
    before = english(data, *DEV)
    dev, test = before.dev["en"][0].label, before.test["en"][2].label
    add_pairs(data / "dataset/train/mined.jsonl", [dev.replace("(", "( "), test.replace("'", '"'), test])
    splits = english(data, *DEV, "Generate.system='tae'", "Pretrain.data=['mined']")
    assert ids(splits.pretrain[-3:]) == ["mined-en-47", "mined-en-49", "mined-en-50"]
    assert "code-48" not in ids(splits.unpaired)
    assert "1 mined pairs have a dev item's code, and are left out" in splits.notes
    assert "2 mined pairs have the code of a test item (1 en), and are kept" in splits.notes


def test_what_is_auto_encoded(data):
    add_pairs(data / "dataset/train/mined.jsonl", ["f(x)", "f(xy)"])
    splits = english(data, "Generate.system='tae'", "Tae.min_probability=0.9")
    assert ids(splits.unpaired) == ["code-0", "code-1", "code-2", "code-3", "code-49"]
    assert all(example.text == example.label for example in splits.unpaired)
    assert any("2 mined snippets have no prob" in note for note in splits.notes)
    assert not english(data).unpaired
    assert not english(data, "Generate.system='tae'", "Tae.monolingual_ratio=0").unpaired


def test_limits(data):
    splits = english(data, "Generate.data=['mined', 'api']", "Generate.mined_limit=2")
    assert ids(splits.train["en"][:3]) == ["mined-en-0", "mined-en-1", "api-en-0"]
    splits = english(data, *DEV, "Pretrain.data=['api']", "Run.limit=3")
    assert {len(part) for part in (splits.train["en"], splits.dev["en"], splits.test["en"], splits.pretrain)} == {3}
    assert "only the first 3 examples of each split" in splits.partial_reasons


@pytest.mark.parametrize("setting", ["Train.epochs=0", "Train.steps=0"])
def test_scoring_a_trained_model_needs_no_training_files(data, setting):
    shutil.rmtree(data / "dataset/train")
    splits = english(data, setting, *DEV, "Pretrain.data=['mined']", "Generate.system='tae'")
    assert not (splits.train or splits.dev or splits.pretrain or splits.unpaired)
    assert list(splits.hashes) == ["conala/conala-test.json"]


def test_a_missing_language_stops_only_a_run_that_asks_for_it(data):
    (data / "dataset/test/ja_test.json").unlink()
    assert list(read(data)["mconala"].test) == ["es", "ru"]
    with pytest.raises(UserError, match=r"holds no dataset/test/ja_test\.json to test on\. XFLAX_OFFLINE"):
        read(data, "Run.languages=['en', 'ja']")


def test_a_translation_in_another_order_is_refused(data):
    path = data / "dataset/test/flores101/es_test_to_en.json"
    write(path, json.dumps(json.loads(path.read_text())[::-1]))
    with pytest.raises(UserError, match="record 1 differs"):
        read(data, fragment="translate_test")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["Transfer.setting='in-language'"], "no in-language setting"),
        (["Transfer.shots=4"], "Transfer.shots does not apply"),
        (["Transfer.languages=['es']"], "trains on English alone"),
        (["Transfer.translator='m2m'"], "only translate-test reads it"),
        (["Transfer.setting='translate-train'"], "English has no translate-train"),
        (["Run.tasks=['mconala']", "Transfer.setting='translate-train'"], "a model per language"),
        (["Run.tasks=['mconala']", "Transfer.setting='translate-train'", "Run.languages=['es', 'ja']"], "name es ja"),
        (["Data.split='dev'", DEV[1]], "its only dev set is English"),
        (["Train.eval_every=1"], "only 96 curated pairs"),
        (["Generate.data=[]"], "Generate.data is empty"),
        (["Pretrain.data=['api', 'api']"], "twice"),
        (["Generate.mined_limit=5"], "no mined data is read"),
        (["Generate.system='tae'", "Tae.min_probability=1"], "no mined snippet has"),
        (["Tae.decoder_layers=2"], "Generate.system is 'mbart'"),
        (["Adapter.train='pfeiffer'"], "the adapters of code generation are"),
        (["Data.tfds='x'"], "Data.tfds does not apply"),
    ],
)
def test_settings_that_do_not_apply_are_refused(data, settings, message):
    with pytest.raises(UserError, match=message):
        read(data, *settings)


@pytest.mark.parametrize("folder", ["data/mconala", "data"])
def test_the_real_files(shared, folder):
    conala, mconala = read(shared / folder, "Pretrain.data=['mined', 'api']", fragment="translate_test_m2m").values()
    counts = {code: len(examples) for code, examples in (conala.test | mconala.test).items()}
    assert counts == {"en": 500, "es": 341, "ja": 210, "ru": 345}
    assert (len(conala.train["en"]), len(conala.pretrain)) == (2379, 7191 + 15_000)
    assert not conala.partial_reasons and not mconala.partial_reasons
    assert [note.split()[0] for note in conala.notes if "stands in" in note] == [
        "mined_subset.jsonl",
        "goldmine_snippet_count100k_topk1_temp2.jsonl",
    ]
