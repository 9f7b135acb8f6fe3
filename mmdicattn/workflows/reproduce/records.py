"""Run records, which are lines of JSON, and the verdicts that they give."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from mmdicattn.io.writer import atomic_file

from .experiments import Claim, Experiment, Row

FORMAT = 1
NOT_RUN = 'not run'
_SEEDS_FOR_A_VERDICT = 3
# Student's t with three seeds exceeds this one time in twenty.
_STANDARD_ERRORS = 2.92


@dataclass(frozen=True)
class Record:
    """The result of one run. docs/reproduce.md describes the fields."""

    row: str
    schedule: str
    stage: str
    lr: float
    seed: int
    config: str
    row_options: dict[str, Any]
    cfg_options: dict[str, Any]
    fingerprint: str
    length: str
    batch_size: int
    amp: bool
    parameters: int
    data: str
    data_note: str
    train_images: int
    scored_images: int
    hardware: str
    processes: int
    commit: str | None
    versions: dict[str, str]
    date: str
    result: dict[str, float]

    @property
    def setting(self) -> tuple[str, str]:
        """The schedule and overrides, which compared runs must share."""
        return self.schedule, json.dumps(self.cfg_options, sort_keys=True)

    @property
    def is_standard(self) -> bool:
        return self.schedule == 'full' and not self.cfg_options


def read_records(paths: Iterable[Path]) -> list[Record]:
    return [
        _parse(line, path)
        for path in sorted(paths)
        for line in path.read_bytes().splitlines()
        if line.strip()
    ]


def read_folder(folder: Path) -> list[Record]:
    return read_records(folder.glob('*/*/*.record.json'))


def write_records(path: Path, records: Iterable[Record]) -> None:
    lines = [json.dumps(dict(format=FORMAT, **asdict(r))) for r in records]
    with atomic_file(path) as partial:
        partial.write_text(''.join(f'{x}\n' for x in lines))


def _parse(line: bytes, path: Path) -> Record:
    try:
        fields = json.loads(line)
        if (found := fields.pop('format')) == FORMAT:
            return Record(**fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f'{path} is not a run record ({error}). Restore it, or delete it '
            'to repeat that run.'
        ) from error
    raise ValueError(
        f'{path} has format {found}, and this release reads {FORMAT}. '
        'Upgrade mmdicattn.'
    )


@dataclass(frozen=True)
class Outcome:
    """A row's learning rate search, and its final runs at the best rate."""

    search: dict[float, float]  # This maps a rate to its held-out score.
    lr: float | None
    finals: Sequence[Record]

    def scores(self, metric: str) -> list[float]:
        return [record.result[metric] for record in self.finals]


def outcome(row: Row, metric: str, records: Iterable[Record]) -> Outcome:
    """Choose the rate by the search alone; a tie goes to the smaller."""
    ordered = sorted(records, key=lambda r: (r.lr, r.seed))
    search = {
        r.lr: r.result[metric]
        for r in ordered
        if (r.row, r.stage) == (row.searched.name, 'search')
    }
    scored = [lr for lr, score in search.items() if math.isfinite(score)]
    best = max(scored, key=search.__getitem__, default=None)
    finals = [
        r
        for r in ordered
        if (r.row, r.stage, r.lr) == (row.name, 'final', best)
    ]
    return Outcome(search, best, finals)


def outcomes(
    experiment: Experiment, records: Sequence[Record]
) -> dict[str, Outcome]:
    return {
        label: outcome(row, experiment.main_metric, records)
        for label, row in experiment.rows.items()
    }


def judge(claim: Claim, found: dict[str, Outcome]) -> tuple[str, str]:
    """Return the measured lead, and the verdict on the claim."""
    own = found[claim.label]
    ours = own.scores(claim.metric)
    if isinstance(claim.baseline, str):
        baseline = found[claim.baseline]
        theirs = baseline.scores(claim.metric)
        seeds = min(len(ours), len(theirs))
    else:
        baseline, theirs, seeds = own, [claim.baseline], len(ours)
    if not seeds:
        return NOT_RUN, ''

    lead = mean(ours) - mean(theirs)
    is_clear = min(ours) > max(theirs) or max(ours) < min(theirs)
    doubt = 'the seeds overlap'
    like = found.get(claim.noise_of or '')
    noise = like.scores(claim.metric) if like else []
    if seeds < _SEEDS_FOR_A_VERDICT <= len(noise):
        error = stdev(noise) * math.sqrt(1 / len(ours) + 1 / len(theirs))
        seeds, is_clear = len(noise), abs(lead) > _STANDARD_ERRORS * error
        doubt = "within the seeds' noise"

    if own.finals[0].schedule == 'smoke':
        verdict = 'no evidence'
    elif own.search.keys() != baseline.search.keys():
        verdict = 'unequal searches'
    elif len({record.amp for record in [*own.finals, *baseline.finals]}) > 1:
        verdict = 'unequal precision'
    elif seeds < _SEEDS_FOR_A_VERDICT:
        verdict = 'too few seeds'
    elif not is_clear:
        verdict = f'**not found**: {doubt}'
    elif (lead > 0) == (claim.lead is None or claim.lead > 0):
        verdict = 'same direction'
    else:
        verdict = '**contradicted**'
    if own.finals[0].schedule == 'small':
        verdict += ', at small scale'
    return f'{lead:+.2f}', verdict
