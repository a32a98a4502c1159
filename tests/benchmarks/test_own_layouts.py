"""Users' data in the layouts that it is published in: in a folder, in one table, or on the hub."""

import json
import random

import pyarrow
import pyarrow.parquet
import pytest
import yaml

from tests.helpers import write
from tests.models.fake_hub import NAME, serving
from tests.tasks.test_own_splits import splits
from xflax.errors import Outage, UserError

SPLITS, LANGUAGES = ("train", "dev", "test"), ("en", "de")
EVERY_LANGUAGE = "Transfer.setting='in-language'"
SIB_200 = "eng_Latn deu_Latn swh_Latn yor_Latn quy_Latn rus_Cyrl arb_Arab hin_Deva amh_Ethi tha_Thai zho_Hans jpn_Jpan"
NUSAX = ("indonesian", "english", "javanese")
HUB = f"hf://datasets/{NAME}"


def rows(language, split):
    return [{"text": f"{language} {split} {number}", "label": "ab"[number % 2]} for number in range(4)]


def save(path, records):
    if path.suffix == ".parquet":
        path.parent.mkdir(parents=True, exist_ok=True)
        table = pyarrow.Table.from_pylist([record | {"label": "ab".index(record["label"])} for record in records])
        info = {"info": {"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}}
        pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)}), path)
    elif path.suffix == ".jsonl":
        write(path, "".join(json.dumps(record) + "\n" for record in records))
    else:
        separator = "," if path.suffix == ".csv" else "\t"
        write(path, "".join(separator.join(row) + "\n" for row in (records[0], *map(dict.values, records))))


def publish(folder, form, **columns):
    """What `form` does not put into a file's name goes into the `columns` that are named."""
    tables = {}
    for language in LANGUAGES:
        for split in SPLITS:
            own = {"language": language, "split": split}
            name = form.format(**own, long=split.replace("dev", "validation"), short=split.replace("dev", "Valid"))
            added = {column: own[field] for field, column in columns.items()}
            tables.setdefault(name, []).extend(row | added for row in rows(language, split))
    for name, records in tables.items():
        save(folder / name, records)
    return folder


def read(location, *settings):
    return splits("custom/classify", location, *settings)


def assert_whole(found, languages=LANGUAGES):
    for split, parts in found.by_name().items():
        given = {code: [{"text": one.text, "label": one.label} for one in part] for code, part in parts.items()}
        assert given == {code: rows(code, split) for code in languages}
    assert not found.partial_reasons


@pytest.mark.parametrize(
    ("form", "columns", "pattern"),
    [
        ("{split}-{language}.csv", {}, None),
        ("{language}/{short}.tsv", {}, None),
        ("data/{language}/{split}.tsv", {}, None),
        ("{language}/news_{language}_{split}.csv", {}, None),
        ("{long}/{language}.jsonl", {}, None),
        ("{split}/{language}_{split}.csv", {}, None),
        ("{split}/{split}-{language}.csv", {}, None),
        ("{language}_{split}.jsonl", {"language": "locale", "split": "partition"}, None),
        ("{language}/{long}-00000-of-00001.parquet", {}, None),
        ("{language}/{long}/0000.parquet", {}, None),
        ("data/{long}-00000-of-00001.parquet", {"language": "lang"}, None),
        ("{split}.csv", {"language": "Language"}, None),
        ("xnli.{split}.tsv", {"language": "language"}, None),
        ("sst_{split}.csv", {"language": "lang"}, None),
        ("raw/{split}.csv", {"language": "lang"}, None),
        ("my_{split}.csv", {"language": "lang"}, None),
        ("{language}.jsonl", {"split": "partition"}, None),
        ("reviews.csv", {"language": "lang", "split": "split"}, None),
        ("reviews.parquet", {"language": "lang", "split": "split"}, None),
        ("stsb-{language}-{split}.csv", {}, "stsb-{language}-{split}.csv"),
        ("a/b/c/d/{language}/v2/{long}.{language}.csv", {}, "a/b/c/d/{language}/*/{split}.{language}.csv"),
        ("PAN-X.{language}/{long}-00000-of-00001.parquet", {}, "PAN-X.{language}/{split}-*.parquet"),
    ],
)
def test_every_layout_gives_the_same_examples(tmp_path, form, columns, pattern):
    write(tmp_path / "README.md", "Invented.")
    found = read(publish(tmp_path, form, **columns), EVERY_LANGUAGE, f"Data.pattern={pattern!r}")
    assert_whole(found)
    assert not found.notes and found.labels == ("a", "b")


def test_one_file_may_be_the_data_and_its_columns_may_have_any_names(tmp_path):
    publish(tmp_path, "all.csv", language="Sprache", split="Teil")
    assert_whole(read(tmp_path / "all.csv", EVERY_LANGUAGE, "Columns.language='Sprache'", "Columns.split=4"))


@pytest.mark.parametrize("seed", range(5))
def test_no_row_is_lost_or_read_twice_however_a_table_is_shuffled_and_sharded(tmp_path, seed):
    rng = random.Random(seed)
    records = [row | {"lang": code, "split": s} for code in LANGUAGES for s in SPLITS for row in rows(code, s)]
    rng.shuffle(records)
    count, suffix = rng.randint(1, 4), rng.choice([".csv", ".jsonl", ".parquet"])
    for shard in range(count):
        order = rng.sample(list(records[0]), 4)
        save(tmp_path / f"part{shard}{suffix}", [{key: row[key] for key in order} for row in records[shard::count]])
    found = read(tmp_path, EVERY_LANGUAGE, "Data.pattern='part*'")
    seen = [(s, code, e.text, e.label) for s, parts in found.by_name().items() for code in parts for e in parts[code]]
    assert sorted(seen) == sorted((row["split"], row["lang"], row["text"], row["label"]) for row in records)


def test_shards_are_joined_in_order_and_a_missing_one_is_refused(tmp_path):
    save(tmp_path / "test.csv", rows("en", "test"))
    for shard in range(2):
        save(tmp_path / f"train-0000{shard}-of-00002.parquet", rows("en", "train")[2 * shard :][:2])
    assert [(one.id, one.text[-1]) for one in read(tmp_path).train["en"]] == [(n, n) for n in "0123"]
    (tmp_path / "train-00001-of-00002.parquet").unlink()
    with pytest.raises(UserError, match="one of 2 shards, but 1"):
        read(tmp_path)


def test_files_at_the_top_come_first_and_what_is_left_out_is_said(tmp_path):
    for name in ("train.csv", "train.parquet", "test.csv", "raw/test.csv", "old_train.csv", "de/test.csv"):
        save(tmp_path / name, rows(name, ""))
    found = read(tmp_path)
    assert list(found.hashes) == ["test.csv", "train.csv"]
    assert [reason.split()[0] for reason in found.partial_reasons] == ["de/test.csv"]
    assert sorted(note.split()[0] for note in found.notes) == ["old_train.csv", "raw/test.csv", "train.parquet"]


@pytest.mark.parametrize(
    "name", ["swa/test.csv", "pcm/test.csv", "it/v2/test.csv", "fr/testset.csv", "pt (BR)/test.csv", "it.csv", "fr.txt"]
)
def test_a_language_that_is_not_read_makes_the_score_partial(tmp_path, name):
    publish(tmp_path, "{split}-{language}.csv")
    for other in (name, "new.csv", "de.txt", "lib/x/test.csv", "fr/labels.txt"):
        save(tmp_path / other, rows(name, ""))
    found = read(tmp_path, EVERY_LANGUAGE)
    assert [reason.partition(" is not read")[0] for reason in found.partial_reasons] == [name] and not found.notes


def test_a_table_of_one_language_that_names_no_split_makes_the_score_partial(tmp_path):
    publish(tmp_path, "{language}.csv", split="split")
    save(tmp_path / "fr.csv", rows("fr", ""))
    assert read(tmp_path).partial_reasons[0].startswith("fr.csv is not read")


@pytest.mark.parametrize(("name", "language"), [("de.csv", "de"), ("data.csv", "en"), ("sst.csv", "en")])
def test_a_lone_table_is_in_the_language_of_its_name_if_that_is_one(tmp_path, name, language):
    save(tmp_path / name, [row | {"split": split} for split in SPLITS for row in rows(language, split)])
    assert_whole(read(tmp_path), [language])
    write(tmp_path / "dataset_info.json", "{}")
    assert_whole(read(tmp_path), [language])


@pytest.mark.parametrize(("numbers", "lacking"), [((0, 2), 1), ((2,), 1), ((1, 2, 5), 3)])
def test_a_gap_among_numbered_shards_is_refused(tmp_path, numbers, lacking):
    for number in numbers:
        save(tmp_path / f"de/test/000{number}.parquet", rows("de", number))
    with pytest.raises(UserError, match=f"number {lacking} is not there"):
        read(tmp_path)


def test_a_shard_ends_a_sentence_and_a_documents_mark_is_no_word(tmp_path):
    for split in ("train", "test"):
        for shard in range(2):
            write(tmp_path / f"{split}/000{shard}.tsv", f"word\ttag\n-DOCSTART-\tO\n\n{split}\tB-X\n{shard}a\tO\n")
    assert [one.words for one in splits("custom/tag", tmp_path).test["en"]] == [("test", "0a"), ("test", "1a")]


def write_card(folder, *configs):
    write(folder / "README.md", f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# Invented\n")


def config(name, **paths):
    return {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in paths.items()]}


@pytest.mark.parametrize(
    ("form", "configs"),
    [
        ("{split}-{language}.csv", [config("default", train="train-en.csv", test="test-en.csv")]),
        ("{language}/{split}.csv", [config("default", **{split: f"*/{split}.csv" for split in SPLITS})]),
        ("x{language}/{split}.csv", [{"config_name": code, "data_dir": f"x{code}"} for code in LANGUAGES]),
        (
            "a{language}{split}.csv",
            [config("default", **{f"{s}_{c}": f"a{c}{s}.csv" for s in SPLITS for c in LANGUAGES})],
        ),
    ],
)
def test_a_card_neither_drops_nor_pools_languages(tmp_path, form, configs):
    write_card(publish(tmp_path, form), *configs)
    assert_whole(read(tmp_path, EVERY_LANGUAGE))


def test_what_a_card_and_its_folder_disagree_on_makes_the_score_partial(tmp_path):
    publish(tmp_path, "{language}/{split}.csv")
    write_card(tmp_path, config("no", train="en/train.csv", test="en/test.csv"), config("fr", test="fr/test.csv"))
    write(tmp_path / "README.md", (tmp_path / "README.md").read_text().replace("'no'", "no"))
    found = read(tmp_path)
    assert list(found.test) == ["no"]
    assert "'fr test'" in found.partial_reasons[0] and found.partial_reasons[1].startswith("de/test.csv is not read")


def test_a_readme_that_only_begins_like_a_card_is_passed_over(tmp_path):
    write(tmp_path / "README.md", "---\nOur data: see: below\n")
    assert_whole(read(publish(tmp_path, "{language}/{split}.csv"), EVERY_LANGUAGE))


def test_the_dev_set_may_spell_its_language_otherwise(tmp_path):
    for name in ("train-eng_Latn.csv", "dev-en.csv", "dev-de.csv", "test-de.csv"):
        save(tmp_path / name, rows(name, ""))
    assert list(read(tmp_path).dev) == ["en"]


def test_the_one_language_that_is_trained_on_is_the_source(tmp_path):
    found = read(publish(tmp_path, "{split}-{language}.csv"), EVERY_LANGUAGE, "Transfer.languages=['de']")
    assert found.facts["source_language"] == "de"


def test_texts_past_the_limit_are_refused_before_a_table_is_parted(tmp_path, monkeypatch):
    save(tmp_path / "all.parquet", [{"text": "x" * 10_000, "label": "a", "split": "test"}] * 200)
    monkeypatch.setattr("xflax.formats.parquet.MAX_FILE_BYTES", 1 << 20)
    monkeypatch.setattr("xflax.benchmarks.custom.parting._grouped", None)
    with pytest.raises(UserError, match="unpack to over"):
        read(tmp_path)


def test_rows_of_another_split_are_counted(tmp_path):
    names = ["Train", "train", "TEST", "extra"]
    save(tmp_path / "all.csv", [row | {"split": name} for row, name in zip(rows("en", ""), names, strict=True)])
    found = read(tmp_path)
    assert (len(found.train["en"]), len(found.test["en"])) == (2, 1)
    assert "1 rows are not read, as their split is 'extra' (1)" in found.notes[0]


def test_a_language_column_that_holds_something_else_parts_nothing(tmp_path):
    publish(tmp_path, "{split}.csv", language="language")
    assert read(tmp_path, "Columns.label='language'").labels == ("de", "en")
    assert len(read(tmp_path, "Columns.language=False").train["en"]) == 8
    for split in ("train", "test"):
        write(tmp_path / "words" / f"{split}.tsv", f"word\tlang\ttag\n{split}\ten\tB-X\nhola\tes\tO\n\nyes\ten\tO\n")
    assert [one.words for one in splits("custom/tag", tmp_path / "words").test["en"]] == [("test", "hola"), ("yes",)]


@pytest.mark.parametrize(
    ("files", "setting", "message"),
    [
        ({"test.csv": "text,label,lang\na,b,en\nc,d,\n"}, "", "line 3: 'lang' is empty, in 1 of 2 rows"),
        ({"test.csv": "text,label,lang\na,b,../x\n"}, "", "line 2: 'lang' is '../x', which is no language's"),
        ({"test.csv": "text,label\na,b\n"}, "Columns.language='l'", "no column 'l', which Columns.language"),
        ({"all.csv": "text,label,split\na,b,0\n"}, "", "holds '0' .1., and not train, dev or test"),
        ({"x.csv": "text,label\na,b\n"}, "Data.pattern='{split}.tsv'", "no file fits Data.pattern .* x.csv"),
        ({"x.csv": "text,label\na,b\n"}, "Data.pattern='{lang}.csv'", "only {language}, {split} and"),
        ({"de/test.csv": "", "test/de.csv": ""}, "", "could each be the test file"),
        ({"de/test.csv": "text,label\na,b\n"}, "Run.languages=['fr']", "no test data for fr.* It has de"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, files, setting, message):
    for name, text in files.items():
        write(tmp_path / name, text)
    with pytest.raises(UserError, match=message):
        read(tmp_path, *filter(None, [setting]))


def test_the_source_is_found_however_the_data_spells_it(tmp_path):
    for code in ("eng_Latn", "indonesian", "zho_Hans", "zho_Hant"):
        for split in SPLITS:
            save(tmp_path / code / f"{split}.csv", rows(code, split))
    for asked, source in ((None, "eng_Latn"), ("id", "indonesian"), ("zh-Hant", "zho_Hant")):
        found = read(tmp_path, f"Transfer.source={asked!r}")
        assert [*found.train, *found.dev, found.facts["source_language"]] == 3 * [source] and len(found.test) == 4
    assert list(read(tmp_path, "Run.languages=['en']").test) == ["eng_Latn"]
    with pytest.raises(UserError, match="zho_Hans and zho_Hant could each be the source"):
        read(tmp_path, "Transfer.source='zh'")
    with pytest.raises(UserError, match="'sw', but the training data is in eng_Latn indonesian"):
        read(tmp_path, "Transfer.source='sw'")


def test_files_that_name_no_language_and_translated_tests_are_in_the_source_language(tmp_path):
    for name in ("train.csv", "test.csv", "translate-test/test-en.csv"):
        save(tmp_path / name, rows(name, ""))
    found = read(tmp_path, "Transfer.source='de'", "Transfer.setting='translate-test'")
    assert list(found.train) == ["de"]
    assert {code: part[0].language for code, part in found.test.items()} == {"de": "de", "en": "de"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XFLAX_OFFLINE", "0")
    with serving(monkeypatch, tmp_path / "hub-cache") as server:
        yield server


def test_a_hub_data_sets_configs_are_its_languages_and_only_what_is_read_is_fetched(hub, tmp_path):
    folder = publish(tmp_path / "set", "parts/{language}{short}.parquet")
    save(folder / "everything.parquet", rows("all", "test"))
    names = {"train": "train", "validation": "Valid", "test": "test", "unlabelled": "none"}
    configs = [
        {"config_name": code, "data_files": [{"split": s, "path": f"parts/{code}{own}*"} for s, own in names.items()]}
        for code in LANGUAGES
    ]
    configs.append({"config_name": "all_languages", "data_files": [{"split": "test", "path": "everything.*"}]})
    write(folder / "README.md", f"---\n{json.dumps({'configs': configs})}\n---\n# Invented\n")
    commit = hub.push(folder)
    found = read(HUB)
    assert f"{NAME}@{commit}/parts/detest.parquet" in found.hashes
    assert "everything.parquet is not read, as it repeats" in found.notes[0]
    fetched = sorted(path.stem for path in (tmp_path / "hub-cache").rglob("*.parquet"))
    assert fetched == ["detest", "enValid", "entest", "entrain"]
    assert_whole(read(HUB, EVERY_LANGUAGE))
    assert_whole(read(folder, EVERY_LANGUAGE))


def test_a_hub_data_set_is_read_as_it_is_now_or_at_a_revision_and_from_the_cache_in_an_outage(hub, tmp_path, caplog):
    folder = publish(tmp_path / "set", "v1/{language}/{split}.csv")
    first = hub.push(folder)
    assert list(read(f"{HUB}/v1").test) == ["de", "en"]
    save(folder / "v1/fr/test.csv", rows("fr", "test"))
    hub.push(folder)
    assert list(read(f"{HUB}/v1").test) == ["de", "en", "fr"]
    assert list(read(f"{HUB}@{first}/v1").test) == ["de", "en"]
    for location, message in ((f"{HUB}x", "Check the name"), (f"{HUB}/v2", "has no v2"), ("hf://a/b", "OWNER/NAME")):
        with pytest.raises(UserError, match=message):
            read(location)
    with pytest.raises(UserError, match="Use a config of configs/custom/"):
        splits("xtreme/xnli", HUB)
    hub.status = 503
    assert len(read(f"{HUB}/v1").test) == 3 and "cannot be reached" in caplog.text
    with pytest.raises(Outage):
        read(HUB)


def test_offline_only_the_cache_is_read(hub, tmp_path, monkeypatch):
    hub.push(publish(tmp_path / "set", "{language}/{split}.csv"))
    read(HUB)
    save(tmp_path / "set/fr/test.csv", rows("fr", "test"))
    commit = hub.push(tmp_path / "set")
    monkeypatch.setenv("XFLAX_OFFLINE", "1")
    assert list(read(HUB).test) == ["de", "en"]
    with pytest.raises(UserError, match="XFLAX_OFFLINE"):
        read(f"{HUB}@{commit}")


@pytest.mark.parametrize(
    ("config", "folder", "source", "counts"),
    [
        ("classify", "nusax/sentiment", "indonesian", dict.fromkeys(NUSAX, (500, 100, 400))),
        ("tag", "masakhaner2/data", "swa", {
            "swa": (6593, 942, 1883), "hau": (5716, 816, 1633), "yor": (6876, 983, 1964), "zul": (5848, 836, 1670),
        }),
        ("tag", "masakhapos/data", "swa", {"swa": (693, 138, 553), "hau": (753, 150, 601), "yor": (893, 178, 713)}),
        ("classify", "sib200/data/annotated", None, dict.fromkeys(SIB_200.split(), (701, 99, 204))),
        ("classify", "massive", None, {"en-US": (11514, 2033, 2974), "de-DE": (0, 0, 2974), "sw-KE": (0, 0, 2974)}),
    ],
)  # fmt: skip
def test_published_data_sets_give_their_published_counts(shared, config, folder, source, counts):
    settings = [f"Transfer.source={source!r}", *[EVERY_LANGUAGE] * (folder != "massive")]
    found = splits(f"custom/{config}", shared / "data/further" / folder, *settings)
    assert {code: tuple(len(part.get(code, ())) for part in found.by_name().values()) for code in found.test} == counts
