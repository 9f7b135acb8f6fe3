"""The products through oneDNN equal torch's own, in float64."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from mmdicattn import DicAttn, DicAttnViT
from mmdicattn.ops import fast, memory, onednn, rerouting
from mmdicattn.ops.fast import low_memory

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason='torch lacks oneDNN'
)


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(onednn, 'is_faster', lambda: True)
    for name in '_MIN_PRODUCT', 'MIN_ROWS':
        monkeypatch.setattr(onednn, name, 1)
    for name in 'MIN_ROWS', '_MIN_INPUT', '_MIN_HEAD_WIDTH', '_CHUNK_LOGITS':
        monkeypatch.setattr(rerouting, name, 1)
    monkeypatch.setattr(rerouting, '_MIN_TOKENS', {torch.float32: 1})


@pytest.fixture
def products(monkeypatch):
    """A list with an entry for each product that goes to oneDNN."""
    calls, original = [], onednn._as_convolution
    monkeypatch.setattr(
        onednn, '_as_convolution', lambda *x: calls.append(1) or original(*x)
    )
    return calls


def assert_same_gradients(function, inputs, reference):
    results = []
    for call, dtype in (function, torch.float32), (reference, torch.float64):
        leaves = [t.to(dtype).detach().requires_grad_() for t in inputs]
        y = call(*leaves)
        upstream = torch.randn(y.shape, generator=torch.manual_seed(1))
        grads = torch.autograd.grad(y, leaves, upstream.to(dtype))
        results.append([y, *grads])
    for index, pair in enumerate(zip(*results, strict=True)):
        assert pair[0].shape == pair[1].shape
        assert_near(f'tensor {index}', *pair, 2e-6)


@pytest.mark.parametrize('shape', [(7,), (1, 7), (3, 5, 7), (2, 1, 3, 1)])
@pytest.mark.parametrize('has_bias', [False, True])
def test_linear_and_its_gradients(shape, has_bias):
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    inputs = [x, torch.randn(9, shape[-1]), torch.randn(9)][: 2 + has_bias]
    assert_same_gradients(onednn.linear, inputs, F.linear)


@pytest.mark.parametrize(
    'left, right, count',
    [
        ((5, 7), (7, 3), 1),
        ((2, 5, 7), (7, 3), 1),
        ((1, 5, 7), (1, 7, 3), 1),
        ((2, 3, 5, 7), (2, 3, 7, 4), 6),
        ((2, 5, 7), (1, 7, 3), 0),
        ((5, 7), (2, 7, 3), 0),
        ((5, 7), (7,), 0),
    ],
)
def test_the_operator_and_its_gradients(left, right, count, products):
    def rerouted(a, b):
        with rerouting.faster_products(a):
            return a @ b

    inputs = torch.randn(left), torch.randn(right)
    assert_same_gradients(rerouted, inputs, torch.matmul)
    assert len(products) == count


def test_unequal_sizes_get_torchs_own_error():
    with pytest.raises(RuntimeError, match='cannot be multiplied'):
        onednn.matmul(torch.ones(5, 7), torch.ones(6, 3))


@pytest.mark.parametrize('with_cp', [False, True])
@pytest.mark.parametrize('limit', [0, 2**19], ids=['large', 'small'])
@pytest.mark.parametrize(
    'mixer',
    [
        dict(type='mmdicattn.DicAttn'),
        dict(type='mmdicattn.DicAttn', coder='ridge', local=True),
        dict(type='mmdicattn.SelfAttention'),
    ],
    ids=str,
)
def test_a_vit_trains_and_infers_as_in_float64(
    mixer, limit, with_cp, products, monkeypatch
):
    monkeypatch.setattr(fast, 'CPU_LIMIT', limit)
    model = DicAttnViT(32, 8, 3, 12, 2, attn_cfg=mixer, with_cp=with_cp)
    wide, x = copy.deepcopy(model).double(), torch.randn(2, 3, 32, 40)
    outs = model(x)[0], wide(x.double())[0]
    for out in outs:
        out.square().sum().backward()
    assert len(products) >= 8
    assert_near('output', *outs, 1e-5)
    for (name, ours), theirs in zip(
        model.named_parameters(), wide.parameters(), strict=True
    ):
        if theirs.grad.abs().max() > 1e-9:  # A softmax cancels some biases.
            assert_near(name, ours.grad, theirs.grad, 1e-3)
    with torch.no_grad():
        assert_near('inference', model.eval()(x)[0], outs[1], 1e-5)


@pytest.mark.skipif(torch.__version__ < '2.8', reason='it is never rerouted')
def test_a_checkpoint_inside_is_recomputed_alike(products):
    def step(x, weight):
        inner = checkpoint(F.linear, x.sin(), weight, use_reentrant=False)
        return F.linear(inner, weight)

    def rerouted(x, weight):
        with rerouting.faster_products(x):
            return step(x, weight)

    assert_same_gradients(
        rerouted, [torch.randn(5, 4), torch.randn(4, 4)], step
    )
    assert len(products) == 1


@pytest.mark.parametrize('logits', [1, 2**20], ids=['by head', 'together'])
@pytest.mark.parametrize('scale', [0, 1, 40])
@torch.no_grad()
def test_attention_survives_logits_beyond_float32(scale, logits, monkeypatch):
    monkeypatch.setattr(rerouting, '_CHUNK_LOGITS', logits)
    qkv = torch.randn(3, 2, 3, 70, 4)
    expected = F.scaled_dot_product_attention(*qkv.double(), scale=scale)
    assert_near('attention', rerouting.attention(*qkv, scale), expected, 1e-4)


def test_the_gradients_of_attention():
    ours = partial(rerouting.attention, scale=None)
    qkv = torch.randn(3, 2, 3, 70, 4)
    assert_same_gradients(ours, qkv, F.scaled_dot_product_attention)


@pytest.mark.parametrize('counted', ['forward', 'backward'])
def test_a_counter_may_see_only_one_pass(counted, monkeypatch):
    monkeypatch.setattr(fast, 'CPU_LIMIT', 0)
    layer, x = DicAttn(8), torch.randn(2, 20, 8, requires_grad=True)
    counter = FlopCounterMode(display=False)
    with counter if counted == 'forward' else nullcontext():
        total = layer(x).square().sum()
    with counter if counted == 'backward' else nullcontext():
        grad = torch.autograd.grad(total, x)
    assert counter.get_total_flops() >= 2 * 6 * 40 * 8 * 8
    expected = torch.autograd.grad(layer(x).square().sum(), x)
    assert_near('gradient', *grad, *expected, 1e-5)


@pytest.mark.parametrize('length', [2**18, 1], ids=['whole', 'chunks'])
def test_the_layers_output_may_be_altered(length, monkeypatch):
    monkeypatch.setattr(memory, '_HEAP_BYTES', 0)
    monkeypatch.setattr(low_memory, 'ELEMENTS_PER_THREAD', length)
    layer, x = DicAttn(8), torch.randn(1, 300, 8)
    with torch.no_grad():
        y = layer(x)
    y += (shift := torch.ones(8, requires_grad=True))
    assert (torch.autograd.grad(y.sum(), shift)[0] == 300).all()
    assert not layer(x).detach_().requires_grad


@pytest.mark.parametrize('index', [slice(None, None, 2), (None, slice(3))])
def test_an_unusual_bias(index):
    x, weight, bias = (
        torch.randn(5, 4),
        torch.randn(3, 4),
        torch.randn(6)[index],
    )
    expected = x @ weight.T + bias
    assert_near('output', onednn.linear(x, weight, bias), expected, 1e-6)


def test_a_part_may_be_compiled_inside():
    x, part = torch.randn(5, 4), torch.nn.Linear(4, 3)
    with rerouting.faster_products(x):
        y = torch.compile(lambda x: part(x), backend='eager', fullgraph=True)(
            x
        )
    assert_near('output', y, part(x), 1e-6)


@pytest.mark.filterwarnings('ignore:TF32')
def test_torchs_switch_turns_it_off(products):
    with torch.backends.mkldnn.flags(enabled=False):
        onednn.linear(torch.ones(5, 4), torch.ones(3, 4))
    assert not products


def test_second_derivatives(products):
    x, weight, results = torch.randn(6, 4), torch.randn(3, 4), []
    for a, b in (x, weight), (x.double(), weight.double()):
        y = onednn.linear(a.requires_grad_(), b.requires_grad_()).sin().sum()
        (grad,) = torch.autograd.grad(y, a, create_graph=True)
        results += torch.autograd.grad(grad.square().sum(), b)
        x, weight = x.detach(), weight.detach()
    assert len(products) == 1
    assert_near('gradient', *results, 1e-5)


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
    options, is_rerouted, products
):
    q, k, v = torch.randn(2, 150, 3, 4, 6).permute(2, 0, 3, 1, 4)
    with rerouting.faster_products(q):
        actual = F.scaled_dot_product_attention(q, k + 3, v, **options)
    wide = q.double(), k.double() + 3, v.double()
    expected = F.scaled_dot_product_attention(*wide, **options)
    assert_near('attention', actual, expected, 1e-5)
    assert bool(products) == is_rerouted
