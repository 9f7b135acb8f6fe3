"""``mmdicattn reproduce``: an experiment's runs, table and plot."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.device import get_device

from mmdicattn.runtime.device import check_run, state_device
from mmdicattn.shipped import suggest
from mmdicattn.validation import check_choice, check_counts, is_finite

from .execute import ChildFailed, call_in_child, execute, git_commit
from .experiments import EXPERIMENTS, Row
from .probe import Probe, probe
from .recipe_check import check_unchanged
from .records import outcome, read_folder, read_records
from .report import Report
from .runs import SCHEDULES, Recipe, Run, Settings
from .small import experiments_of

__all__ = ['reproduce']

_print = partial(print, flush=True)


def reproduce(
    name: str,
    *,
    schedule: str = 'full',
    rows: Sequence[str] | None = None,
    seeds: int | None = None,
    lrs: Sequence[float] | None = None,
    work_dir: str | Path = 'work_dirs/reproduce',
    nproc: int = 1,
    data_note: str = '',
    amp: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Do an experiment's unfinished runs, and write its table and plot.

    Each run has a process of its own, so a script must call this under
    ``if __name__ == '__main__':``.

    Args:
        name: The experiment, such as ``'table2'``.
        schedule: ``'full'``, ``'small'``, ``'short'`` or ``'smoke'``.
            Defaults to ``'full'``.
        rows: The names of the rows to run. Defaults to all.
        seeds: The number of seeds. Defaults to 1, or to 3 for most rows of
            ``'full'`` and ``'small'``.
        lrs: The learning rates to search. Defaults to each row's own.
        work_dir: Holds the runs. A later call resumes those in it.
            Defaults to ``'work_dirs/reproduce'``.
        nproc: The number of processes that share each batch. Defaults to 1.
        data_note: For the records, how the data differs from the original.
        amp: Train in mixed precision. Defaults to False.
        dry_run: Stop after the estimate of the time. Defaults to False.
        overwrite: Replace a table or plot that this command did not write.
            Defaults to False, which gives the new one a number.
        cfg_options: Overrides of every row's config, by dotted key.

    Returns:
        The records of the chosen rows' finished runs, earlier ones included.

    Raises:
        ValueError: An argument is wrong, the data is incomplete, the folder
            holds runs of another recipe, or a run has failed.

    Example:
        >>> records = reproduce('camvid', schedule='smoke')
        >>> sorted({record['stage'] for record in records})
        ['final', 'search']
    """
    check_choice('schedule', schedule, SCHEDULES)
    if not all(is_finite(lr) and lr > 0 for lr in lrs or ()):
        raise ValueError(f'lrs must be numbers above 0, got {lrs!r}.')
    check_counts(seeds=1 if seeds is None else seeds, nproc=nproc)
    check_run(get_device(), nproc > 1, amp)
    state_device(None)  # Only the children check it, so no GPU is held here.
    folder = Path(work_dir).expanduser()
    settings = Settings(
        schedule, folder, nproc, amp, data_note, cfg_options or {}
    )

    plans = _plans(name, settings, rows, lrs, seeds)
    report = Report(name, settings, overwrite)
    report.write()
    pending = [plan for plan in plans if plan.remaining()]
    probes = _estimate(name, pending) if pending else []
    if not dry_run:
        failures = []
        for plan, probed in zip(pending, probes, strict=True):
            try:
                _run_plan(plan, probed, report)
            except ChildFailed as error:
                _print(f'failed\n{error}')
                failures.append(plan.recipe.row.name)
        _print(f'\n{report.write()}')
        _print(f'Wrote {report.page}')
        if failures:
            raise ValueError(
                f'A run failed in {", ".join(failures)}; the causes are '
                'above. The same command tries again from there.'
            )
    chosen = {plan.recipe.row.name for plan in plans}
    return [asdict(r) for r in read_folder(settings.folder) if r.row in chosen]


@dataclass(frozen=True)
class _Plan:
    """A row's learning rate search, and then each seed at the best rate."""

    recipe: Recipe
    metric: str
    lrs: Sequence[float]
    seeds: int

    def remaining(self) -> list[Run]:
        """List the runs without a record, at the best rate found so far."""
        records = read_folder(self.recipe.settings.folder)
        row = self.recipe.row
        lr = outcome(row, self.metric, records).lr or self.lrs[0]
        searched = () if row.rate_of else self.lrs
        runs = [Run(self.recipe, 'search', x, 0) for x in searched]
        runs += [Run(self.recipe, 'final', lr, x) for x in range(self.seeds)]
        return [run for run in runs if not run.record_path.exists()]


def _plans(
    name: str,
    settings: Settings,
    rows: Sequence[str] | None,
    lrs: Sequence[float] | None,
    seeds: int | None,
) -> list[_Plan]:
    if name not in EXPERIMENTS:
        raise ValueError(
            f'There is no experiment {name!r}.{suggest(name, EXPERIMENTS)} '
            f'Choose from {", ".join(EXPERIMENTS)}.'
        )
    available = experiments_of(settings.schedule)
    if name not in available:
        raise ValueError(
            f'{name} has no {settings.schedule} schedule, which is for '
            f'{", ".join(available)}. camvid, modelnet40 and frontier suit a '
            'CPU as they are.'
        )
    experiment = available[name]
    recipes = {r.name: Recipe(r, settings) for r in experiment.rows.values()}
    for row in set(rows or ()) - set(recipes):
        raise ValueError(
            f'{name} has no row {row!r}.{suggest(row, recipes)} Its rows are '
            f'{", ".join(recipes)}.'
        )
    # All rows are checked, as those not asked for are in the table too.
    for recipe in recipes.values():
        check_unchanged(recipe)
    # A smoke run drops the first rate, as two are enough to try the search.
    first = 1 if settings.schedule == 'smoke' else 0
    chosen = [recipes[x].row for x in rows or recipes]
    # A row whose rate is needed runs first, if only for its search.
    needed = {x.name: x for row in chosen for x in (row.searched, row)}

    def seed_count(row: Row) -> int:
        if row not in chosen:
            return 0
        default = SCHEDULES[settings.schedule].seeds
        return seeds or min(default, row.max_seeds or default)

    return [
        _Plan(
            Recipe(row, settings),
            experiment.main_metric,
            sorted({*map(float, lrs or row.lrs[first:])}),
            seed_count(row),
        )
        for row in needed.values()
    ]


def _estimate(name: str, plans: Sequence[_Plan]) -> list[Probe]:
    """Time each recipe, which also shows a mistake before any long work."""
    _print(f'Timing a few steps of each row of {name}.')
    width = max(len(plan.recipe.row.name) for plan in plans)
    probes, total = [], 0.0
    for plan in plans:
        recipe, runs = plan.recipe, plan.remaining()
        runs[0].config()  # This raises if --nproc does not divide the batch.
        probed = call_in_child(recipe.folder / 'probe.log', probe, recipe)
        probes.append(probed)
        total += (seconds := sum(map(probed.seconds, runs)))
        count = f'{len(runs)} runs' if len(runs) > 1 else '1 run'
        _print(f'  {recipe.row.name:{width}}  {count}, {_duration(seconds)}')
    _print(f'Expect about {_duration(total)} in all.')
    return probes


def _run_plan(plan: _Plan, probed: Probe, report: Report) -> None:
    check_unchanged(plan.recipe)  # Another command may have begun it.
    row, metric = plan.recipe.row.name, plan.metric
    found = outcome(
        plan.recipe.row, metric, read_folder(plan.recipe.settings.folder)
    )
    if plan.recipe.row.rate_of and len(found.search) < len(plan.lrs):
        raise ChildFailed(
            f'{row} needs the search of {plan.recipe.row.searched.name}.'
        )
    # The final runs are listed only once the search has chosen their rate.
    for stage in 'search', 'final':
        for run in [run for run in plan.remaining() if run.stage == stage]:
            _print(f'{row}, {stage}, lr {run.lr:g}, seed {run.seed}: ', end='')
            start, log = time.monotonic(), run.folder / 'output.log'
            call_in_child(log, execute, run, probed, git_commit())
            (record,) = read_records([run.record_path])
            took = _duration(time.monotonic() - start)
            _print(f'{metric} {record.result[metric]:.2f}, in {took}')
            report.write()


def _duration(seconds: float) -> str:
    for unit, size in ('days', 86400), ('hours', 3600), ('minutes', 60):
        if seconds >= 2 * size:
            return f'{seconds / size:,.0f} {unit}'
    return f'{seconds:.0f} seconds'
