"""The process that does a Pool's jobs, one after another, on the devices that its environment shows it."""

import contextlib
import gc
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

if __name__ == "__main__":
    # Before the slower imports. These reach the pool too, which then sends its workers SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

from xflax.errors import Preempted, UserError
from xflax.experiment.command import as_command
from xflax.experiment.device_groups import Devices
from xflax.experiment.pool import Job, in_turn
from xflax.progress import label_lines, log, show_notes
from xflax.runtime import preemption


def main(descriptor: int, slot: int) -> int:
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with_pool, daemon=True).start()
    show_notes()
    try:
        with as_command(worker=slot), Connection(descriptor) as pool:
            with contextlib.suppress(EOFError, ConnectionError):  # There is no more to do.
                while True:
                    pool.send(_outcome(*pool.recv()))
                    gc.collect()  # A cycle of references may still hold the job's arrays.
            preemption.check()
    except Preempted as stop:
        if str(stop):
            with contextlib.suppress(OSError):  # The terminal may be gone.
                log.info(str(stop))
        return 128 + signal.SIGTERM
    return 0


def _outcome(job: Job, expected: Devices | None) -> Any:
    """The result, a Failure, an Outage, or an error that ends all jobs."""
    label_lines(job.name)
    try:
        # JAX falls back to the CPU if it cannot have its accelerator.
        if expected and (found := Devices.found()) != expected:
            return UserError(f"A worker was given {expected}, but finds {found}. Try without --parallel.")
        return next(in_turn([job]))[1]
    except Exception as error:
        return error


def _end_with_pool() -> None:
    """Stdin closes however the pool's process ends. Its lock goes with it, so nothing more may be written."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
