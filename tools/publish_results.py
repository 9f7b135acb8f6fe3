"""``make results``: publish the records of a work folder.

This merges them into docs/records.jsonl, and from that file writes
docs/results.md, its plots and OpenMMLab's model-index.yml.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean, multimode
from typing import Any

import mmengine

from mmdicattn.io.writer import atomic_file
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
from mmdicattn.workflows.reproduce.small import experiments_of

_HEAD = (
    '<!-- `make results` writes this page from records.jsonl. -->\n\n'
    '# Results\n\n'
    'These come from [`mmdicattn reproduce`](reproduce.md). Every model '
    'starts from scratch. A score is that of the last epoch on the test set, '
    'as the mean and standard deviation over seeds. Figures under "Paper" are '
    'quoted. A section `NAME-small` comes from `mmdicattn reproduce NAME '
    '--schedule small`. [The records](records.jsonl) hold every run, with the '
    'held-out score of each learning rate.'
)
_CLAIMS = (
    "## The paper's claims\n\n"
    'Leads are in points, and [a verdict](reproduce.md#verdicts) compares the '
    'seeds of the two sides.'
)
_OTHER_CLAIMS = (
    '[Speed](speed.md#one-layer) tests Table 1, and '
    '[`inspect`](inspect.md#maps) draws the maps of Fig. 3.'
)
_NOT_RUN = '## Not run\n\nA command that names no schedule runs the full one.'
_COLLECTION = {
    'Name': 'Dic-Attn',
    'Paper': {'Title': 'Learning Dictionary for Visual Attention'},
    'README': 'README.md',
}


def publish(work_dir: Path, project: Path) -> None:
    docs = project / 'docs'
    new = [r for folder in work_dir.glob('*/') for r in read_folder(folder)]
    records = _merged(read_records(docs.glob('records.jsonl')), new)
    # These files are generated, and under version control.
    write_records(docs / 'records.jsonl', records)
    for path, text in [
        (docs / 'results.md', page(records, docs)),
        (project / 'model-index.yml', model_index(records)),
    ]:
        with atomic_file(path) as partial:
            partial.write_text(text, encoding='utf-8')


def _merged(old: Sequence[Record], new: Sequence[Record]) -> list[Record]:
    """Replace all the records of each row that has a new final run."""
    scored = {(r.setting, r.row) for r in new if r.stage == 'final'}
    kept = [r for r in old if (r.setting, r.row) not in scored]
    kept += [r for r in new if (r.setting, r.row) in scored]
    return sorted(
        (r for r in kept if r.schedule != 'smoke'),
        key=lambda r: (r.setting, r.row, r.stage, r.lr, r.seed),
    )


def page(records: Sequence[Record], plot_dir: Path | None = None) -> str:
    """Return the page, and write the plots that it shows to ``plot_dir``."""
    claims, sections, missing = [], [], []
    usual = next(iter(multimode(map(report.machine, records))), '')
    for schedule in 'small', 'full':
        standard = [r for r in records if r.setting == (schedule, '{}')]
        shown: set[str] = set()
        for name, whole in experiments_of(schedule).items():
            experiment, found = _finished(whole, standard)
            rows = {row.name for row in experiment.rows.values()}
            if rows <= shown:  # Only the rows that it shares have been run.
                found = {}
            shown |= rows
            if len(found) < len(whole.rows):
                missing.append(_command(name, schedule, whole, found))
            if not found:
                continue
            title = name if schedule == 'full' else f'{name}-{schedule}'
            for row in report.claim_rows(experiment, found):
                claims.append([f'[{title}](#{title})', *row])
            sections += [f'## {title}', f'**{whole.title}.** {whole.about}']
            sections.append(report.scores_table(experiment, found))
            # A plot earns its place where the scores have another axis.
            if len(found) > 1 and (whole.costs or whole.sweeps):
                path = f'results-{title}.png'
                sections.append(f'![The scores of each seed]({path})')
                if plot_dir:
                    with atomic_file(plot_dir / path) as partial:
                        plot(partial, experiment, found, whole.title)
            sections += report.method(
                experiment, found, usual, search_scores=False
            )
    summary = report.table(['Experiment', *report.CLAIMS_HEAD], claims)
    setup = f'Unless a section says otherwise: {report.escape_markdown(usual)}'
    parts = [_HEAD, setup, _CLAIMS, summary, _OTHER_CLAIMS, *sections]
    parts += [*_reduced_tables(records), _NOT_RUN, '\n'.join(missing)]
    return '\n\n'.join(parts) + '\n'


def _finished(
    experiment: Experiment, records: Sequence[Record]
) -> tuple[Experiment, dict[str, Outcome]]:
    """Keep the rows that have a score, and the claims about those."""
    found = outcomes(experiment, records)
    found = {label: one for label, one in found.items() if one.finals}
    if len(found) < min(len(experiment.rows), 2):
        found = {}  # A lone row was run as part of another experiment.
    rows = {label: experiment.rows[label] for label in found}
    claims = [
        claim
        for claim in experiment.claims
        if claim.label in found
        and (claim.baseline in found or not isinstance(claim.baseline, str))
    ]
    return replace(experiment, rows=rows, claims=claims), found


def _command(
    name: str, schedule: str, whole: Experiment, found: dict[str, Outcome]
) -> str:
    flag = '' if schedule == 'full' else f' --schedule {schedule}'
    left = len(whole.rows) - len(found)
    part = f', {left} of its {len(whole.rows)} rows' if found else ''
    return f'- `mmdicattn reproduce {name}{flag}`{part}'


def _reduced_tables(records: Sequence[Record]) -> Iterator[str]:
    """Yield separate tables for the shortened or overridden runs."""
    others = [r for r in records if r.schedule == 'short' or r.cfg_options]
    for setting in sorted({r.setting for r in others}):
        for whole in experiments_of(setting[0]).values():
            runs = [r for r in others if r.setting == setting]
            part, found = _finished(replace(whole, quoted={}), runs)
            if found:
                yield f"## Reduced: {whole.title}, not on the paper's schedule"
                yield report.scores_table(part, found)
                if rows := report.claim_rows(part, found):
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
