import numpy as np
import pytest
import torch
from helpers import assert_near
from sklearn.linear_model import Ridge

from mmdicattn import replace_attention
from mmdicattn.workflows.convert.fit_block import (
    after_attention,
    after_mlp,
    centred,
    correct_mlp,
    init_layer,
    ridge_regression,
)


def block(**layer_args):
    from timm.models.vision_transformer import Block  # It is slow to import.

    plain = Block(12, 1, init_values=1.0)
    return replace_attention(plain, coder='ridge', **layer_args).eval()


@pytest.mark.parametrize('seed', range(4))
def test_regression_in_batches_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(rng.normal(size=7) * 100, size=(90, 7))
    y = x @ rng.normal(size=(7, 3)) + rng.normal(size=(90, 3))
    alpha = 0.1 * x.var(0).mean() * len(x)
    expected = Ridge(alpha).fit(x, y)
    parts = (torch.tensor(a).float().split(11 + seed) for a in (x, y))
    weight, bias = ridge_regression(zip(*parts, strict=True), ridge=0.1)
    assert_near('weight', weight.T, torch.tensor(expected.coef_), 1e-4)
    assert_near('bias', bias, torch.tensor(expected.intercept_), 1e-3)


@pytest.mark.parametrize('num_atoms', [12, 30])
@pytest.mark.parametrize('size', [1e-3, 1, 100])
def test_init_layer_fits_a_linear_update_of_any_magnitude(size, num_atoms):
    fitted = block(num_atoms=num_atoms)
    x = torch.randn(40, 25, 12)
    normed = torch.nn.functional.layer_norm(x, (12,))
    varying = (normed - normed.mean(1, keepdim=True)) @ torch.randn(12, 12)
    update = size * (varying + 3 * torch.randn(12))
    init_layer(fitted, x[:30], update[:30], (5, 5))
    ours = after_attention(fitted, x[30:]) - x[30:]
    # The output must have no offset, which dropout would turn into noise.
    assert_near('update', ours, centred(update[30:]), 0.15)


@torch.no_grad()
def test_the_mlp_is_corrected_even_where_its_scale_is_zero():
    fitted = block()
    fitted.mlp.fc1.weight.normal_(std=0.3)
    fitted.ls2.gamma[:3] = torch.tensor([0, 1e-9, -2])
    x = torch.randn(40, 25, 12)
    hidden = fitted.mlp.act(fitted.mlp.fc1(fitted.norm2(x)))
    output = x + hidden @ torch.randn(48, 12) + 5
    correct_mlp(fitted, x[:30], output[:30])
    ours = after_mlp(fitted, x)
    for channel in range(3):
        assert_near('out', ours[30:, :, channel], output[30:, :, channel], 0.1)
