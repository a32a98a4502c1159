"""Python source to a tree and back, quietly, with one kind of error."""

import ast
import warnings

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
    parse_code(code)
    return code
