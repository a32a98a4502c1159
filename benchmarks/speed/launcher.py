"""`python -m xflax.launch`, as it runs where PyTorch is not installed. It also runs the baseline's xflax.

--hold FILE   once the weights are loaded and compiling has died down, create FILE and wait for a line of input
--stub        replace the device's work in a train step with nothing
"""

import argparse
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

# The process is idle when it uses less than this share of a core, for several looks in a row.
_IDLE_SHARE, _IDLE_LOOKS, _LOOK_SECONDS = 0.1, 4, 0.5


class _WithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        is_hidden = name.partition(".")[0] in ("torch", "torchvision", "torchaudio", "accelerate", "peft", "timm")
        return None if is_hidden else super().find_spec(name, path, target)


def hide_torch() -> None:
    """xflax does not install it, but Transformers spends seconds importing it wherever it is found."""
    sys.meta_path[:] = [_WithoutTorch if finder is PathFinder else finder for finder in sys.meta_path]


def _hold(ready: Path) -> None:
    try:  # The baseline's names.
        from xflax.experiment.engine import Engine as Owner

        name = "load_weights"
    except ImportError:
        from xflax.learners.encoder.learner import EncoderLearner as Owner

        name = "load"
    load = getattr(Owner, name)

    def load_and_wait(*arguments: Any, **options: Any) -> Any:
        setattr(Owner, name, load)
        weights, idle = load(*arguments, **options), 0
        while idle < _IDLE_LOOKS:
            before = time.process_time()
            time.sleep(_LOOK_SECONDS)
            idle = idle + 1 if time.process_time() - before < _IDLE_SHARE * _LOOK_SECONDS else 0
        ready.touch()
        if not sys.stdin.readline():
            sys.exit("The benchmark has gone.")
        return weights

    setattr(Owner, name, load_and_wait)


def _stub() -> None:
    import jax.numpy as jnp

    from xflax.training.step import StepReport, TrainStep

    def step(self: Any, state: Any, frozen: Any, batch: Any) -> Any:
        # With one token to a step, the run's tokens a second are its steps a second.
        report = StepReport(jnp.float32(1), jnp.int32(1), jnp.float32(1), jnp.int32(0))
        return state._replace(step=state.step + 1), report

    assert hasattr(TrainStep, "_step")
    TrainStep._step = step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--hold", type=Path)
    parser.add_argument("--stub", action="store_true")
    given, others = parser.parse_known_args()
    hide_torch()
    if given.hold:
        _hold(given.hold)
    if given.stub:
        _stub()
    from xflax.launch import main

    sys.exit(main(others))
