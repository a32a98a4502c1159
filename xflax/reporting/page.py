"""Runs as one HTML page, which loads nothing and has no script."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from xflax.config import NO_MODEL
from xflax.reporting.charts import Points, legend, line_chart
from xflax.reporting.confusion import labels_html
from xflax.reporting.error_list import errors_html
from xflax.reporting.links import link_to
from xflax.reporting.local_paths import without_local_paths
from xflax.reporting.markup import escape, first_few, folded, note, table_html
from xflax.reporting.overview import gap_tables, group_tables, language_tables, summary_tables
from xflax.reporting.runs import Run
from xflax.reporting.sweeps import Sweep
from xflax.reporting.tables import Table, piece_tables, score_tables, study_tables

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 2rem auto; max-width: 72rem;
       padding: 0 1rem; overflow-wrap: anywhere; print-color-adjust: exact }
h1 { margin: 0; font-size: 1.7rem } h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .6rem; padding-bottom: .2rem; border-bottom: 1px solid #d5dae1 }
a { color: #1a5fa8 } nav { margin-top: .8rem } nav a { margin-right: 1rem; white-space: nowrap }
figure { margin: 1rem 0 1.6rem } figcaption { margin-bottom: .3rem }
.downloads { font-size: .8rem; margin-left: 1rem } .downloads a { margin-right: .3rem }
.maps { display: flex; flex-wrap: wrap; gap: 0 2.5rem } .maps figure { min-width: min(17rem, 100%); max-width: 100% }
.maps .note { width: 0; min-width: 100% } figure summary { color: #5b6675; font-size: .85rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { border-bottom: 1px solid #e2e6eb; padding: .2rem .7rem; text-align: right } td { white-space: nowrap }
th { border-bottom-color: #1c2430; vertical-align: bottom; font-weight: 600 } th.wide { text-align: center }
.label { text-align: left; white-space: normal } .label:first-child { white-space: nowrap; padding-left: 0 }
td small { color: #5b6675; display: inline-block; text-align: left } .interval { min-width: 6.4rem }
.results th, .results td { text-align: left; padding: .2rem .9rem .2rem 0 } .results .apart { color: #5b6675 }
.results tbody + tbody th { padding-top: 1rem }
.runs { columns: 20rem; padding-left: 1.1rem } .runs small { color: #8a5a00 }
.bars { display: block; stroke: #1c2430 } .bars .bar { stroke: #8fc3de; stroke-width: 12 }
.heat { font-size: .87rem } .heat td { border: 1px solid #fff } .heat th { border: 0 }
.heat td:not(.label), .heat th:not(.label) { text-align: center; padding: .15rem .45rem; min-width: 2.4rem }
.matrix th span { writing-mode: vertical-rl; transform: rotate(180deg); white-space: nowrap }
.note, .scale, .legend { color: #5b6675; font-size: .85rem; margin: .25rem 0 }
.scale span { display: inline-block; width: 9rem; height: .6rem }
.legend span { margin-right: 1rem; display: inline-block }
.warning { background: #fff6e0; border-left: 3px solid #c98400; margin: .4rem 0; padding: .3rem .7rem }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(21rem, 100%), 1fr)); gap: 0 1.5rem }
.chart { margin: .5rem 0 } .chart text { font-size: 12px; fill: #5b6675 } .grid { stroke: #e2e6eb }
summary { cursor: pointer; padding: .15rem 0 } details details, details .note { margin-left: 1rem }
details figure { margin-left: 1rem } details figure .note { margin-left: 0 }
.error { border: 1px solid #e2e6eb; border-radius: 4px; margin: .5rem 0 .5rem 1rem; padding: .3rem .8rem .5rem;
         max-width: 52rem }
.error .note { margin-left: 0 }
dl { display: grid; grid-template-columns: 6.5rem minmax(0, 1fr); gap: .2rem .6rem; margin: 0; align-items: baseline }
dt { color: #5b6675; font-size: .85rem; white-space: pre-line }
dd, dd p, pre { margin: 0 } dd p, pre { white-space: pre-wrap }
pre { font: .87rem/1.5 ui-monospace, monospace }
dd.gold { color: #0b6b3a } dd.predicted, .word .predicted { color: #b3261e }
.word { display: inline-flex; flex-direction: column; text-align: center; vertical-align: top; margin: 0 .15rem .3rem }
.word small { font-size: .72rem; line-height: 1.5; color: #0b6b3a }
.wrong { background: #fdeeed; border-radius: 3px; padding: 0 .25rem }
@media print { nav, .downloads { display: none } figure, .error { break-inside: avoid } }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SHORT_TABLE = 25
_CURVES = {"loss": "training loss", "dev": "dev score"}


def render_page(
    runs: Sequence[Run],
    sweep: Sweep | None = None,
    *,
    lead: Mapping[str, Sequence[Table]] | None = None,
    home: Path | None = None,
    title: str | None = None,
) -> str:
    """A sweep's page leaves the errors and each run's own tables to the pages of its cells.

    `lead` has further sections of tables, by their headings. `home` is the page's folder, from which it links to runs.
    A page of several systems with their seeds has a `title`, and lists its runs as a sweep's does.
    """
    runs, sweep = without_local_paths(runs, sweep)
    has_seeds = bool(sweep or title)
    title = title or (sweep.name if sweep else runs[0].name if len(runs) == 1 else f"{len(runs)} runs")
    scores = [] if has_seeds and not sweep else list(map(table_html, summary_tables(runs, sweep)))
    groups = (table for kind in ("family", "script") for table in group_tables(runs, kind))
    sections = {
        "Scores": scores + ([] if has_seeds else _warnings(runs)),
        **{name: _lead(tables) for name, tables in (lead or {}).items()},
        "Runs": [*_warnings(runs), *_run_list(runs, home)] if has_seeds else [],
        "Languages": _heat_maps(language_tables(runs)),
        "Transfer gap": [table_html(table, bars=True) for table in gap_tables(runs)],
        "Families and scripts": _heat_maps(groups),
        "What the model saw": [] if sweep else _by_run(runs, _pieces),
        "Studies": [] if sweep else _by_run(runs, lambda run: map(table_html, study_tables(run.results))),
        "Training": _curves(runs, has_seeds=has_seeds),
        "Labels": [] if sweep else _by_run(runs, _labels),
        "Worst errors": [] if sweep else _by_run(runs, _errors),
        "All metrics": [] if sweep else _by_run(runs, _all_metrics),
        "Provenance": [] if sweep else _by_run(runs, _provenance),
    }
    anchors = {name: name.lower().replace(" ", "-") for name, parts in sections.items() if parts}
    models = dict.fromkeys((run.results.get("model") or {}).get("name", "") for run in runs)
    body = [f"<h1>{escape(title)}</h1>", note(", ".join(name for name in models if name not in ("", NO_MODEL)))]
    body.append("<nav>" + " ".join(f'<a href="#{anchor}">{name}</a>' for name, anchor in anchors.items()) + "</nav>")
    for name, anchor in anchors.items():
        body += [f'<h2 id="{anchor}">{name}</h2>', *sections[name]]
    head = [
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>xflax: {escape(title)}</title><style>{_STYLE}</style>",
    ]
    return "\n".join(["<!doctype html>", '<html lang="en"><head>', *head, "</head><body>", *body, "</body></html>\n"])


def is_page(content: bytes) -> bool:
    return content.startswith(b"<!doctype html>") and b"<title>xflax: " in content[:1000]


def _by_run(runs: Sequence[Run], render: Callable[[Run], Iterable[str]]) -> list[str]:
    bodies = [(run.name, body) for run in runs if (body := "\n".join(render(run)))]
    return [body if len(runs) == 1 else folded(name, body) for name, body in bodies]


def _warnings(runs: Sequence[Run]) -> list[str]:
    """One that several runs share is given once."""
    names: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for text in run.results["warnings"]:
            names[text].append(run.name)
    whose = {text: "Every run" if len(own) == len(runs) else "; ".join(own) for text, own in names.items()}
    return first_few([note(f"{own}: " * (len(runs) > 1) + text, "warning") for text, own in whose.items()], "warnings")


def _lead(tables: Sequence[Table]) -> list[str]:
    """Those with a row for each language are folded, unless one stands alone and is short."""
    is_short = len(tables) == 1 and len(tables[0].rows) <= _SHORT_TABLE
    return [table_html(one) if one.wraps or is_short else folded(_summary(one), table_html(one)) for one in tables]


def _summary(table: Table) -> str:
    return f"{table.rows[0][0]}: {table.title}" if table.header[0] == "task" and table.rows else table.title


def _run_list(runs: Sequence[Run], home: Path | None) -> list[str]:
    items = []
    for run in runs:
        link, count = home and link_to(run, home), len(run.results["warnings"])
        name = f'<a href="{escape(link)}">{escape(run.name)}</a>' if link else escape(run.name)
        facts = [f"{count} warning{'s' * (count > 1)}"] * bool(count) + [
            f"{task} failed" for task in run.results["failed"]
        ]
        items.append(f"<li>{name} <small>{escape(', '.join(facts))}</small></li>")
    return [f'<ul class="runs">{"".join(items)}</ul>'] if items else []


def _heat_maps(tables: Iterable[Table]) -> list[str]:
    """Side by side, where they fit."""
    figures = "\n".join(table_html(table, heat=True) for table in tables)
    return [f'<div class="maps">{figures}</div>'] if figures else []


def _curves(runs: Sequence[Run], *, has_seeds: bool) -> list[str]:
    """The seeds of one point of a sweep share a colour."""
    charts: dict[str, list[tuple[str, Points]]] = defaultdict(list)
    styles: dict[str, int] = {}
    for run in runs:
        name = re.sub(r", seed[ =]\d+$", "", run.name) if has_seeds else run.name
        for task, details in run.details.items():
            for stage, curves in sorted(details.get("curves", {}).items(), reverse=True):
                for kind in filter(curves.get, _CURVES):
                    charts[f"{f'{task} {stage}'.strip()}: {_CURVES[kind]}"].append((name, curves[kind]))
                    styles.setdefault(name, len(styles))
    if not charts:
        return []
    figures = "\n".join(line_chart(title, lines, styles) for title, lines in charts.items())
    return [*([legend(styles)] if len(runs) > 1 else []), f'<div class="charts">{figures}</div>']


def _labels(run: Run) -> Iterable[str]:
    bodies = {task: labels_html(task, run.details[task], run.source(task)) for task in run.tasks if task in run.details}
    tasks = [task for task, body in bodies.items() if body]
    return (bodies[task] if len(tasks) == 1 else folded(task, bodies[task], is_open=task == tasks[0]) for task in tasks)


def _errors(run: Run) -> Iterable[str]:
    for task in run.tasks:
        if task not in run.details:
            yield note(f"{task}: run the run's command again to store its errors and curves. Nothing is retrained.")
        elif body := errors_html(run.details[task], run.source(task)):
            yield folded(task, body, is_open=task == run.tasks[0])


def _all_metrics(run: Run) -> Iterable[str]:
    return _folded_tables(score_tables(run.scores))


def _pieces(run: Run) -> Iterable[str]:
    return _folded_tables(piece_tables(run.results))


def _folded_tables(tables: Sequence[Table]) -> Iterable[str]:
    return (table_html(table) if len(tables) == 1 else folded(table.title, table_html(table)) for table in tables)


def _provenance(run: Run) -> Iterable[str]:
    results = run.results
    facts = [
        [f"{section}: {name}", str(value)]
        for section in ("model", "devices", "versions")
        for name, value in (results.get(section) or {}).items()
    ]
    for task, timings in results.get("timings", {}).items():
        facts += [[f"{task}: {name}", f"{seconds:.0f}"] for name, seconds in timings.items()]
    yield folded("Model, machine and times", table_html(Table("provenance", ["fact", "value"], facts, labels=2)))
    changes = [
        [task, part, f"{count:,}", what]
        for task, record in results["tasks"].items()
        for part, own in {"train": record.get("training", {}), **record.get("languages", {})}.items()
        for what, count in (own.get("changes") or {}).items()
    ]
    if changes:
        table = Table("what was cut or split", ["task", "part", "count", "change"], changes, labels=4)
        yield folded("What was cut or split", table_html(table))
