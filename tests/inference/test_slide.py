"""Sliding windows against a plain loop."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmdicattn.inference import logits as logits_module
from mmdicattn.inference.logits import slide, window_starts
from mmdicattn.io.tiles import Context


@pytest.mark.parametrize('seed', range(10))
def test_blended_windows_are_a_weighted_mean(seed):
    rng = np.random.default_rng(seed)
    window, stride = rng.integers([[8], [3]], [[16], [9]], (2, 2)).tolist()
    H, W = shape = rng.integers(16, 40, 2).tolist()
    image = torch.randn(1, 3, H, W, dtype=torch.float64)

    def forward(seen):
        part = image[:, :, seen[0], seen[1]]
        return F.avg_pool2d(part, 2) + part.mean()

    down, across = (
        torch.tensor([min(i, side - 1 - i) + 0.5 for i in range(side)])
        for side in window
    )
    total, weights = torch.zeros_like(image[0]), torch.zeros(H, W)
    for y in window_starts(H, window[0], stride[0]):
        for x in window_starts(W, window[1], stride[1]):
            seen = np.s_[y : y + window[0], x : x + window[1]]
            logits = F.interpolate(forward(seen), window, mode='bilinear')[0]
            total[:, seen[0], seen[1]] += logits * down[:, None] * across
            weights[seen] += down[:, None] * across
    found = slide(forward, shape, Context(window, stride, True), False)
    torch.testing.assert_close(found.full()[0], total / weights)


def test_windows_that_disagree_leave_no_step():
    def largest_step(blend):
        found = slide(
            lambda seen: torch.full((1, 1, 2, 2), seen[1].start / 48),
            (64, 112),
            Context((64, 64), (48, 48), blend),
            False,
        )
        return found.full()[0].diff().abs().max()

    assert largest_step(False) == pytest.approx(0.5)
    assert largest_step(True) < 0.07


@pytest.mark.parametrize('seed', range(8))
def test_skipping_hopeless_classes_changes_no_label(seed, monkeypatch):
    monkeypatch.setattr(logits_module, 'CACHED_LOGITS', 2**11)
    torch.manual_seed(seed)
    K, h, w = torch.randint(3, 24, (3,)).tolist()
    regions = F.interpolate(torch.randn(1, K, 2, 3), (h, w), mode='bicubic')
    maps = (8 * regions + torch.randn(1, K, h, w) / 4).double()
    maps += 50 * torch.randn(h, w)  # All classes share this.
    size, corners = (5 * h + 3, 7 * w + 1), bool(seed % 2)
    labels = slide(lambda _: maps, size, Context(), corners).labels()
    full = F.interpolate(maps, size, None, 'bilinear', corners)
    assert torch.equal(labels.long(), full.argmax(1))


def test_a_class_that_wins_only_between_two_cells_is_found():
    maps = torch.tensor([[9.0, 0], [0, 9], [5, 5], [-9, -9]]).view(1, 4, 1, 2)
    labels = slide(lambda _: maps, (1, 5), Context(), True).labels()
    assert labels.flatten().tolist() == [0, 0, 2, 1, 1]
