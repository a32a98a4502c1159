"""The manual agrees with the code, and its links lead somewhere."""

import importlib
import re
import runpy
import shlex
from collections import Counter

import pytest

from tests.helpers import ROOT
from xflax.config import SECTIONS

REFERENCE = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", PAGES[page]), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def test_the_generated_pages_are_current():
    for name, text in REFERENCE["pages"]().items():
        assert PAGES[ROOT / "docs" / name] == text, "Run: python scripts/write_reference.py"


def test_every_setting_has_a_meaning():
    meanings = {name: REFERENCE["meanings"](section) for name, section in SECTIONS.items()}
    lacking = [f"{name}.{field}" for name, own in meanings.items() for field, text in own.items() if not text]
    assert not lacking, "Each needs a comment above its field in xflax/config.py."
    assert not [name for name, section in SECTIONS.items() if section.__doc__.startswith(f"{name}(")]


def test_every_argument_has_help():
    for parser in REFERENCE["parsers"]():
        assert not [action.dest for action in REFERENCE["arguments_of"](parser) if not (action.help or action.choices)]


@each_page
def test_links_and_anchors_resolve(page):
    prose, broken = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", PAGES[page])), []
    for link in re.findall(r"\]\((?!https?://)([^)]*)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert not [page.name for page in list(PAGES)[1:] if f"](docs/{page.name})" not in PAGES[ROOT / "README.md"]]


def test_the_pages_that_the_code_names_exist():
    folders = ("xflax", "configs", "gin", "launch", "examples", "benchmarks", "scripts")
    sources = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".gin", ".sh")]
    named = {(name, path) for path in sources for name in re.findall(r"\bdocs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named
    assert not [(name, path) for name, path in named if not (ROOT / name).exists()]


@each_page
def test_the_settings_and_configs_that_a_page_names_exist(page):
    settings = re.findall(rf"(?<![\w.])({'|'.join(SECTIONS)})\.([a-z]\w+)", PAGES[page])
    assert not [f"{name}.{field}" for name, field in settings if not hasattr(SECTIONS[name], field)]
    configs = re.findall(r"\b(?:configs|gin)/[\w/]+\.gin", PAGES[page])
    assert not [name for name in configs if not (ROOT / name).exists()]


def test_the_commands_that_the_pages_show_are_accepted():
    parsers = {tuple(parser.prog.split()): parser for parser in REFERENCE["parsers"]()}
    texts = [text for page, text in PAGES.items() if page.name != "commands.md"]
    blocks = "".join(block for text in texts for _, block in BLOCK.findall(text)).replace("\\\n", " ")
    lines = re.findall(r"^xflax .*", blocks, re.MULTILINE)
    assert lines
    for line in lines:
        words = tuple(shlex.split(line, comments=True))
        size = 2 if words[:2] in parsers else 3
        try:
            parsers[words[:size]].parse_intermixed_args(words[size:])
        except (KeyError, SystemExit):
            pytest.fail(line)


@pytest.mark.parametrize(
    ("kind", "setting", "module", "names"),
    [
        ("classify", "text", "texts", "TEXT_NAMES"),
        ("classify", "label", "texts", "LABEL_NAMES"),
        ("regress", "label", "scores", "SCORE_NAMES"),
        ("multilabel", "label", "label_sets", "LIST_NAMES"),
        ("choice", "text", "choices", "_TEXT_NAMES"),
        ("choice", "question", "choices", "_QUESTION_NAMES"),
        ("choice", "label", "choices", "_LABEL_NAMES"),
        ("tag", "text", "tag_lines", "WORD_NAMES"),
        ("tag", "label", "tag_lines", "TAG_NAMES"),
        ("span", "question", "questions", "_QUESTION_NAMES"),
        ("span", "context", "questions", "_CONTEXT_NAMES"),
        ("span", "label", "questions", "_ANSWER_NAMES"),
        ("retrieve", "text", "texts", "_FOREIGN_NAMES"),
        ("retrieve", "second", "texts", "_ENGLISH_NAMES"),
        ("search", "text", "queries", "_QUERY_NAMES"),
        ("search", "second", "queries", "_DOCUMENT_NAMES"),
        ("text_to_text", "text", "texts", "_INPUT_NAMES"),
        ("text_to_text", "label", "texts", "_OUTPUT_NAMES"),
        ("generate", "text", "texts", "INTENT_NAMES"),
        ("generate", "label", "texts", "CODE_NAMES"),
        ("all", "id", "columns", "ID_NAMES"),
    ],
)
def test_the_usual_column_names_are_the_readers(kind, setting, module, names):
    usual = getattr(importlib.import_module(f"xflax.formats.own.{module}"), names)
    assert f"| {kind} | `Columns.{setting}` | {', '.join(usual)} |" in PAGES[ROOT / "docs/own-data.md"].splitlines()
