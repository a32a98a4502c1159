"""Python source to a tree and back, quietly, with one kind of error."""

import ast
import warnings
from collections.abc import Iterator

# What the parser and the printer raise for null bytes, lone surrogates, huge numbers and deep nesting.
_LIMITS = (ValueError, RecursionError, MemoryError)


def parse_code(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Real snippets are full of escapes such as '\d'.
        try:
            return ast.parse(code)
        except _LIMITS as error:
            raise SyntaxError(str(error)) from None


def print_code(tree: ast.AST) -> str:
    """Raises SyntaxError unless what it prints parses."""
    try:
        code = ast.unparse(ast.fix_missing_locations(tree))
    except _LIMITS as error:
        raise SyntaxError(str(error)) from None
    return _without_doubled_brackets(code, parse_code(code))


def _without_doubled_brackets(code: str, tree: ast.AST) -> str:
    """ast.unparse writes sum((x for x in y)), which nobody else does."""
    lines = [bytearray(line.encode()) for line in code.split("\n")]  # A tree's columns count bytes.
    for line, column in sorted(_doubled_brackets(tree), reverse=True):
        del lines[line - 1][column]
    return b"\n".join(lines).decode()


def _doubled_brackets(tree: ast.AST) -> Iterator[tuple[int, int]]:
    waiting = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.JoinedStr():  # Python 3.11 gives no true places inside one.
                continue
            case ast.Call(args=[ast.GeneratorExp(end_lineno=int(line), end_col_offset=int(end)) as only], keywords=[]):
                yield from ((only.lineno, only.col_offset), (line, end - 1))
        waiting.extend(ast.iter_child_nodes(node))
