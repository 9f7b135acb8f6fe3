import pytest
import torch
from torch.testing import assert_close

from mmdicattn import AdditiveAttentionPooling


def test_starts_as_mean_pooling_and_can_leave_it():
    neck, x = AdditiveAttentionPooling(6), torch.randn(2, 6, 3, 5)
    pooled = neck(x)
    assert_close(pooled, x.mean((2, 3)))
    pooled.sum().backward()
    assert neck.query.grad.all()


def test_each_map_follows_the_formula():
    neck = AdditiveAttentionPooling(6)
    torch.nn.init.normal_(neck.query)
    W, b, v = neck.keys.weight, neck.keys.bias, neck.query

    def pool(image):
        tokens = image.flatten(1).T
        weights = [(v @ (W @ x + b).tanh()).exp() for x in tokens]
        return sum(map(torch.mul, weights, tokens)) / sum(weights)

    maps = torch.randn(2, 6, 3, 5), torch.randn(2, 6, 1, 2)
    expected = tuple(torch.stack([pool(x) for x in batch]) for batch in maps)
    assert_close(neck(maps), expected)


@pytest.mark.parametrize('shape', [(2, 5, 3, 3), (2, 6)])
def test_a_wrong_input_is_named(shape):
    with pytest.raises(ValueError, match=r'in_channels=6.* got \(2, '):
        AdditiveAttentionPooling(6)((torch.randn(shape),))
