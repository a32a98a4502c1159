"""What `xflax report` shows of some runs, folders of seeds and sweeps: the tables, or the page."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from xflax.errors import UserError, suggest
from xflax.reporting.comparison import Comparer
from xflax.reporting.overview import report_tables
from xflax.reporting.page import render_page
from xflax.reporting.results import TITLE, Results
from xflax.reporting.runs import Run
from xflax.reporting.sources import read_sources, systems_in
from xflax.reporting.tables import Table


@dataclass(frozen=True)
class Options:
    # What to call a task or a system, by the name that it would have.
    names: Mapping[str, str] = field(default_factory=dict)
    against: str | None = None
    metrics: Sequence[str] = ()
    choose_on_dev: bool = False
    published: bool = True


class Report:
    def __init__(self, folders: Sequence[str], options: Options) -> None:
        if not folders:
            raise UserError("Give at least one run, folder of seeds or sweep.")
        self._options, (self._sources, self._shorten) = options, read_sources(folders)
        self._sweeps = [source.sweep for source in self._sources if source.sweep]
        self._sweep = self._sweeps[0] if self._sweeps and len(self._sources) == 1 else None
        systems = systems_in(self._sources, choose_on_dev=options.choose_on_dev)
        tasks = {task for system in systems for task in system.seeds}
        for old, new in options.names.items():
            if old not in (known := tasks | {system.name for system in systems}):
                raise UserError(f"There is no task or system {old!r} to name. {suggest(old, known)}")
            if not new.strip():
                raise UserError(f"The new name of {old!r} is empty.")
        self._task_names = {old: new for old, new in options.names.items() if old in tasks}
        self._systems = [replace(system, name=options.names.get(system.name, system.name)) for system in systems]
        names = [system.name for system in self._systems]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UserError(f"Two systems would be called {twice[0]!r}. To make them one, give each as NAME=FOLDER.")
        by_name = dict(zip([*(system.name for system in systems), *names], self._systems * 2, strict=True))
        if options.against is not None and options.against not in by_name:
            raise UserError(f"There is no system {options.against!r}. {suggest(options.against, by_name)}")
        self._against = by_name.get(options.against or "")
        self._are_runs = all(source.is_run for source in self._sources) and len(systems) == len(
            {source.root for source in self._sources}
        )

    def tables(self, titles: Sequence[str] = ()) -> list[Table]:
        """By default a lone sweep gives its own, runs give all theirs, and anything else the results."""
        own = [sweep.table() for sweep in self._sweeps]
        if not titles and self._sweep and self._options == Options() and not self._sources[0].is_named:
            return own
        # Paired tests take time, so they wait until a table needs them.
        asks_results = not titles or any(title.partition(":")[0] == TITLE for title in titles)
        results = self._results_tables(self._tested) if asks_results else []
        if not titles and not self._are_runs:
            return list(map(self._shown, results))
        others = report_tables(self._runs, self._sweep) + ([] if self._sweep else own)
        if not titles:
            return list(map(self._shown, [*others, *results] if len(self._systems) > 1 else others))
        chosen, every = [], [(table.title, self._shown(table)) for table in (*results, *others)]
        for title in titles:
            found = [table for plain, table in every if _answers_to(title, table, plain)]
            if not found and title == TITLE:
                raise UserError("No run has a score yet, so there are no results.")
            if not found:
                raise UserError(f"There is no table {title!r}. {suggest(title, [TITLE, *(own for own, _ in every)])}")
            chosen += [table for table in found if table not in chosen]
        return chosen

    def page(self, home: Path) -> str:
        """`home` is the folder that the page will lie in, below which it links to the runs' own pages."""
        # A sweep writes its page each time it ends, and may have too many points to test.
        results = Results(self._systems, None) if self._sweep and not self._against else self._tested
        lead = {"Results": self._results_tables(results)}
        if len(self._systems) == 1 == len(self._runs) and not any(table.apart for table in lead["Results"]):
            lead = {}
        if len(self._systems) == 2:
            lead["Differences"] = [comparison.table() for comparison in results.comparisons()]
            with contextlib.suppress(UserError):  # There are none of several seeds, or of a run without items/.
                lead["Differences"] += [comparison.disagreements().table() for comparison in results.comparisons()]
        if not self._sweep:
            lead["Sweeps"] = [sweep.table() for sweep in self._sweeps if len(sweep.points()) > 1]
        lead = {name: list(map(self._shown, tables)) for name, tables in lead.items()}
        title = None if self._are_runs or self._sweep else ", ".join(dict.fromkeys(one.name for one in self._sources))
        return render_page(self._runs, self._sweep, lead=lead, home=home, title=title)

    @cached_property
    def _tested(self) -> Results:
        return Results(self._systems, Comparer(), self._against)

    @cached_property
    def _runs(self) -> list[Run]:
        """Each under a name of its own."""
        runs: dict[str, Run] = {}
        for source in self._sources:
            for run in source.runs:
                name = f"{source.name}, {run.name}" if source.sweep and not self._sweep else run.name
                name = self._options.names.get(name, name)
                if name in runs and runs[name].root != run.root:
                    name = f"{name} ({len(runs) + 1})"
                runs[name] = replace(run, name=name)
        return list(runs.values())

    def _results_tables(self, results: Results) -> list[Table]:
        return results.tables(self._options.metrics, published=self._options.published)

    def _shown(self, table: Table) -> Table:
        """A task is renamed where it heads something, and not inside a system's name or a note."""
        names = self._task_names
        title = re.sub(r"(?:^|(?<=: ))[^\s,:]+(?=$|[,:]| \()", lambda found: names.get(found[0], found[0]), table.title)
        rows = [[names.get(str(row[0]), row[0]), *row[1:]] if table.header[0] == "task" else row for row in table.rows]
        header = [table.header[0], *(names.get(name, name) for name in table.header[1:])]
        return replace(table, title=title, header=header, rows=rows, notes=list(map(self._shorten, table.notes)))


def _answers_to(asked: str, table: Table, plain_title: str) -> bool:
    """The start of a title stands for several results: of all tasks, or of all a task's metrics."""
    titles = (plain_title, table.title)
    return asked in titles or (table.wraps and any(own.startswith((f"{asked}: ", f"{asked}, ")) for own in titles))
