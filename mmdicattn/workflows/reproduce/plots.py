"""An experiment's outcomes as a plot."""

from collections.abc import Mapping
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from .experiments import Experiment
from .records import NOT_RUN, Outcome

_SEED: dict[str, Any] = dict(marker='.', ls='', color='#1f77b4', alpha=0.5)
_MEAN: dict[str, Any] = dict(marker='D', color='#1f77b4', mfc='none')
_PAPER: dict[str, Any] = dict(marker='x', ls='', color='#d62728')
_MARKERS = 'Dso^v<P'


def plot(
    path: Path, experiment: Experiment, found: dict[str, Outcome], title: str
) -> None:
    names = (
        row.data.name for x, row in experiment.rows.items() if found[x].finals
    )
    datasets = list(dict.fromkeys(names)) if experiment.costs else ['']
    panels = len(experiment.costs or experiment.sweeps or experiment.metrics)
    is_list = not (experiment.costs or experiment.sweeps)
    height = 1.6 + 0.32 * len(found) if is_list else 3.6 * len(datasets)
    figure = Figure((4.5 + 2.2 * panels, height), layout='constrained')
    grid = figure.subplots(len(datasets), panels, sharey='row', squeeze=False)
    row = grid[0]
    if experiment.costs:
        for data, row in zip(datasets, grid, strict=True):
            for axes, cost in zip(row, experiment.costs, strict=True):
                _plot_costs(axes, experiment, found, data, cost)
    elif experiment.sweeps:
        metric, heading = next(iter(experiment.metrics.items()))
        for axes, name in zip(row, experiment.sweeps, strict=True):
            labels = experiment.sweeps[name]
            scores = {
                x: found[label].scores(metric)
                for x, label in labels.items()
                if label in found
            }
            _plot_sweep(axes, scores)
            axes.set_xlabel(name)
        row[0].set_ylabel(f'{heading} (%)')
    else:
        for index, axes in enumerate(row):
            _plot_metric(axes, experiment, found, index)

    handles: dict[str, Any] = {}
    for axes in grid.flat:
        axes.grid(alpha=0.25)
        lines, names_of_lines = axes.get_legend_handles_labels()
        handles.update(zip(names_of_lines, lines, strict=True))
    figure.legend(
        handles=list(handles.values()),
        loc='outside lower center',
        ncols=3,
        frameon=False,
    )
    figure.suptitle(title)
    figure.savefig(path, format='png', dpi=110)


def _plot_sweep(axes: Axes, scores: Mapping[int, list[float]]) -> None:
    done = {x: seeds for x, seeds in scores.items() if seeds}
    for x, seeds in done.items():
        axes.plot([x] * len(seeds), seeds, label='A seed', **_SEED)
    axes.plot(list(done), [*map(mean, done.values())], label='Mean', **_MEAN)
    labels = [f'{x}' if x in done else f'{x}\n{NOT_RUN}' for x in scores]
    axes.set_xticks(list(scores), labels)


def _plot_metric(
    axes: Axes, experiment: Experiment, found: dict[str, Outcome], index: int
) -> None:
    metric, heading = list(experiment.metrics.items())[index]
    for y, (label, one) in enumerate(found.items()):
        if seeds := one.scores(metric):
            axes.plot(seeds, [y] * len(seeds), label='A seed', **_SEED)
            axes.plot(mean(seeds), y, label='Mean', linestyle='', **_MEAN)
        for quoted in experiment.quoted.get(label, ())[index : index + 1]:
            axes.plot(quoted, y, label='Quoted from the paper', **_PAPER)
    labels = [
        x if one.finals else f'{x} ({NOT_RUN})' for x, one in found.items()
    ]
    axes.set_yticks(range(len(found)), labels)
    axes.set(xlabel=f'{heading} (%)', ylim=(len(found) - 0.5, -0.5))
    axes.margins(x=0.1)


def _plot_costs(
    axes: Axes,
    experiment: Experiment,
    found: dict[str, Outcome],
    data: str,
    cost: str,
) -> None:
    """Plot one dataset's scores against a cost. Labels end in its name."""
    metric = experiment.main_metric
    labels = [x for x, row in experiment.rows.items() if row.data.name == data]
    for index, label in enumerate(labels):
        if not found[label].finals:
            continue
        xs, ys = found[label].scores(cost), found[label].scores(metric)
        style: dict[str, Any] = dict(color=f'C{index}', linestyle='')
        axes.plot(xs, ys, marker='.', alpha=0.6, **style)
        name = label.removesuffix(f', {data}')
        axes.plot(
            mean(xs),
            mean(ys),
            label=name,
            marker=_MARKERS[index],
            markersize=10,
            mfc='none',
            mew=1.5,
            **style,
        )
    axes.set(xscale='log', xlabel=experiment.metrics[cost], title=data)
    axes.set_ylabel(f'{experiment.metrics[metric]} (%)')
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter('{x:g}')
    axes.set_xticks([], minor=True)
    axes.margins(0.1)
