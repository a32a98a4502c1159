import pytest

import xflax
from xflax.api.tasks import load_config


def test_a_gin_file_gives_what_run_takes(tmp_path):
    configs = ["configs/xtreme/xnli.gin", "gin/models/xlm_r_large.gin"]
    (one,) = load_config(configs, ["Train.epochs = 1"], data=tmp_path)
    assert (one.task, one.train.epochs, one.data.folder, one.run.out) == ("xnli", 1, str(tmp_path), "runs/xnli")
    assert "xlm-roberta-large" in one.model.name
    (one,) = load_config(configs[0], "Train.seed = 3", out=tmp_path, model="mine")
    assert (one.train.seed, one.run.out, one.model.name) == (3, str(tmp_path), "mine")
    with pytest.raises(xflax.UserError, match="Did you mean epochs"):
        load_config(configs, "Train.epoch = 1")
    with pytest.raises(xflax.UserError, match=r"run\(\*experiments\)"):
        xflax.run([one])
