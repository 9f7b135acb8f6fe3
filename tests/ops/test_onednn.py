"""The products through oneDNN equal torch's own, in float64."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near

from mmdicattn.ops import onednn

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason='torch lacks oneDNN'
)


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(onednn, 'is_faster', lambda: True)
    monkeypatch.setattr(onednn, '_MIN_PRODUCT', 1)
    monkeypatch.setattr(onednn, '_MIN_TOKENS', 1)
    monkeypatch.setattr(onednn, '_LOGITS', 1)


@pytest.mark.parametrize('shape', [(7,), (1, 7), (3, 5, 7), (2, 1, 3, 1)])
@pytest.mark.parametrize('has_bias', [False, True])
def test_linear_and_its_gradients(shape, has_bias):
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    inputs = [x, torch.randn(9, shape[-1]), torch.randn(9)][: 2 + has_bias]
    upstream, results = torch.randn(*shape[:-1], 9), []
    for function, dtype in (onednn.linear, x.dtype), (F.linear, torch.float64):
        leaves = [t.to(dtype).detach().requires_grad_() for t in inputs]
        y = function(*leaves)
        results.append(
            [y, *torch.autograd.grad(y, leaves, upstream.to(dtype))]
        )
    for index, pair in enumerate(zip(*results, strict=True)):
        assert_near(f'tensor {index}', *pair, 1e-6)


@pytest.mark.parametrize(
    'options, is_rerouted',
    [
        ({}, True),
        (dict(scale=0.7, attn_mask=None, dropout_p=0.0), True),
        (dict(is_causal=True), False),
        (dict(attn_mask=torch.ones(150, 150, dtype=torch.bool).tril()), False),
    ],
)
@torch.no_grad()
def test_attention_is_rerouted_unless_it_is_masked(
    options, is_rerouted, monkeypatch
):
    q, k, v = torch.randn(2, 150, 3, 4, 6).permute(2, 0, 3, 1, 4)
    products, linear = [], onednn.linear
    monkeypatch.setattr(
        onednn, 'linear', lambda *x: products.append(1) or linear(*x)
    )
    with onednn.faster_products(q):
        actual = F.scaled_dot_product_attention(q, k + 3, v, **options)
    wide = q.double(), k.double() + 3, v.double()
    expected = F.scaled_dot_product_attention(*wide, **options)
    assert_near('attention', actual, expected, 1e-5)
    assert bool(products) == is_rerouted
