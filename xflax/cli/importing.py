"""--import, for the commands that read no config and so run none of the user's code unless asked."""

import argparse
from pathlib import Path

from xflax.user_code import folder_of, import_all


def add_import(parser: argparse.ArgumentParser) -> None:
    note = "a module of yours, or its file, that registers a benchmark, family or scorer; may be repeated"
    parser.add_argument("--import", dest="imports", action="append", default=[], metavar="MODULE", help=note)


def run_imports(arguments: argparse.Namespace) -> None:
    for given in arguments.imports:
        module, folder = (Path(given).stem, Path(given).parent) if given.endswith(".py") else (given, Path())
        import_all([module], filter(None, [folder_of(module, [folder])]))
