"""The xflax command."""

import argparse
import importlib
import sys

import xflax
from xflax.errors import run_command

__all__ = ["main"]

# Each module has add_arguments and run. Only the chosen one is imported, so that light commands start fast.
_COMMANDS = {
    "run": ("xflax.launch", "fine-tune, predict and score as a gin config says"),
    "score": ("xflax.cli.score", "score any system's outputs against gold labels"),
    "predict": ("xflax.cli.predict", "label new text or a file with a finished run's model"),
    "embed": ("xflax.cli.embed", "give each text of a file a vector, with a sentence encoder or any other"),
    "sweep": ("xflax.cli.sweep", "run a grid of settings and seeds, and give each point's mean and spread"),
    "compare": ("xflax.cli.compare", "test the differences between two runs, or two folders of seeds"),
    "report": (
        "xflax.cli.report",
        "set runs, seeds and sweeps side by side, as an HTML page or as tables in Markdown, CSV or LaTeX",
    ),
    "data": ("xflax.cli.data", "download, prepare and list benchmark data"),
    "cloze": ("xflax.cli.cloze", "build a labelled cloze set from your own functions"),
    "metric": ("xflax.cli.metric", "list, describe and compute metrics"),
    "plan": ("xflax.cli.plan", "compile a config's step for a TPU slice, without one, and report its memory"),
    "export": ("xflax.cli.export", "write a run's model as a folder that PyTorch Transformers loads"),
    "check": ("xflax.cli.check", "prove the installation on the devices that are present, with no network"),
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="xflax", description=xflax.__doc__)
    parser.add_argument("--version", action="version", version=f"xflax {xflax.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:
            module = importlib.import_module(module_name)
            module.add_arguments(command)
            command.set_defaults(command=module.run)
    arguments = parser.parse_args(argv)
    return run_command(arguments.command, arguments)
