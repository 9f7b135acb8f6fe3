"""``make results``: publish the records of a work folder.

This merges them into docs/records.jsonl, and from that file writes
docs/results.md, its plots and OpenMMLab's model-index.yml.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import mmengine

from mmdicattn.io.atomic import atomic_outputs
from mmdicattn.workflows.reproduce import report
from mmdicattn.workflows.reproduce.experiments import (
    EXPERIMENTS,
    Experiment,
    Row,
)
from mmdicattn.workflows.reproduce.plots import plot
from mmdicattn.workflows.reproduce.records import (
    Outcome,
    Record,
    outcomes,
    read_folder,
    read_records,
    write_records,
)

_HEAD = (
    '<!-- `make results` writes this page from records.jsonl. -->\n\n'
    '# Results\n\n'
    "The paper's experiments and ours, as [`mmdicattn reproduce`]"
    '(reproduce.md) runs them. Every model starts from scratch, and a score '
    'is that of the last epoch, as the mean and standard deviation over '
    'seeds. Figures under "Paper" are quoted, not measured. '
    '[Other measurements](measurements.md) has those outside these '
    'experiments.'
)
_CLAIMS = (
    "## The paper's claims\n\n"
    'On the full schedules, in points. [The verdicts](reproduce.md#verdicts) '
    'compare the seeds of the two sides.'
)
_OTHER_CLAIMS = (
    '[Speed](speed.md) sets Table 1 beside our timings, and '
    '[`inspect`](inspect.md) draws the maps of Fig. 3.'
)
_COLLECTION = {
    'Name': 'Dic-Attn',
    'Paper': {'Title': 'Learning Dictionary for Visual Attention'},
    'README': 'README.md',
}


def publish(work_dir: Path, project: Path) -> None:
    docs = project / 'docs'
    new = [r for folder in work_dir.glob('*/') for r in read_folder(folder)]
    records = _merged(read_records(docs.glob('records.jsonl')), new)
    with atomic_outputs(docs) as scratch:
        write_records(scratch / 'records.jsonl', records)
        text = page(records, scratch)
        (scratch / 'results.md').write_text(text, encoding='utf-8')
    index = model_index(records)
    (project / 'model-index.yml').write_text(index, encoding='utf-8')


def _merged(old: Sequence[Record], new: Sequence[Record]) -> list[Record]:
    """Replace all the records of each row that has a new final run."""
    scored = {(r.setting, r.row) for r in new if r.stage == 'final'}
    kept = [r for r in old if (r.setting, r.row) not in scored]
    kept += [r for r in new if (r.setting, r.row) in scored]
    return sorted(
        # The page says only that a smoke run finished, so its search can go.
        (r for r in kept if r.schedule != 'smoke' or r.stage == 'final'),
        key=lambda r: (r.setting, r.row, r.stage, r.lr, r.seed),
    )


def page(records: Sequence[Record], plot_dir: Path | None = None) -> str:
    """Return the page, and write the plots that it shows to ``plot_dir``."""
    standard = [r for r in records if r.is_standard]
    claims, parts = [], []
    for name, experiment in EXPERIMENTS.items():
        found = outcomes(experiment, standard)
        for row in report.claim_rows(experiment, found):
            claims.append([f'[{name}](#{name})', *row])
        parts += [f'## {name}', f'**{experiment.title}.** {experiment.about}']
        parts.append(report.scores_table(experiment, found))
        if any(one.finals for one in found.values()):
            parts.append(f'![The scores of each seed](results-{name}.png)')
            if plot_dir:
                path = plot_dir / f'results-{name}.png'
                plot(path, experiment, found, experiment.title)
        parts += report.method(experiment, found)
        parts += _smoke_note(experiment, records)
        parts += _reduced_tables(experiment, records)
    summary = report.table(['Experiment', *report.CLAIMS_HEAD], claims)
    return '\n\n'.join([_HEAD, _CLAIMS, summary, _OTHER_CLAIMS, *parts]) + '\n'


def _smoke_note(
    experiment: Experiment, records: Sequence[Record]
) -> Iterator[str]:
    names = {row.name for row in experiment.rows.values()}
    ran = [r for r in records if r.schedule == 'smoke' and r.row in names]
    if ran:
        data = ' and '.join(sorted({report.data_name(r) for r in ran}))
        yield (
            f'The smoke form has run for {len({r.row for r in ran})} of its '
            f'{len(names)} models, on {report.escape_markdown(data)}. Its '
            'scores are no evidence, and are left out.'
        )


def _reduced_tables(
    experiment: Experiment, records: Sequence[Record]
) -> Iterator[str]:
    """Yield separate tables for the shortened or overridden runs."""
    others = [
        r for r in records if not r.is_standard and r.schedule != 'smoke'
    ]
    for setting in sorted({r.setting for r in others}):
        found = outcomes(
            experiment, [r for r in others if r.setting == setting]
        )
        found = {label: one for label, one in found.items() if one.finals}
        if len(found) < 2:
            continue  # A lone row was run as part of another experiment.
        claims = [
            c for c in experiment.claims if {c.label, c.baseline} <= {*found}
        ]
        part = replace(experiment, quoted={}, claims=claims)
        yield "### Reduced: not the paper's models or schedule"
        yield report.scores_table(part, found)
        if claims:
            rows = report.claim_rows(part, found)
            yield report.table(report.CLAIMS_HEAD, rows)
        yield from report.method(part, found)


def model_index(records: Sequence[Record]) -> str:
    """List the models that have been trained on their full schedule."""
    standard = [record for record in records if record.is_standard]
    models = {
        row.name: _model(experiment, row, found)
        for experiment in EXPERIMENTS.values()
        for label, found in outcomes(experiment, standard).items()
        # A variant has no config file of its own.
        if found.finals and not (row := experiment.rows[label]).variant
    }
    index = {'Collections': [_COLLECTION], 'Models': list(models.values())}
    text = mmengine.dump(index, file_format='yaml', sort_keys=False)
    return f'# `make results` writes this from docs/records.jsonl.\n{text}'


def _model(experiment: Experiment, row: Row, found: Outcome) -> dict[str, Any]:
    first = found.finals[0]
    metrics = {
        heading: round(mean(found.scores(metric)), 2)
        for metric, heading in experiment.metrics.items()
    }
    return {
        'Name': row.name,
        'In Collection': _COLLECTION['Name'],
        'Config': first.config,
        'Metadata': {
            'Parameters': first.parameters,
            'Training Data': report.data_name(first),
            'Batch Size': first.batch_size,
            'Learning Rate': first.lr,
            'Seeds': [record.seed for record in found.finals],
            'Training Resources': first.hardware,
        },
        'Results': [
            {'Task': row.data.task, 'Dataset': first.data, 'Metrics': metrics}
        ],
    }


if __name__ == '__main__':
    publish(Path(sys.argv[1]), Path())
