"""The softmax over boxes, against one softmax for each token."""

from itertools import product

import pytest
import torch

from mmdicattn import DicAttn, DicAttnPyramid
from mmdicattn.ops.box import within_boxes


@pytest.mark.parametrize('box', [(1, 1), (3, 4), (2, 9), (5, 7), (8, 8)])
def test_each_token_gets_the_softmax_of_its_own_box(box):
    (H, W), logits = (5, 7), 10 * torch.randn(2, 5, 7, 3, dtype=torch.double)
    h, w = min(box[0], H), min(box[1], W)
    expected = torch.empty_like(logits)
    for y, x in product(range(H), range(W)):
        top = min(max(y - box[0] // 2, 0), H - h)
        left = min(max(x - box[1] // 2, 0), W - w)
        inside = logits[:, top : top + h, left : left + w].flatten(1, 2)
        expected[:, y, x] = (
            h * w * (logits[:, y, x] - inside.logsumexp(1)).exp()
        )
    attention = H * W * logits.flatten(1, 2).softmax(1)
    actual = within_boxes(attention, (H, W), box)
    torch.testing.assert_close(actual, expected.flatten(1, 2))


def test_a_box_that_has_underflowed_stays_finite():
    logits = torch.tensor([500.0, 0, 0, 0]).view(1, 4, 1)
    assert within_boxes(logits.softmax(1), (1, 4), (1, 2)).isfinite().all()


@torch.no_grad()
def test_a_box_hides_far_tokens_in_eval_mode_only():
    layer, x = DicAttn(8), torch.randn(1, 36, 8)
    other = torch.cat([x[:, :-1], 5 + x[:, -1:]], 1)
    layer.box = 3, 3
    for is_training in True, False:
        first, second = (
            layer.train(is_training)(t, (6, 6)) for t in (x, other)
        )
        change = (first - second)[0, 0].abs().max()
        assert change > 1e-4 if is_training else change < 1e-6


@torch.no_grad()
def test_a_crop_is_unchanged_by_a_box_of_its_size():
    model, crop = DicAttnPyramid('xs').eval(), torch.randn(1, 3, 64, 96)
    before = model(crop)
    model.set_box((64, 96))
    torch.testing.assert_close(model(crop), before, atol=1e-4, rtol=1e-4)
