"""An experiment's outcomes as Markdown tables and a plot."""

import re
from collections.abc import Iterable, Sequence
from statistics import mean, stdev

from mmdicattn.io.writer import Writer

from .experiments import Experiment
from .plots import plot
from .records import NOT_RUN, Outcome, Record, judge, outcomes, read_folder
from .runs import Settings
from .small import experiments_of

_SMOKE_WARNING = (
    'Smoke form: the models and the data are shrunk. This shows that the '
    'experiment runs, and is no evidence about the paper.'
)
CLAIMS_HEAD = ['Lead', 'Score', 'Paper', 'Here', 'Verdict']


class Report:
    """An experiment's page and plot, which get a number if a name is taken."""

    def __init__(self, name: str, settings: Settings, overwrite: bool) -> None:
        self._name, self._settings = name, settings
        self._writer = Writer('reproduce', [], name, overwrite)
        self.page, self._plot = (
            settings.folder / f'{name}.{kind}' for kind in ('md', 'png')
        )

    def write(self) -> str:
        """Write them for the runs so far, and return the text."""
        settings, writer = self._settings, self._writer
        experiment = experiments_of(settings.schedule)[self._name]
        found = outcomes(experiment, read_folder(settings.folder))
        title = f'{experiment.title} ({settings.schedule} schedule)'
        parts = [f'# {title}']
        if settings.schedule == 'smoke':
            parts.append(f'**{_SMOKE_WARNING}**')
            title += ': no evidence about the paper'
        parts += [experiment.about, scores_table(experiment, found)]
        if claims := claim_rows(experiment, found):
            parts.append(table(CLAIMS_HEAD, claims))
        text = '\n\n'.join([*parts, *method(experiment, found)]) + '\n'
        link = ''
        if any(one.finals for one in found.values()):
            self._plot = writer.default_file(self._plot)
            with writer.file(self._plot) as path:
                plot(path, experiment, found, title)
            link = f'\n![The scores]({self._plot.name})\n'
        self.page = writer.default_file(self.page)
        with writer.file(self.page) as path:
            path.write_text(text + link, encoding='utf-8')
        return text


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ['---'] * len(head), *rows]
    return '\n'.join(f'| {" | ".join(line)} |' for line in lines)


def scores_table(experiment: Experiment, found: dict[str, Outcome]) -> str:
    headings = list(experiment.metrics.values())
    quoted = max(map(len, experiment.quoted.values()), default=0)
    head = ['Model', 'Parameters', 'Seeds', *headings]
    head += [f'Paper: {heading}' for heading in headings[:quoted]]
    if experiment.costs:  # Its rows differ in length.
        head.append('Length')
    rows = []
    for label, one in found.items():
        size = f'{one.finals[0].parameters / 1e6:.2f}M' if one.finals else ''
        ours = [
            _mean_and_std(one.scores(key), 1 if key in experiment.costs else 2)
            for key in experiment.metrics
        ]
        paper = [f'{score:.2f}' for score in experiment.quoted.get(label, ())]
        rows.append([label, size, str(len(one.finals) or ''), *ours, *paper])
        if experiment.costs:
            rows[-1].append(one.finals[0].length if one.finals else '')
    return table(head, rows)


def claim_rows(
    experiment: Experiment, found: dict[str, Outcome]
) -> list[list[str]]:
    rows = []
    for claim in experiment.claims:
        baseline = claim.baseline
        paper = 'above 0' if claim.lead is None else f'{claim.lead:+.2f}'
        if not isinstance(baseline, str):
            baseline, paper = f"the paper's {baseline}", 'none'
        score = experiment.metrics[claim.metric]
        lead = f'{claim.label} over {baseline}'
        rows.append([lead, score, paper, *judge(claim, found)])
    return rows


def method(
    experiment: Experiment,
    found: dict[str, Outcome],
    usual_machine: str | None = None,
    search_scores: bool = True,
) -> list[str]:
    """Return the paragraphs that say how the scores were obtained.

    Args:
        usual_machine: A ``machine`` that the page states once, elsewhere.
        search_scores: Give the score of each rate, and not only the rates.
    """
    finals = [record for one in found.values() for record in one.finals]
    unit = next(iter(experiment.rows.values())).data.unit
    setups = sorted(
        {_setup(x, unit, not experiment.costs, usual_machine) for x in finals}
    )
    searched = {
        label: one
        for label, one in found.items()
        if one.search and not experiment.rows[label].rate_of
    }
    if not searched:
        return setups
    lrs = sorted({lr for one in searched.values() for lr in one.search})
    if not search_scores:
        return [*setups, _rates(searched, lrs), *_cautions(searched)]
    heading = experiment.metrics[experiment.main_metric]
    search = table(
        [f'Held-out {heading}, by learning rate', *(f'{x:g}' for x in lrs)],
        (
            [label, *(_search_cell(one, lr) for lr in lrs)]
            for label, one in searched.items()
        ),
    )
    return [*setups, search, *_cautions(searched)]


def machine(record: Record) -> str:
    precision = 'Mixed precision' if record.amp else 'Float32'
    processes = f' × {record.processes}' if record.processes > 1 else ''
    torch = record.versions['torch']
    return f'{precision} on {record.hardware}{processes}, torch {torch}.'


def data_name(record: Record) -> str:
    note = record.data_note
    return f'{record.data} ({note})' if note else record.data


def escape_markdown(text: object) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return re.sub(r'([\\`*_\[\]<>|&~$])', r'\\\1', ' '.join(str(text).split()))


def _mean_and_std(scores: Sequence[float], digits: int) -> str:
    if not scores:
        return NOT_RUN
    spread = f' ± {stdev(scores):.{digits}f}' if len(scores) > 1 else ''
    return f'{mean(scores):.{digits}f}{spread}'


def _search_cell(one: Outcome, lr: float) -> str:
    if lr not in one.search:
        return ''
    cell = f'{one.search[lr]:.2f}'
    return f'**{cell}**' if lr == one.lr else cell


def _rates(found: dict[str, Outcome], lrs: Sequence[float]) -> str:
    rates = [
        f'{lr:g}'
        if all(lr in one.search for one in found.values())
        else f'{lr:g} (some rows)'
        for lr in lrs
    ]
    return f'Learning rates searched: {", ".join(rates)}.'


def _setup(
    record: Record, unit: str, with_length: bool, usual_machine: str | None
) -> str:
    length = record.length if with_length else 'trained'
    where = '' if machine(record) == usual_machine else f' {machine(record)}'
    options = ' '.join(f'{k}={v}' for k, v in record.cfg_options.items())
    overrides = f' Overrides: {options}' if options else ''
    return escape_markdown(
        f'{data_name(record)}: {length} at batch {record.batch_size} '
        f'on {record.train_images:,} {unit}, scored on '
        f'{record.scored_images:,}.{where}{overrides}'
    )


def _cautions(found: dict[str, Outcome]) -> list[str]:
    cautions = {
        'The best rate is at an end of the search, which `--lrs` widens': [
            label
            for label, one in found.items()
            if one.lr in (min(one.search), max(one.search))
        ],
        'The gradient-free attack beats PGD, a sign of masked gradients': [
            label
            for label, one in found.items()
            if any(
                r.result['square/top1'] < r.result['pgd/top1']
                for r in one.finals
                if 'square/top1' in r.result
            )
        ],
    }
    return [
        f'{caution}: {"; ".join(labels)}.'
        for caution, labels in cautions.items()
        if labels
    ]
