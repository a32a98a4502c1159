"""xflax writes only where it may, and what it writes gives nothing away."""

import shutil

import pytest

from tests.experiment.reruns import TASK, rows
from tests.helpers import files_in, launch_arguments, results_of, write

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.mark.parametrize("command", [["run"], ["sweep", "--seeds=1"]])
@pytest.mark.parametrize("name", ["config.gin", "results.json", "report.html", ".thesis.2.partial/a", "labels/a.tsv"])
def test_a_folder_with_other_files_is_refused_untouched(finished_run, command, name):
    out = finished_run.root / "thesis"
    write(out / name, "mine")
    assert finished_run.command(*command, *finished_run.arguments(out=out)) == 2
    assert f"did not make there: {name.partition('/')[0]}." in finished_run.said
    assert files_in(out) == {name: b"mine"}
    assert len(list(out.iterdir())) == 1


def test_what_the_user_adds_to_a_run_stays(finished_run):
    added = [write(finished_run.out / name, "mine") for name in ("notes.txt", ".thesis.2.partial/a")]
    left = write(finished_run.out / ".results.json.2.partial", "{")
    assert finished_run.run() == 0
    assert all(path.exists() for path in added) and not left.exists()


def test_gold_labels_that_the_user_put_into_a_run_are_kept(finished_run):
    place = finished_run
    mine = {"test-fr.tsv": b"no\n", "test-en.tsv": b"yes\n"}
    for name, content in mine.items():
        (place.out / "labels" / TASK / name).write_bytes(content)
    assert place.run("--languages=en") == 0 and place.said.count("takes its labels from --data") == 2
    # The run's own German labels go without a word.
    assert {path.name: path.read_bytes() for path in place.out.glob(f"set_aside/labels/{TASK}-*/*")} == mine
    assert sorted(files_in(place.out / "labels" / TASK)) == ["partial.txt", "test-en.tsv"]


def test_runs_and_sweeps_keep_out_of_each_others_folders(finished_run):
    place = finished_run
    assert place.command("sweep", "--seeds=1", *place.arguments()) == 2
    assert "holds a single run" in place.said
    place.out = write(place.root / "sweep/sweep.json", '{"format": 1, "grid": {}, "cells": []}').parent
    place.assert_refused("holds a sweep")


@pytest.mark.parametrize("out", ["data", "data/runs", "model", "model/run", "link/new", "."])
def test_an_out_that_overlaps_an_input_is_refused(finished_run, out):
    place = finished_run
    (place.root / "link").symlink_to(place.data)
    before = files_in(place.root)
    assert place.run(out=place.root / out) == 2
    assert "overlaps" in place.said
    assert files_in(place.root) == before


def test_a_run_cannot_start_from_its_own_model(finished_run):
    finished_run.model = finished_run.out / f"checkpoints/{TASK}/model"
    finished_run.assert_refused("overlaps Model.name")


def test_the_working_folder_may_hold_both_the_data_and_the_runs(finished_run, monkeypatch):
    monkeypatch.chdir(finished_run.data)
    finished_run.model = finished_run.out / f"checkpoints/{TASK}/model"
    assert finished_run.run("Train.epochs=0", out="runs/here") == 0


@pytest.fixture
def prepared(finished_run, invented_data):
    folder = finished_run.root / "prepared"
    assert finished_run.command("data", "get", "pawsx", f"--from={invented_data}", f"--data={folder}") == 0
    return folder


def test_gold_labels_survive_an_out_that_is_the_data_folder(finished_run, prepared):
    before = files_in(prepared)
    arguments = launch_arguments("pawsx", finished_run.model, prepared, prepared, "--languages=de", "--limit=10")
    assert finished_run.command("run", *arguments) == 2
    assert files_in(prepared) == before


@pytest.mark.parametrize("name", ["pawsx/test-en.tsv", "labels/pawsx/test-en.tsv"])
def test_a_prepared_test_set_that_was_sorted_is_refused(finished_run, prepared, name):
    place, lines = finished_run, (prepared / name).read_text().splitlines()
    write(prepared / name, "\r\n".join([*lines, ""]))
    assert place.command("data", "list", "pawsx", f"--data={prepared}", "--json") == 0
    assert "was changed" not in place.printed
    write(prepared / name, "\n".join([*sorted(lines), ""]))
    assert place.command("run", *launch_arguments("pawsx", place.model, prepared, place.root / "new")) == 2
    assert f"{name}: was changed since" in place.said
    place.command("data", "list", "pawsx", f"--data={prepared}", "--json")
    assert "was changed since" in place.printed


@pytest.mark.parametrize("name", ["table.csv", "table.tex", "page.html"])
def test_report_replaces_only_its_own_files(finished_run, name):
    place, out = finished_run, finished_run.root / name
    assert place.command("report", place.out, f"--out={out}") == 0
    assert place.command("report", place.out, shutil.copytree(place.out, place.root / "b"), f"--out={out}") == 0
    write(out, "mine")
    assert place.command("report", place.out, f"--out={out}") == 2
    assert out.read_text() == "mine"


def test_no_password_is_stored_and_no_page_or_export_names_a_local_path(finished_run):
    place, root = finished_run, finished_run.root
    config = place.model / "config.json"
    config.write_text(config.read_text().replace("{", f'{{"_name_or_path": "{root}/source",', 1))
    place.model = shutil.copytree(place.model, root / "my models/model")
    assert place.run("Data.mirror='https://anna:hunter@2@mirror.invalid/x'", out=root / "second") == 0
    assert not any(b"hunter" in content for content in files_in(root / "second").values())
    assert "'https://mirror.invalid/x'" in (root / "second/config.gin").read_text()
    assert place.command("export", root / "second", f"--out={root}/shared/model") == 0
    for name in ("page.html", "tables.md"):
        assert place.command("report", place.out, root / "second", f"--out={root}/shared/{name}") == 0
        assert "my models/model" in (root / "shared" / name).read_text()
    for content in [*files_in(root / "shared").values(), (root / "second/report.html").read_bytes()]:
        assert root.parent.name.encode() not in content


def test_the_users_own_texts_reach_the_page_only_on_request(finished_run):
    place = finished_run
    write(place.data / "test-fr.csv", "text,label\nsecret no,yes\nsecret no,no\n")
    everywhere = {"items", "details", "report.html"}
    for value, expected in ((None, {"items"}), (True, everywhere), (False, set()), (None, {"items"})):
        assert place.run(f"Run.quote_examples={value}") == 0
        assert {name.split("/")[0] for name, content in files_in(place.out).items() if b"secret" in content} == expected
        assert "fr: 1 wrong" in (place.out / "report.html").read_text()


@pytest.mark.parametrize(("name", "where"), [("dev", "the dev set"), ("train", "the training data")])
def test_test_items_that_trained_or_chose_the_model_mark_the_score(finished_run, name, where):
    place = finished_run
    write(place.data / "test-de.csv", rows(name, 32 if name == "train" else 12))
    reason = f"de test examples are in {where} too"
    assert place.command("sweep", "--seeds=1", *place.arguments(out=place.root / "sweep")) == 0
    assert "†" in place.printed and reason in place.printed
    run = place.root / "sweep/seed=1"
    assert results_of(run)["partial"] and reason in (run / "report.html").read_text()
    for command in (["score", f"--predictions={run}/predictions", f"--labels={run}/labels"], ["compare", run, run]):
        assert place.command(*command) == 0
        assert reason in place.printed
