import pytest

from xflax import cli, files
from xflax.config import Experiment
from xflax.experiment import runner
from xflax.experiment.details import write_details
from xflax.experiment.identity import settings_of
from xflax.experiment.run_folder import RunFolder
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import language_file


@pytest.fixture
def make_run(tmp_path):
    """make_run(name, task, {language: (examples, predictions)}, **sections) finishes a run without a model."""

    def make(name, task, by_language, **sections):
        folder, task = RunFolder(tmp_path / name), TASKS[task]
        for code, (examples, predictions) in by_language.items():
            files.write_text(language_file(folder.predictions, task, code), task.scorer.format(predictions))
            files.write_text(language_file(folder.labels, task, code, gold=True), task.scorer.format_gold(examples))
        (experiment,) = folder.experiments() if folder.config.exists() else [Experiment(task=task.name, **sections)]
        record = {"identity": {"settings": settings_of(experiment)}, "data": {}, "data_notes": []}
        folder.write_record(task.name, record | {"model": {"name": "<b>model"}})
        write_details(folder, task, {code: examples for code, (examples, _) in by_language.items()}, quotes=True)
        runner._report(runner.with_run_tasks([Experiment(task=task.name, **sections)]), folder, {})
        return folder.root

    return make


@pytest.fixture
def xflax(capsys):
    """Gives stdout, or with status=2 the message."""

    def run(*arguments, status=0):
        capsys.readouterr()
        assert cli.main(list(map(str, arguments))) == status
        return capsys.readouterr()[bool(status)]

    return run
