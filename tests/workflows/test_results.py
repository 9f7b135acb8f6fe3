"""From records to verdicts, the results page and the model index."""

import json
from dataclasses import replace
from runpy import run_path

import modelindex
import numpy as np
import pytest
from helpers import ROOT, TOOLS
from scipy.stats import ttest_ind

from mmdicattn.workflows.reproduce.experiments import EXPERIMENTS
from mmdicattn.workflows.reproduce.records import (
    judge,
    outcomes,
    read_records,
    write_records,
)

tool = run_path(str(TOOLS / 'publish_results.py'))
publish, page, model_index = tool['publish'], tool['page'], tool['model_index']

# Every later release must read this.
FORMAT_1 = """{"format": 1, "row": "segmenter_sa_camvid", "schedule": "full",
"stage": "final", "lr": 0.004, "seed": 0, "row_options": {}, "cfg_options": {},
"config": "configs/segmenter_sa_camvid.py", "fingerprint": "0123456789ab",
"length": "2,000 iterations", "batch_size": 8, "amp": false,
"parameters": 1000, "data": "CamVid", "data_note": "", "train_images": 367,
"scored_images": 233, "hardware": "A CPU", "processes": 1, "commit": null,
"versions": {"mmdicattn": "0.1.0", "torch": "2.6.0"}, "date": "2026-01-01",
"result": {"mIoU": 1.0, "mAcc": 2.0}}""".replace('\n', ' ')
CAMVID = EXPERIMENTS['camvid']


@pytest.fixture
def runs(tmp_path):
    """Make a row's records: a search that chooses 4e-3, and its seeds."""
    (tmp_path / 'first').write_text(FORMAT_1)
    (first,) = read_records([tmp_path / 'first'])

    def make(attn, scores, search=((2e-3, 1), (4e-3, 2)), **changes):
        row = replace(first, row=f'segmenter_{attn}_camvid', **changes)
        return [
            replace(row, stage='search', lr=lr, result=dict(mIoU=score))
            for lr, score in search
        ] + [
            replace(row, seed=seed, result=dict(mIoU=score, mAcc=2 * score))
            for seed, score in enumerate(scores)
        ]

    return make


@pytest.mark.parametrize(
    'scores, changes, lead, verdict',
    [
        ([33, 34, 38], {}, '+4.00', 'same direction'),
        ([31, 34, 37], {}, '+3.00', '**not found**: the seeds overlap'),
        ([27, 28, 29], {}, '-3.00', '**contradicted**'),
        ([40, 42], {}, '+10.00', 'too few seeds'),
        ([40] * 3, dict(amp=True), '+9.00', 'unequal precision'),
        ([40] * 3, dict(search=[(4e-3, 1)]), '+9.00', 'unequal searches'),
        ([40] * 3, dict(schedule='smoke'), '+9.00', 'no evidence'),
        (
            [40] * 3,
            dict(schedule='small'),
            '+9.00',
            'same direction, at small scale',
        ),
        ([], {}, 'not run', ''),
    ],
)
def test_verdicts(runs, scores, changes, lead, verdict):
    records = runs('sa', [30, 31, 32]) + runs('dicattn', scores, **changes)
    found = outcomes(CAMVID, records)
    assert judge(CAMVID.claims[0], found) == (lead, verdict)


@pytest.mark.parametrize('lead', [-2.0, -1.8, 0.0, 1.8, 2.0])
def test_a_single_seed_is_judged_by_the_noise_of_a_like_row(runs, lead):
    seeds = [30.0, 30.9, 31.05]
    found = outcomes(
        CAMVID, runs('sa', seeds) + runs('dicattn', [np.mean(seeds) + lead])
    )
    claim = replace(CAMVID.claims[0], noise_of='Self-attention')
    expected = "**not found**: within the seeds' noise"
    if ttest_ind(found['Dic-Attn'].scores('mIoU'), seeds).pvalue / 2 < 0.05:
        expected = 'same direction' if lead > 0 else '**contradicted**'
    assert expected.startswith('**not found') == (abs(lead) < 1.9)
    assert judge(claim, found)[1] == expected
    # A row with one seed shows no noise.
    claim = replace(claim, noise_of='Dic-Attn')
    assert judge(claim, found)[1] == 'too few seeds'


def test_a_better_test_score_does_not_choose_the_rate(runs):
    records = runs('sa', [30]) + runs('sa', [99], search=(), lr=2e-3)
    assert outcomes(CAMVID, records)['Self-attention'].scores('mIoU') == [30]


@pytest.mark.parametrize(
    'changes, shown',
    [
        (dict(schedule='smoke'), False),
        (dict(schedule='short'), True),
        (dict(cfg_options={'train_cfg.max_iters': 9}), True),
    ],
)
def test_only_full_runs_are_compared_with_the_paper(runs, changes, shown):
    records = runs('sa', [11] * 3, **changes)
    records += runs('dicattn', [77] * 3, **changes)
    standard, _, reduced = page(records).partition('## Reduced')
    assert '77.00' not in standard and '+66.00' not in standard
    assert ('77.00' in reduced and '+66.00' in reduced) == shown
    assert 'Models: []' in model_index(records)


def test_small_runs_stand_apart_and_the_rest_is_listed(runs, tmp_path):
    records = [
        replace(
            record,
            row=f'vit_{attn}_cifar10',
            schedule='small',
            result={'accuracy/top1': record.result['mIoU']},
        )
        for attn, scores in [('sa', [70, 71, 72]), ('dicattn', [60, 61, 62])]
        for record in runs(attn, scores)
    ]
    text, _, missing = page(records, tmp_path).partition('## Not run')
    assert '+0.64 | -10.00 | **contradicted**, at small scale' in text
    assert 'not run' not in text and '90.91' not in text
    assert 'table2 --schedule small`, 4 of its 6 rows' in missing
    assert '`mmdicattn reproduce table2`\n' in missing


def test_the_usual_machine_is_stated_once_and_any_other_in_place(runs):
    records = runs('sa', [30] * 3)
    records += runs('dicattn', [40], search=[(4e-3, 1)], hardware='A GPU')
    head, _, section = page(records).partition('## camvid')
    assert 'A CPU' in head and 'A CPU' not in section
    assert 'A GPU' in section and 'A GPU' not in head
    assert 'Learning rates searched: 0.002 (some rows), 0.004.' in section


def test_shared_rows_alone_make_no_second_table():
    records = read_records([ROOT / 'docs/records.jsonl'])
    shared = 'vit_sa_cifar10', 'vit_dicattn_cifar10'
    text = page([record for record in records if record.row in shared])
    assert '## table2-small' in text and '## ablation-small' not in text
    assert '`mmdicattn reproduce ablation --schedule small`\n' in text


def test_publishing_replaces_only_the_rows_that_were_scored(runs, tmp_path):
    def publish_from(name, records):
        for index, record in enumerate(records):
            folder = tmp_path / name / 'full' / record.row / str(index)
            write_records(folder / 'any.record.json', [record])
        publish(tmp_path / name, tmp_path)

    publish_from('one', runs('sa', [30, 31, 32]) + runs('dicattn', [9] * 3))
    publish_from('two', runs('sa', []) + runs('dicattn', [40, 44]))
    text = (tmp_path / 'docs/results.md').read_text()
    assert '| 3 | 31.00 ± 1.00 | 62.00 ± 2.00 |' in text
    assert '| 2 | 42.00 ± 2.83 | 84.00 ± 5.66 |' in text
    assert 'reproduce camvid`' not in text and 'reproduce ade20k`' in text
    models = modelindex.load(str(tmp_path / 'model-index.yml')).models
    assert {m.name: m.results[0].metrics for m in models} == {
        'segmenter_sa_camvid': dict(mIoU=31, mPA=62),
        'segmenter_dicattn_camvid': dict(mIoU=42, mPA=84),
    }


@pytest.mark.parametrize(
    'text, message',
    [
        (FORMAT_1[:99], 'is not a run record'),
        ('[]', 'is not a run record'),
        (json.dumps(dict(format=2)), 'Upgrade mmdicattn'),
    ],
)
def test_an_unreadable_record_is_named(tmp_path, text, message):
    (tmp_path / 'x.json').write_text(text)
    with pytest.raises(ValueError, match=f'x.json .*{message}'):
        read_records([tmp_path / 'x.json'])


def test_the_committed_pages_follow_from_the_committed_records():
    records = read_records([ROOT / 'docs/records.jsonl'])
    for name, write in (
        ('docs/results.md', page),
        ('model-index.yml', model_index),
    ):
        text = (ROOT / name).read_text(encoding='utf-8')
        assert text == write(records), 'Run `make results`.'
