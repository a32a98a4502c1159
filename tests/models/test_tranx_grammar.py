import ast
import json
import random
import sys
from collections import Counter

import pytest

from xflax.formats.python_code import parse_code, print_code
from xflax.models.tranx.grammar import Grammar, Production
from xflax.models.tranx.primitives import BASIC_TOKENS, PRIMITIVES
from xflax.models.tranx.python import PYTHON
from xflax.models.tranx.transitions import OutsideGrammar, build, derive

GRAMMAR = Grammar(PYTHON)
SYNTAX = r"""
import a.b as c, d; from e.f import g as h; from i import *; from .. import j; from .k import *
@decorated
async def f(a, /, b: int = 1, *c: *T, d, e=2, **g) -> None:
    global x; nonlocal y
    async with a as (b, [*c]), d: await e
    async for a.b in c: yield from [d async for d in e if f]
def g(a, b=1):
    while a: break
    else: continue
    for x in y: return (yield)
class C(B, *bases, metaclass=M, **more): pass
with a: raise
try: raise a from b
except E as e: assert a, b
except: del a[0], (b, [c])
try: a: int = 1
finally: (b): int
try: a @= b if c else d
except* E: a = *b, c
if a < b <= c > d >= e == f != g is h is not i in j not in k and l or not m: (n := ...)
a + b - c * d / e % f ** g << h >> i | j ^ k & l // -m, +a, ~b
[], {1, 2.5, 3j, 1e999}, {True: False, **None}, {a for a in b}, {a: b for a in c}
sum(a for a in b), f((a for a in b), 1)
a[1:2:3, ::, *b], lambda a, b=1: 0, lambda a, /, *b, c=1, **d: 0
'', ' ', 'two  spaces ', u'año 猫\n', b'\xff a', f'{a!r:>{b}} {{c}} {d}'
match a:
    case 1 | -2.5 | 3j | -4j | -1 + 2j | 'a' | b.c.d | True | False | None: pass
    case [a, *_] | {'k': _, None: b, **rest} | C(a, b=c) as d if e: pass
"""
F_STRINGS = ("JoinedStr", "TemplateStr")
NEWER_SYNTAX = {
    (3, 12): "type A[T: int, *Ts, **P] = list[T]\ndef f[T](): pass\n",
    (3, 13): "class C[T = int]: pass\n",
    (3, 14): "t'a {b!r:c}'\n",
}


def actions_of(tree):
    return [step.action for step in derive(GRAMMAR, tree)]


def comes_back(tree):
    return ast.dump(parse_code(print_code(build(GRAMMAR, actions_of(tree))))) == ast.dump(tree)


def test_the_actions_of_a_call():
    steps = derive(GRAMMAR, parse_code("s.split('a b')"))
    assert [(getattr(action, "name", action), field.name, parent) for action, field, parent in steps] == [
        ("Module", "root", -1), ("Expr", "body", 0), ("Call", "value", 1), ("Attribute", "func", 2),
        ("Name", "value", 3), ("s", "id", 4), ("split", "attr", 3),
        ("Str", "args", 2), ("a", "value", 7), ("b", "value", 7), (None, "value", 7),
        (None, "args", 2), (None, "keywords", 2), (None, "body", 0),
    ]  # fmt: skip


def test_every_production_is_used_and_comes_back():
    tree = parse_code(SYNTAX + "".join(code for version, code in NEWER_SYNTAX.items() if sys.version_info >= version))
    assert comes_back(tree) and comes_back(parse_code("# A comment."))
    used = {action.name for action in actions_of(tree) if isinstance(action, Production)}
    assert used | {"Empty"} == {rule.name for rule in GRAMMAR.productions if rule.node}


def test_the_grammar_has_every_kind_of_node():
    kinds = (ast.stmt, ast.expr, ast.pattern, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)
    nodes = {node for kind in kinds for node in kind.__subclasses__() if node.__module__ == "ast"}
    assert not nodes - {rule.node for rule in GRAMMAR.productions}


def test_a_tree_outside_the_grammar_is_refused():
    tree = parse_code("a = 1")
    tree.body[0].targets = [ast.Constant(1)]
    with pytest.raises(OutsideGrammar):
        derive(GRAMMAR, tree)


def test_every_random_derivation_parses():
    generator, fewest = random.Random(0), GRAMMAR.fewest_actions()
    tokens = [
        *BASIC_TOKENS,
        *"_١{'\"\\é猫*#\n\0",
        "match",
        "if",
        "None",
        "ｉｆ",
        "a.b",
        "a.",
        "2.5",
        "007",
        "1e5",
        "!r",
    ]

    def fill(field, depth):
        while not (field.may_close and (depth <= 0 or generator.random() < 0.5)):
            if field.is_primitive:
                yield generator.choice([token for token in tokens if PRIMITIVES[field.type].takes(token)])
            else:
                # Whether an f-string can be written depends on its quotes, so the caller of the search checks those.
                rules = [rule for rule in GRAMMAR.choices[field.type] if rule.node and rule.name not in F_STRINGS]
                if not rules:
                    break
                rules.sort(key=lambda rule: sum(fewest[child] for child in rule.fields))
                yield (rule := generator.choice(rules if depth > 0 else rules[:4]))
                for child in rule.fields:
                    yield from fill(child, depth - 1)
            if not field.repeats:
                return
        yield None

    printed = {print_code(build(GRAMMAR, fill(GRAMMAR.root, generator.randrange(2, 6)))) for _ in range(1500)}
    assert len(printed) > 500


@pytest.mark.parametrize(
    "code", ["f(é, sum(x for x in max(y for y in 'ñ')))", "f((x for x in y), k=1)", "if a:\n    f(x for x in y)"]
)
def test_a_lone_generator_is_printed_in_its_calls_brackets(code):
    assert print_code(parse_code(code)) == code


@pytest.mark.parametrize(
    ("name", "parse", "do_not"),
    [
        ("dataset/train/train.json", 2379, 0),
        ("conala/conala-test.json", 500, 0),
        ("conala/mined_subset.jsonl", 7191, 0),
        ("apidocs/python-docs.jsonl", 12583, 375),
        ("dataset/test/es_test.json", 264, 77),
        ("dataset/test/ja_test.json", 198, 12),
        ("dataset/test/ru_test.json", 201, 144),
    ],
)
def test_every_real_snippet_that_parses_comes_back(shared, name, parse, do_not):
    text = (shared / "data/mconala" / name).read_text(encoding="utf-8")
    records = map(json.loads, text.splitlines()) if name.endswith(".jsonl") else json.loads(text)
    outcomes = Counter()
    for snippet, count in Counter(record["snippet"] for record in records).items():
        try:
            tree = parse_code(snippet)
        except SyntaxError:
            outcomes["does not parse"] += count
        else:
            outcomes[comes_back(tree) or snippet] += count
    assert outcomes == Counter({True: parse, "does not parse": do_not})
