import ast
import json
import random

import pytest

from xflax.formats.python_code import parse_code, print_code
from xflax.learners.code.slots import Slotted, fill_slots, find_slots, hide_slots


@pytest.mark.parametrize(
    ("intent", "slotted", "values"),
    [
        ("split `s` at ', '", "split var_0 at str_0", {"var_0": "s", "str_0": ", "}),
        ("add `a` to `b`, then print `a`", "add var_0 to var_1, then print var_0", {"var_0": "a", "var_1": "b"}),
        ("print 'año\\tあ\\d'", "print str_0", {"str_0": "año\tあ\\d"}),
        ("the user's and the boss's 'it's'", "the user's and the boss's str_0", {"str_0": "it's"}),
        ("the keys' values in `d`", "the keys' values in var_0", {"var_0": "d"}),
        ("the list’s ‘a’ and “b”", "the list’s str_0 and str_1", {"str_0": "a", "str_1": "b"}),
        ("файл « имя.txt » и „x“", "файл str_0 и str_1", {"str_0": "имя.txt", "str_1": "x"}),
        ("画像`img`を「猫」と'x'に", "画像 var_0 を str_0 と str_1 に", {"var_0": "img", "str_0": "猫", "str_1": "x"}),
        (
            "replace '' by u'x' or ''ls -l''",
            "replace str_0 by u str_1 or str_2",
            {"str_0": "", "str_1": "x", "str_2": "ls -l"},
        ),
        ("sum `[1, 2]` and `'a'`", "sum str_0 and str_1", {"str_0": "[1, 2]", "str_1": "a"}),
        ("copy var_0 to `x`", "copy var_0 to var_1", {"var_1": "x"}),
        ("open 'C:\\Users\\x'", "open str_0", {"str_0": "C:\\Users\\x"}),
        ('one ` and one "', 'one ` and one "', {}),
    ],
)
def test_finding(intent, slotted, values):
    assert find_slots(intent) == Slotted(slotted, values)


@pytest.mark.parametrize(
    ("intent", "code", "hidden"),
    [
        ("`f` of `x` by 'key'", "f(o.x, key=x['key'], b=b'key')", "var0(o.var1, str0=var1['str0'], b=b'str0')"),
        ("extend by `[1, 2]` `3` times", "a += [1,2] * 3", "a += str0 * str1"),
        ("swap `var1` and `var0`", "var1 = var0", "var0 = var1"),
        ("import `os.path` as `u`", "import os.path as u; u'a'", "import str0 as var0\nu'a'"),
    ],
)
def test_hiding_and_filling(intent, code, hidden):
    slotted = find_slots(intent, "")
    assert hide_slots(code, slotted) == hidden
    assert fill_slots(hidden, slotted) == ast.unparse(ast.parse(code))


@pytest.mark.parametrize("code", ["print 1", "a\0", "'\ud800'", "a" + "+a" * 5000])
def test_hiding_refuses_what_does_not_parse(code):
    with pytest.raises(SyntaxError):
        hide_slots(code, find_slots("`a`"))


def test_filling_broken_code_replaces_whole_words_once():
    slotted = Slotted("", {"var1": "var10", "var10": "\\1"})
    assert fill_slots("print var1 var10 avar1 (", slotted) == "print var10 \\1 avar1 ("


def test_a_value_that_cannot_be_a_name_becomes_a_string_or_stays_out():
    assert fill_slots("str_0 = f(str_0).str_0", find_slots("'a b'")) == "str_0 = f('a b').str_0"


def test_filled_code_parses_whatever_is_quoted():
    generator = random.Random(0)
    pieces = [*"`'\"\\{}()#*,.=\n\0 1aé", "class", "None", "yield", "\\x", "\\N{X}", "\\ud800", "“", "”"]
    code = "import str_0 as var_0\ndef str_1(var_0): del str_0; return f'{str_0}str_1{x[\"str_0\"]}', b'str_0', str_1.a"
    for _ in range(300):
        quoted = ("".join(generator.choices(pieces, k=generator.randrange(4))) for _ in range(3))
        parse_code(fill_slots(code, find_slots("`{}` '{}' \"{}\"".format(*quoted))))


def test_filling_undoes_hiding_on_conala(shared):
    for record in json.loads((shared / "data/mconala/dataset/train/train.json").read_text()):
        slotted = find_slots(record["rewritten_intent"] or record["intent"])
        assert fill_slots(hide_slots(record["snippet"], slotted), slotted) == print_code(parse_code(record["snippet"]))


def test_code_that_does_not_parse_gets_values_as_they_were_written():
    assert (
        fill_slots("print s.split('str_0', 'str_1')", find_slots(r"at '\n' or '\ud83d'"))
        == r"print s.split('\n', '\ud83d')"
    )
