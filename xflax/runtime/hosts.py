"""How the hosts of a job agree. With one host, each function here is trivial and JAX is not imported.

Values travel as JSON through jax.distributed's key-value store, so no device has to be free.
Every host must make the same calls in the same order, from its main thread.
"""

import itertools
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from xflax.errors import UserError, outage_behind

T = TypeVar("T")

# Waits are cut into pieces so that signal handlers get their turn.
_WAIT_MILLISECONDS = 500
_rounds = itertools.count()
_is_alone = False


def _job() -> Any:
    """jax.distributed's state, or None outside a job. JAX has no public way to it; Orbax does the same."""
    if "jax" not in sys.modules:
        return None
    import jax

    if not jax.distributed.is_initialized():
        return None
    # If JAX moves it, this must fail: each host would otherwise take itself for the only one.
    from jax._src.distributed import global_state

    return global_state


def store() -> Any:
    return job.client if (job := _job()) else None


def count() -> int:
    return job.num_processes if (job := _job()) else 1


def number() -> int:
    return job.process_id if (job := _job()) else 0


def is_first() -> bool:
    return number() == 0


def on_first(work: Callable[[], T]) -> T:
    """Only the first host does `work`. All wait for it and get its result, or its UserError."""
    global _is_alone
    if count() == 1 or _is_alone:
        return work()
    key = f"xflax/first/{next(_rounds)}"
    if not is_first():
        outcome = _get(key)
        if "error" in outcome:
            raise UserError(outcome["error"])
        return outcome["result"]
    _is_alone = True
    try:
        result = work()
    except UserError as error:
        if not outage_behind(error):  # That reaches the others through the watchdog, with its own status.
            store().key_value_set(key, json.dumps({"error": str(error)}))
        raise
    finally:
        _is_alone = False
    store().key_value_set(key, json.dumps({"result": result}))
    return result


def gather(value: T) -> list[T]:
    """Every host's value. No host goes on until all have called."""
    return [value] if count() == 1 else _exchange(f"xflax/all/{next(_rounds)}", value, math.inf)


def check_same(what: str, values: dict[str, Any]) -> None:
    """Hosts that differ would feed one model different batches, and nothing else would notice."""
    first, *others = gather(values)
    for host, theirs in enumerate(others, 1):
        if differing := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
            raise UserError(f"Hosts 0 and {host} have different {what}: {differing[0]} differs. Give all the same.")


def all_failed_alike(name: str, message: str, seconds: float = 30) -> bool:
    """Whether every host met this failure at the same point, so that together they can go on."""
    if count() == 1:
        return True
    mine = [next(_rounds), message]
    try:
        return all(theirs == mine for theirs in _exchange(f"xflax/failed/{mine[0]}/{name}", mine, seconds))
    except TimeoutError:
        return False


def _exchange(key: str, value: Any, seconds: float) -> list[Any]:
    store().key_value_set(f"{key}/{number()}", json.dumps(value))
    deadline = time.monotonic() + seconds
    return [_get(f"{key}/{host}", deadline) for host in range(count())]


def _get(key: str, deadline: float = math.inf) -> Any:
    while True:
        try:
            return json.loads(store().blocking_key_value_get(key, _WAIT_MILLISECONDS))
        except RuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
        if time.monotonic() > deadline:
            raise TimeoutError(key)
