"""Runs xflax commands as real processes, forked from one that has done the slow imports."""

import faulthandler
import multiprocessing
import os
import runpy
import signal
import socket
import sys
import time
from types import SimpleNamespace

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "xflax.launch",
        "xflax.experiment.task_run",
        "xflax.training.checkpoints",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.tokenization_bert",
        "tensorflow",
    ]
)
# Anything slower counts as a hang. It is generous, for a busy machine.
PATIENCE = 300


def as_script(path, arguments, _):
    """An `around` that runs a script in the command's place."""
    sys.argv, sys.path[:0] = [str(path), *arguments], [str(path.parent)]
    runpy.run_path(str(path), run_name="__main__")


class Forked:
    """`xflax *arguments`. `around(command)`, if given, runs it in the child and returns its status."""

    def __init__(self, arguments, log, *, devices=1, environment=(), around=None):
        self.log = log
        log.write_bytes(b"")
        environment = {**os.environ, **dict(environment)}
        self._process = _CONTEXT.Process(target=_main, args=(arguments, log, devices, environment, around), daemon=True)
        self._process.start()

    @property
    def pid(self):
        return self._process.pid

    def send(self, number):
        if self._process.is_alive():
            os.kill(self._process.pid, number)

    def until(self, condition):
        """Whether `condition()` came true while the process ran."""
        deadline = time.monotonic() + PATIENCE
        while self._process.is_alive():
            if condition():
                return True
            if time.monotonic() > deadline:
                self.send(signal.SIGUSR1)
                time.sleep(1)
                self.send(signal.SIGKILL)
                raise TimeoutError(f"It hangs:\n{self.output()}")
            time.sleep(0.01)
        return False

    def status(self):
        self.until(lambda: False)
        return self._process.exitcode

    def output(self):
        return self.log.read_text(errors="replace")

    def ends(self, status, *phrases):
        """Checks the exit status and the words, and that no traceback was shown."""
        found, output = self.status(), self.output()
        assert found == status, f"exit status {found}, not {status}:\n{output}"
        assert all(phrase in output for phrase in phrases), f"{phrases} is not in:\n{output}"
        assert "Traceback" not in output and output.count("error: ") <= 1, output
        return output


def two_hosts(arguments, log, *, second_arguments=None, **options):
    return several_hosts([arguments, second_arguments or arguments], log, **options)


def several_hosts(commands, log, *, environment=(), **options):
    """A jax.distributed job on loopback."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {"XFLAX_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "XFLAX_PROCESSES": str(len(commands))}
    job |= dict(environment)
    return [
        Forked(own, log.with_suffix(f".{host}.log"), environment={**job, "XFLAX_PROCESS_ID": str(host)}, **options)
        for host, own in enumerate(commands)
    ]


def finished_steps(out):
    return sorted(int(path.parent.name) for path in out.glob("checkpoints/*/steps/*/manifest.json"))


def _main(arguments, log, devices, environment, around):
    import jax
    from jax._src import compiler

    from xflax import cli

    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.register(signal.SIGUSR1, 2)  # Shows where it hangs.
    os.environ.update(environment)
    jax.config.update("jax_num_cpu_devices", devices)
    # Every program is cached, however small, so that a restart compiles nothing.
    cache = os.path.join(os.environ["XFLAX_CACHE"], "compiled" + os.environ.get("XFLAX_PROCESS_ID", ""))
    jax.config.update("jax_compilation_cache_dir", cache)
    # JAX lets only process 0 write to it, but on CPU the others' programs have keys of their own.
    compiler.distributed = SimpleNamespace(global_state=SimpleNamespace(process_id=0, client=None))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    sys.exit(around(lambda: cli.main(arguments)) if around else cli.main(arguments))
