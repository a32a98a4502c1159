"""The code generation tasks."""

from xflax.benchmarks.task import Task

TASKS: tuple[Task, ...] = ()
