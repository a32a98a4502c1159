"""Joins the multi-host job that the environment describes. Nothing is looked for on the network."""

import contextlib
import ipaddress
import logging
import os
import socket
import stat
import subprocess
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from xflax.errors import TRY_AGAIN, UserError
from xflax.progress import log
from xflax.runtime import hosts
from xflax.runtime.watchdog import Watchdog, cleanups, leave_now

_VARIABLES = ("XFLAX_COORDINATOR", "XFLAX_PROCESSES", "XFLAX_PROCESS_ID")
_TPU_PORT = 8482  # The one that JAX itself would choose.
_PEER_SECONDS = 60
# Hosts start at different times, so the wait to join is this many times longer.
_JOIN_FACTOR = 5


def detect(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """Arguments for jax.distributed.initialize, or None for a run on one host."""
    given = [name for name in _VARIABLES if environment.get(name)]
    if environment.get("XFLAX_COORDINATOR") == "auto":
        return {}
    if given:
        if missing := [name for name in _VARIABLES if name not in given]:
            raise UserError(f"{given[0]} is set, but not {missing[0]}. Set all of {', '.join(_VARIABLES)}, or none.")
        processes = _whole_number(environment, "XFLAX_PROCESSES")
        return _explicit(environment["XFLAX_COORDINATOR"], processes, environment, "XFLAX_PROCESS_ID")
    # Only srun sets the step's variables. A batch script's own process is one host, whatever --ntasks says.
    if "SLURM_STEP_NODELIST" in environment and "SLURM_NTASKS" in environment:
        name = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in environment else "SLURM_NTASKS"
        if (tasks := _whole_number(environment, name)) > 1:
            return {"cluster_detection_method": "slurm", "num_processes": tasks}
    workers = environment.get("TPU_WORKER_HOSTNAMES", "").split(",")
    if len(workers) > 1:
        return _explicit(f"{workers[0].strip()}:{_TPU_PORT}", len(workers), environment, "TPU_WORKER_ID")
    return None


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """For commands only: with several hosts, a failure on any of them ends this process."""
    arguments = detect(os.environ)
    if arguments is None:
        yield
        return
    import jax

    patience = _whole_number(os.environ, "XFLAX_PEER_TIMEOUT") if os.getenv("XFLAX_PEER_TIMEOUT") else _PEER_SECONDS
    _initialize(arguments, patience)
    if not hosts.is_first():
        log.setLevel(logging.ERROR)  # The first host says it all.
    with _connections_kept(patience + 15), Watchdog(patience):
        yield
        hosts.gather(None)
    jax.distributed.shutdown()


def _initialize(arguments: dict[str, Any], patience: int) -> None:
    import jax

    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    seconds, place = _JOIN_FACTOR * patience, arguments.get("coordinator_address", "the coordinator")
    message = f"error: Not every host joined {place} within {seconds} s. Start the same command on all of them."
    # JAX's own time limits end in an abort, so they are set later than ours.
    timer = threading.Timer(seconds, leave_now, (TRY_AGAIN, message))
    timer.start()
    try:
        jax.distributed.initialize(
            **arguments, initialization_timeout=2 * seconds, heartbeat_timeout_seconds=2 * patience + 30
        )
    except (RuntimeError, ValueError) as error:
        raise UserError(f"This host cannot join {place}: {str(error).strip().splitlines()[0]}") from None
    finally:
        timer.cancel()


@contextlib.contextmanager
def _connections_kept(seconds: int) -> Iterator[None]:
    """If this process is killed, a child holds the coordinator's connections open for a while.

    JAX aborts a host with a C++ stack trace as soon as its connection closes. Met with silence
    instead, that host's watchdog has time to say what happened.
    """
    from jax._src.distributed import global_state

    if not hosts.is_first():
        yield
        return
    port, connections = int(str(global_state.coordinator_address).rpartition(":")[2]), []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # It has been closed since, or it listens and has no peer.
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as copy:
                    if copy.getsockname()[1:2] == (port,) and copy.getpeername():
                        connections.append(descriptor)
    # `read` returns when this process ends. A signal for the whole job is not meant for the child.
    script = f"trap '' TERM INT HUP; read -r _; exec sleep {seconds}"
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, stdout=silent, stderr=silent, pass_fds=connections
    ) as keeper:
        cleanups.append(keeper.kill)
        try:
            yield
        finally:
            keeper.kill()


def _explicit(address: str, processes: int, environment: Mapping[str, str], id_name: str) -> dict[str, Any] | None:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise UserError(f"XFLAX_COORDINATOR is {address!r}. Give the first host's address as host:port.")
    process = _whole_number(environment, id_name)
    if process >= processes:
        raise UserError(f"{id_name} is {process}, but it counts from 0 and there are {processes} processes.")
    if processes == 1:
        return None
    return {
        "coordinator_address": address,
        "num_processes": processes,
        "process_id": process,
        "cluster_detection_method": "deactivate",
        # By default the coordinator listens on every interface.
        "coordinator_bind_address": address if _is_loopback(host) else None,
    }


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _whole_number(environment: Mapping[str, str], name: str) -> int:
    if not environment.get(name, "").strip().isdecimal():
        raise UserError(f"{name} must be a whole number, not {environment.get(name, '')!r}.")
    return int(environment[name])
