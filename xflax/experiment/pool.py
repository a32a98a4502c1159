"""Runs jobs side by side, in one worker process for each group of devices. This process never starts JAX.

Threads would trace one at a time under the GIL, and a crash or a lack of memory would end them all.
"""

import contextlib
import gc
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xflax import config
from xflax.errors import Outage, Preempted, StorageError, UserError, outage_behind
from xflax.experiment.device_groups import Devices, Group, divide
from xflax.progress import log
from xflax.runtime import cluster, hosts, preemption
from xflax.runtime.mesh import mesh_shape

_ONE_HOST = "--parallel divides the devices of one host, and this job has several. Leave it out, or use one host."
_STOPPED = (128 + signal.SIGTERM, -signal.SIGTERM)


@dataclass(frozen=True)
class Job:
    name: str
    # It and its result are pickled.
    work: Callable[[], Any]
    # The name of an earlier job that must have ended, well or not.
    after: str | None = None


@dataclass(frozen=True)
class Failure:
    # One line, for the results.
    cause: str
    # Empty if the program is not at fault.
    trace: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, UserError | OSError):
            return cls(str(error))
        return cls(repr(error), "".join(traceback.format_exception(error)))

    def note(self, name: str, others: str) -> str:
        """Logs it, and gives its cause."""
        log.error(f"{name} failed; going on with the other {others}. {self.trace or self.cause}")
        return self.cause


def in_turn(jobs: Sequence[Job], *, alone: bool = False) -> Iterator[tuple[str, Any]]:
    """As Pool.run, in this process. An error that all hosts cannot go on from is raised, as is any if `alone`."""
    outage = None
    for number, job in enumerate(jobs):
        if number:
            gc.collect()  # A cycle of references may still hold the last job's arrays.
        try:
            outcome = job.work()
        except Exception as error:
            preemption.check()
            if found := outage_behind(error):
                if isinstance(found, StorageError) or hosts.count() > 1 or len(jobs) == 1:
                    raise found from None
                outage = _put_off(job.name, found)
                continue
            is_shared = hosts.count() == 1 or isinstance(error, UserError)
            if (
                alone
                or isinstance(error, StorageError)
                or not (is_shared and hosts.all_failed_alike(job.name, str(error)))
            ):
                raise
            outcome = Failure.of(error)
        yield job.name, outcome
    if outage:
        raise outage


def _put_off(name: str, outage: Outage) -> Outage:
    """It is no failure of the job's, so nothing is recorded. The others may need nothing from that server."""
    log.info(f"{name} has met an outage, and is left for the next run.")
    return outage


def groups_for(parts: int, meshes: Iterable[config.Mesh]) -> list[Group]:
    """Refuses what cannot run in that many parts."""
    job = cluster.detect(os.environ)
    if job:
        raise UserError(_ONE_HOST)
    devices = _find_devices()
    # With XFLAX_COORDINATOR=auto, only a TPU can tell by itself that it is alone.
    if devices.hosts > 1 or (job is not None and devices.platform != "tpu"):
        raise UserError(_ONE_HOST)
    groups = divide(devices, parts, os.environ)
    for mesh in meshes:
        try:
            mesh_shape(mesh, groups[0].devices.count)
        except UserError as error:
            raise UserError(f"--parallel {parts} leaves each run {groups[0].devices}. {error}") from None
    log.info(f"Running up to {parts} at once, each on {groups[0].devices} of the {devices.count} here.")
    return groups


def _find_devices() -> Devices:
    """In a process that has ended, and so let go of them, before the workers start."""
    with Pool([None]) as pool:
        ((_, found),) = pool.run([Job("devices", Devices.found)])
    if isinstance(found, Failure):
        raise UserError(f"JAX cannot find its devices: {found.cause}")
    return found


class Pool:
    """On leaving, every worker has ended. After an error or a signal, those that train have saved first."""

    def __init__(self, groups: Sequence[Group | None]) -> None:
        """None stands for all the devices."""
        self._groups = groups
        self._workers: dict[int, _Worker] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not (workers := list(self._workers.values())):
            return
        try:
            with preemption.deferred():
                for worker in workers:
                    if error is not None:
                        worker.process.terminate()
                    worker.connection.close()
                for worker in workers:
                    worker.process.wait()
        finally:
            for worker in workers:
                worker.process.kill()
                worker.end()

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[str, Any]]:
        """Starts them in order. As each ends, yields its name with its result or its Failure.

        A job that meets an Outage yields nothing, and that is raised once the others have ended.
        """
        outage = None
        waiting, running, ended = list(jobs), dict[int, Job](), set[str | None]([None])
        while waiting or running:
            free = [slot for slot in range(len(self._groups)) if slot not in running]
            for slot, job in zip(free, [job for job in waiting if job.after in ended], strict=False):
                waiting.remove(job)
                running[slot] = job
                self._worker(slot).start(job)
            slots = {self._workers[slot].connection: slot for slot in running}
            for connection in multiprocessing.connection.wait(list(slots)):
                slot = slots[connection]  # type: ignore[index]
                name, outcome = running.pop(slot).name, self._workers[slot].outcome()
                if isinstance(outcome, Failure) and outcome.trace:
                    self._workers[slot].end()  # A device's error may last as long as its process.
                ended.add(name)
                if isinstance(outcome, Outage):
                    outage = _put_off(name, outcome)
                else:
                    yield name, outcome
        if outage:
            raise outage

    def _worker(self, slot: int) -> "_Worker":
        if slot in self._workers and self._workers[slot].process.poll() is not None:
            self._workers.pop(slot).end()
        if slot not in self._workers:
            self._workers[slot] = _Worker(slot, self._groups[slot])
        return self._workers[slot]


class _Worker:
    """The other end of xflax.experiment.worker."""

    def __init__(self, slot: int, group: Group | None) -> None:
        self._devices = group.devices if group else None
        self.connection, theirs = multiprocessing.Pipe()
        # The same modules as here, wherever they were found.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "XFLAX_COORDINATOR": ""}
        environment |= {"XFLAX_PROCESSES": "", "XFLAX_PROCESS_ID": ""}
        environment |= group.variables if group else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command = [sys.executable, "-P", "-m", "xflax.experiment.worker", str(theirs.fileno()), str(slot)]
        with theirs:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, pass_fds=[theirs.fileno()])

    def start(self, job: Job) -> None:
        with contextlib.suppress(ConnectionError):  # `outcome` says how it died.
            self.connection.send((job, self._devices))

    def outcome(self) -> Any:
        try:
            outcome = self.connection.recv()
        except (EOFError, OSError):
            status = self.end()
            if status in _STOPPED:
                raise Preempted from None
            if status == -signal.SIGKILL:
                return Failure("Its process was killed, perhaps for lack of memory. Try a lower --parallel.")
            return Failure(f"Its process ended with {signal.strsignal(-status) if status < 0 else f'status {status}'}.")
        if isinstance(outcome, StorageError) or (isinstance(outcome, Exception) and not isinstance(outcome, Outage)):
            raise outcome
        return outcome

    def end(self) -> int:
        self.connection.close()
        with self.process:  # Closes its stdin, which would end it at once, so only after the wait.
            return self.process.wait()
