import pytest
import torch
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
