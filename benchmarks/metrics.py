"""Times xflax.metrics beside Hugging Face evaluate on the same inputs, and checks that the results agree.

    python benchmarks/metrics.py EVALUATE_CHECKOUT --peer-python VENV/bin/python

The checkout supplies metrics/<name>/<name>.py. The peer's Python needs evaluate, each metric's library and
Transformers 4. Each side has a process of its own, and they take turns, on new inputs in every round.
"First" is load and the first compute, with imports, reading a model and compiling. "Later" is the best later compute.
"""

import argparse
import importlib
import math
import os
import pickle
import random
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from metric_workloads import NO_PEER, WORKLOADS, Workload

ROUNDS = 4
# A metric whose rounds have taken this long gets no more than two.
ENOUGH_SECONDS = 8
IMPORT_TARGET = 10
# Both sides run the same sacreBLEU code for three metrics, so a difference this small counts as a tie.
TIE = 0.95
NOT_COMPARED = ("hashcode", "p_hist", "q_hist", "divergence_curve")


def serve(module_name: str) -> None:
    """A side's process: answers each (name, config, arguments) with (seconds, result), or an error's text."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    module, loaded = importlib.import_module(module_name), {}
    while sys.stdin.buffer.peek(1):
        name, config, arguments = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        try:
            if name not in loaded:
                loaded = {name: module.load(name, config)}
            result = loaded[name].compute(**arguments)
            reply: Any = (time.perf_counter() - start, result[0] if isinstance(result, tuple) else result)
        except Exception as error:
            reply = f"{module_name} raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"
        pickle.dump(reply, replies)
        replies.flush()


class Side:
    def __init__(self, python: str, module_name: str) -> None:
        self.python, self.module_name = python, module_name
        self.environment = os.environ | {"HF_ALLOW_CODE_EVAL": "1", "JAX_PLATFORMS": "cpu", "TQDM_DISABLE": "1"}
        # evaluate would import TensorFlow wherever it is installed, which would flatter us.
        self.environment |= {"USE_TF": "0", "USE_FLAX": "0", "USE_JAX": "0", "USE_TORCH": "1"}

    def import_seconds(self) -> float:
        code = f"from time import perf_counter as now; start = now(); import {self.module_name}; print(now() - start)"
        return float(subprocess.check_output([self.python, "-c", code], env=self.environment))

    def __enter__(self) -> "Side":
        command = [self.python, __file__, "--serve", self.module_name]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def ask(self, *request: Any) -> Any:
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


def agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    ours, theirs = (getattr(result, "__dict__", result) for result in (ours, theirs))
    if isinstance(theirs, dict):
        compared = theirs.keys() - NOT_COMPARED
        return ours.keys() == theirs.keys() and all(agree(ours[key], theirs[key], tolerance) for key in compared)
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, tolerance, 1e-8, equal_nan=True)


def verdict(speedup: float, target: int) -> str:
    if target > 1:
        return f"{target}x {'met' if speedup >= target else 'MISSED'}"
    return "SLOWER" if speedup < TIE else "tie" if speedup < 1 / TIE else "faster"


def measure(workload: Workload, size: int, script: Path, ours: Side, peer: Side) -> tuple[list[Any], bool] | str:
    """Each round's (peer's seconds, our seconds), and whether the results always agreed; or why there are none."""
    rounds, same = [], True
    while len(rounds) < 2 or (len(rounds) < ROUNDS and np.sum(rounds) < ENOUGH_SECONDS):
        arguments = workload.make(random.Random(len(rounds)), size) | workload.options
        theirs = peer.ask(str(script), workload.config, arguments)
        if isinstance(theirs, str):
            return theirs
        as_evaluate = {"curve_of_questions": True} if workload.name == "cuad" else {}
        mine = ours.ask(workload.name, workload.config, arguments | as_evaluate)
        if isinstance(mine, str):
            raise SystemExit(mine)
        rounds.append((theirs[0], mine[0]))
        same = same and agree(mine[1], theirs[1], workload.tolerance)
    return rounds, same


def row(name: str, size: str, first: Any, later: Any, results: str, outcome: str) -> None:
    figures = "".join(f"{theirs:10.3f}{mine:8.3f}{theirs / mine:7.1f}x" for theirs, mine in (first, later))
    print(f"{name:<22}{size:>10}{figures}  {results:<9}{outcome}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--only", nargs="+", choices=["import", *(w.name for w in WORKLOADS)], metavar="NAME")
    arguments = parser.parse_args()
    peer, ours = Side(arguments.peer_python, "evaluate"), Side(sys.executable, "xflax.metrics")
    print(f"Seconds on {os.cpu_count()} cores. Targets are judged on the later calls.")
    print(f"{'':<32}{'first':>26}{'later':>26}\n{'':<22}{'examples':>10}" + f"{'evaluate':>10}{'xflax':>8}{'':>8}" * 2)
    failures, missing = [], dict(NO_PEER)

    def report(name: str, size: str, rounds: list[Any], results: str, target: int) -> None:
        later = np.min(rounds[1:], axis=0)
        outcome = verdict(later[0] / later[1], target)
        row(name, size, rounds[0], later, results, outcome)
        if results == "DIFFER" or outcome.endswith(("MISSED", "SLOWER")):
            failures.append(name)

    if "import" in (arguments.only or ["import"]):
        report("import", "", [(peer.import_seconds(), ours.import_seconds()) for _ in range(3)], "", IMPORT_TARGET)
    with peer, ours:
        for workload in (w for w in WORKLOADS if w.name in (arguments.only or [w.name])):
            script = arguments.checkout.resolve() / "metrics" / workload.name / f"{workload.name}.py"
            size = max(math.ceil(workload.size * arguments.scale), min(workload.size, 20))
            found = measure(workload, size, script, ours, peer) if script.is_file() else "not in the checkout"
            if isinstance(found, str):
                missing[workload.name] = found
            else:
                report(workload.name, f"{size:,}", found[0], "equal" if found[1] else "DIFFER", workload.target)
    for name, reason in missing.items():
        print(f"No peer figure for {name}: {reason}.")
    print(f"Missed or different: {', '.join(failures)}." if failures else "Every row meets its target, and agrees.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main())
