"""The page that ``test --report`` writes."""

import html
import re
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import cli
from sklearn import metrics

from mmdicattn.io.writer import Writer
from mmdicattn.workflows.test.report import Report

NAMES = ['<script>alert(1)</script>', '{{ 7 * 7 }}', 'é & "x"', 'absent']


def table(page, index):
    body = re.findall('<table>(.*?)</table>', page, re.S)[index]
    rows = re.findall('<tr>(.*?)</tr>', body, re.S)[1:]
    cells = (re.findall('<t[dh].*?>(.*?)</t[dh]>', x, re.S) for x in rows)
    return [[html.unescape(x) for x in row[1:]] for row in cells]


def test_scores_and_worst_images_are_scikit_learns(tmp_path):
    writer, rng = Writer('test', []), np.random.default_rng(0)
    report = Report(writer, tmp_path / 'a.html', 'a.pth', 'test', True)
    report.dataset_meta = dict(classes=NAMES)
    true = rng.choice([0, 1, 2, 255], (20, 1, 9, 11))
    is_wrong = rng.random(true.shape) < rng.random((20, 1, 1, 1))
    predicted = np.where(
        is_wrong, rng.integers(2, size=true.shape), true % 255 % 2
    )
    for i, maps in enumerate(zip(true, predicted, strict=True)):
        gt, pred = (dict(data=torch.tensor(x)) for x in maps)
        sample = dict(gt_sem_seg=gt, pred_sem_seg=pred, img_path=f'{i}.png')
        image = torch.zeros(3, 5, 6).byte()
        report.process(dict(inputs=[image], data_samples=[sample]), [sample])
    assert sum('pictures' in x for x in report.results) == 12
    report.evaluate(20)
    page = (tmp_path / 'a.html').read_text('utf-8')
    assert '<script' not in page and '://' not in page
    assert re.search('never predicts:</strong>\\s*é &amp;', page)

    known, scores = true != 255, table(page, 0)
    pair = true[known], predicted[known]
    assert [row[0] for row in scores] == NAMES and scores[3][2] == '–'
    for column, score in (2, metrics.jaccard_score), (3, metrics.f1_score):
        shown = [float(row[column]) for row in scores[:3]]
        assert shown == pytest.approx(
            100 * score(*pair, average=None), abs=0.051
        )
    matrix = np.float64([row[1:] for row in table(page, 1)])
    expected = metrics.confusion_matrix(*pair, normalize='true')
    assert matrix == pytest.approx(100 * expected, abs=0.051)
    each = [
        metrics.jaccard_score(a[k], b[k], average='macro')
        for a, b, k in zip(true, predicted, known, strict=True)
    ]
    assert re.findall(r'<h4>(\d+).png', page) == [
        *map(str, np.argsort(each)[:12])
    ]


@pytest.mark.parametrize('task', ['seg', 'cls'])
@pytest.mark.parametrize('flags', [[], ['--tta']])
def test_the_command_writes_it_for_either_task(project, tmp_path, task, flags):
    cli(
        'test',
        '--report',
        f'{task}.py',
        f'{task}.pth',
        '--work-dir',
        tmp_path,
        *flags,
    )
    scores = table((tmp_path / 'report.html').read_text('utf-8'), 0)
    assert scores[0][0] in ('wall', 'airplane') and float(scores[0][2]) > 50


def test_many_classes_cost_only_the_pairs_that_occur(tmp_path):
    report = Report(Writer('test', []), tmp_path / 'a.html', 'a', 'test', True)
    report.dataset_meta = dict(classes=[*map(str, range(20_000))])
    tracemalloc.start()
    for label in torch.arange(4)[:, None] * 5000:
        sample = dict(gt_label=label, pred_label=label + 1)
        image = torch.zeros(3, 5, 6).byte()
        report.process(dict(inputs=[image], data_samples=[sample]), [sample])
    report.evaluate(4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27 and '15001' in (tmp_path / 'a.html').read_text('utf-8')
