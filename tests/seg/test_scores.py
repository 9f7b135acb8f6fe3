"""Scores are exact, cover one set of classes, and have no bias in area."""

import numpy as np
import pytest
import torch
from mmengine.logging import MessageHub
from mmseg import evaluation
from sklearn import metrics

from mmdicattn.engine.confusion import Confusion
from mmdicattn.engine.data_check import TRAINED_CLASSES
from mmdicattn.seg import IoUMetric
from mmdicattn.seg.areas import AreaOffsets


def evaluate(metric, true, predicted, classes='abcd'):
    metric.dataset_meta = dict(classes=[*classes])
    gt, pred = (dict(data=torch.as_tensor(x)[None]) for x in (true, predicted))
    metric.process({}, [dict(gt_sem_seg=gt, pred_sem_seg=pred)])
    return metric.evaluate(1)


@pytest.mark.parametrize('seed', range(10))
def test_counts_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    K = int(rng.integers(2, 200))
    true = rng.choice([*range(K), 255], (3, 99)).repeat(rng.integers(1, 4), 1)
    predicted = np.where(rng.random(true.shape) < 0.5, true % K, K - 1)
    pairs = zip(
        torch.tensor(true).byte(), torch.tensor(predicted), strict=True
    )
    found = Confusion.total([Confusion.of(*pair, K) for pair in pairs])
    expected = metrics.confusion_matrix(
        true.ravel(), predicted.ravel(), labels=range(K)
    )
    assert np.array_equal(found.among(range(K)), expected)
    sums = expected.diagonal(), expected.sum(1), expected.sum(0)
    assert np.array_equal(found.areas(), sums)


def test_counts_go_on_where_float32_stops():
    true = torch.zeros(6000, 6000, dtype=torch.uint8)
    predicted = true.clone()
    predicted[:60] = 1
    assert evaluate(IoUMetric(), true, predicted)['mIoU'] == 99


def test_an_output_that_is_no_class_is_simply_wrong():
    maps = [[0, 0, 1, 1]], [[0, 3, 1, 2]]
    assert evaluate(IoUMetric(), *maps, classes='ab')['mIoU'] == 50


def test_an_absent_class_counts_only_for_the_standard_sets():
    maps = [[0, 0, 1, 1]], [[0, 0, 1, 3]]
    stock = evaluate(evaluation.IoUMetric(), *maps)
    assert evaluate(IoUMetric(score_absent=True), *maps) == stock
    assert (stock['mIoU'], evaluate(IoUMetric(), *maps)['mIoU']) == (50, 75)


def test_a_class_that_training_lacks_is_named(monkeypatch):
    hub, lines = MessageHub.get_instance('without b'), []
    hub.update_info(TRAINED_CLASSES, [0, 2])
    monkeypatch.setattr(MessageHub, 'get_current_instance', lambda: hub)
    monkeypatch.setattr(
        'mmdicattn.seg.metric.print_log', lambda text, *_: lines.append(text)
    )
    evaluate(IoUMetric(), [[0, 1, 2]], [[0, 0, 0]])
    assert "'b'. No training crop has had" in lines[0]
    assert "'c'. If that lasts, train for longer" in lines[1]


def test_offsets_take_back_the_bias_of_class_weights():
    def batch():
        """The best logits under weights of 1 and 10."""
        labels = (torch.rand(4, 32, 32) < 0.05).long()
        odds = 2 * (2 * labels + torch.randn(labels.shape)) - 2
        odds += np.log(10 * 0.05 / 0.95)
        return torch.stack([0 * odds, odds], 1), labels

    offsets = AreaOffsets(2)
    for _ in range(300):
        offsets.update(*batch(), 255)
    logits, labels = map(
        torch.cat, zip(*(batch() for _ in range(20)), strict=True)
    )
    assert offsets(logits) is logits
    before, after = (
        x.argmax(1).sum() for x in (logits, offsets.eval()(logits))
    )
    assert before > 2 * labels.sum()
    assert after / labels.sum() == pytest.approx(1, abs=0.1)
