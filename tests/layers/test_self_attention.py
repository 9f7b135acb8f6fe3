import itertools

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near

from mmdicattn import SelfAttention


def test_matches_torchs_module_and_ignores_padding():
    layer, x = SelfAttention(12, num_heads=3), torch.randn(2, 7, 12)
    torch.nn.init.normal_(layer.attn.in_proj_bias)
    valid = x[0, :5]
    x[0, 5:] = x[1] = torch.nan
    mask = x.isfinite().all(dim=2)
    y = layer(x, mask=mask)
    assert_near('output', y[mask], layer.attn(valid, valid, valid)[0], 1e-5)
    assert (y[~mask] == 0).all()


def test_heads_default_to_64_channels_and_must_divide():
    assert SelfAttention(192).attn.num_heads == 3
    with pytest.raises(ValueError, match='num_heads=5 does not divide'):
        SelfAttention(12, num_heads=5)


@pytest.mark.parametrize('prefix', [0, 2])
def test_local_attends_to_the_tokens_plus_their_neighbours(prefix):
    layer = SelfAttention(12, num_heads=3, local=True)
    x = torch.randn(2, prefix + 15, 12)
    mask = torch.rand(x.shape[:2]) > 0.3
    mixed = x * mask[..., None]
    padded = F.pad(mixed[:, prefix:].unflatten(1, (3, 5)), (0, 0, 1, 1, 1, 1))
    for i, j in itertools.product(range(3), repeat=2):
        shifted = padded[:, i : i + 3, j : j + 5].flatten(1, 2)
        mixed[:, prefix:] += shifted * layer.local_conv.weight[:, 0, i, j]
    expected = layer.attn(*[mixed.transpose(0, 1)] * 3, ~mask)[0]

    x[~mask] = torch.nan
    y = layer(x, (3, 5), mask)
    assert_near('output', y[mask], expected.transpose(0, 1)[mask], 1e-5)
    assert (y[~mask] == 0).all()


def test_local_is_a_flag_and_needs_the_grid():
    with pytest.raises(ValueError, match="local must be .* got 'no'"):
        SelfAttention(12, local='no')
    with pytest.raises(ValueError, match='local=True .* pass hw_shape'):
        SelfAttention(12, local=True)(torch.randn(1, 4, 12))


@pytest.mark.parametrize('qkv_bias', [False, True])
def test_the_output_bias_is_chosen_apart(qkv_bias):
    layer = SelfAttention(12, 3, qkv_bias, proj_bias=not qkv_bias)
    biases = [name for name in layer.state_dict() if 'bias' in name]
    assert biases == [f'attn.{"in_proj_" if qkv_bias else "out_proj."}bias']
    x = torch.randn(2, 5, 12)
    before = layer(x)
    torch.nn.init.ones_(layer.get_parameter(biases[0]))
    assert torch.allclose(layer(x), before + 1) != qkv_bias
