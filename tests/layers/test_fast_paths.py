"""Every shortcut gives what the plain formulas give."""

import copy
import io
import re

import pytest
import torch
from helpers import assert_near
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from mmdicattn import DicAttn
from mmdicattn.layers import dic_attn
from mmdicattn.ops import fast, memory
from mmdicattn.ops.fast import cpu_inference, few_operators, low_memory

KINDS = {
    'elastic_net': {},
    'ridge': dict(coder='ridge'),
    'local': dict(local=True),
    'ridge-local': dict(coder='ridge', local=True),
}
kinds = pytest.mark.parametrize('kind', KINDS)


@pytest.fixture(params=['plain', 'low_memory'])
def small_or_large(request, monkeypatch):
    """Take the path of small inputs, and then that of large ones."""
    if request.param == 'low_memory':
        monkeypatch.setattr(fast, 'CPU_LIMIT', 0)


def force(monkeypatch, path):
    monkeypatch.setattr(dic_attn, 'choose_fast_path', lambda *_: path.attend)


def by_the_maps(layer, x, *arguments):
    """In float64, where there is no inference shortcut."""
    layer = copy.deepcopy(layer).double()
    maps = layer.attention_map(x.double(), *arguments)
    return maps @ (layer.atoms() * layer.atom_weights).T


@kinds
@pytest.mark.parametrize('seed', range(3))
def test_short_chunks_change_no_output_or_gradient(kind, seed, monkeypatch):
    torch.manual_seed(seed)
    H, W, C, K = torch.randint(3, 12, (4,)).tolist()
    layer = DicAttn(C, K, steps=[1, 2, 5][seed], **KINDS[kind])
    x = torch.randn(3, 1 + H * W, C, requires_grad=True)
    mask = torch.rand(x.shape[:2]) < 0.8
    upstream, inputs = torch.randn_like(x), [x, *layer.parameters()]
    expected = by_the_maps(layer, x, (H, W), mask)
    gradients = torch.autograd.grad(layer(x, (H, W), mask), inputs, upstream)

    monkeypatch.setattr(fast, 'CPU_LIMIT', 0)
    monkeypatch.setattr(low_memory, 'ELEMENTS_PER_THREAD', 1)
    monkeypatch.setattr(low_memory, 'MIN_TOKENS', 7)
    y = layer(x, (H, W), mask)
    assert_near('training', y, expected, 1e-5)
    in_chunks = torch.autograd.grad(y, inputs, upstream)
    for ours, whole in zip(in_chunks, gradients, strict=True):
        assert_near('gradient', ours, whole, 1e-4)
    with torch.no_grad():
        assert_near('inference', layer(x, (H, W), mask), expected, 1e-5)


@pytest.mark.parametrize('local', [False, True], ids=['', 'local'])
@pytest.mark.parametrize('steps', [1, 2, 5])
def test_the_coders_own_gradient_is_autograds(steps, local, monkeypatch):
    layer = DicAttn(7, 10, steps=steps, local=local).double()
    x = torch.randn(3, 13, 7, dtype=torch.float64, requires_grad=True)
    mask, upstream = torch.rand(3, 13) < 0.8, torch.randn_like(x)

    def results():
        y, inputs = layer(x, (3, 4), mask), [x, *layer.parameters()]
        return y, *torch.autograd.grad(y, inputs, upstream)

    expected = results()
    force(monkeypatch, few_operators)
    for actual, plain in zip(results(), expected, strict=True):
        assert_near('output and gradients', actual, plain, 1e-10)


class OnAGpu(torch.Tensor):
    is_cpu, is_cuda = False, True


@pytest.mark.parametrize(
    'gpu, coder, shape, training, expected',
    [
        (False, 'elastic_net', (8, 65, 48), True, None),
        (False, 'elastic_net', (1, 1025, 192), True, None),
        (False, 'elastic_net', (2, 1025, 192), True, low_memory),
        (False, 'ridge', (4, 1025, 192), True, low_memory),
        (False, 'elastic_net', (1, 1025, 192), False, cpu_inference),
        (True, 'elastic_net', (1, 1025, 192), True, few_operators),
        (True, 'elastic_net', (1, 1025, 192), False, None),
        (True, 'ridge', (1, 1025, 192), True, None),
        (True, 'elastic_net', (1, 16384, 512), True, low_memory),
        (True, 'ridge', (1, 70_000, 4), False, low_memory),
    ],
)
def test_which_path_is_taken(
    gpu, coder, shape, training, expected, monkeypatch
):
    x, solved = torch.empty(shape), DicAttn(shape[2], coder=coder)._solve()
    if gpu:
        x = x.as_subclass(OnAGpu)
        monkeypatch.setattr(fast, 'is_eager', lambda x: True)
    with torch.set_grad_enabled(training):
        path = fast.choose_fast_path(x, solved, 4, 'auto')
    assert path is (expected and expected.attend)


def test_a_small_gpu_step_takes_few_operators(monkeypatch):
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            is_free = op.is_view or re.search('empty|view|promote', op.name())
            self.count += not is_free
            return op(*args, **kwargs or {})

    layer, x = DicAttn(8), torch.randn(1, 20, 8, requires_grad=True)
    solved, upstream = layer._solve(), torch.randn_like(x)
    force(monkeypatch, few_operators)
    with Counter() as counter:
        y = layer(x, _solved=solved)
        torch.autograd.grad(y, [x, *solved.coder, *solved[1:]], upstream)
    # 16 products, and 17 others.
    assert counter.count <= 33


@kinds
@pytest.mark.parametrize(
    'dtype, tolerance', [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)]
)
@torch.no_grad()
def test_inference_in_one_buffer_of_huge_pages(
    kind, dtype, tolerance, monkeypatch
):
    monkeypatch.setattr(memory, '_HEAP_BYTES', 0)
    monkeypatch.setattr(low_memory, 'ELEMENTS_PER_THREAD', 1)
    layer, x = DicAttn(16, **KINDS[kind]).eval(), torch.randn(2, 9000, 16)
    with torch.autocast('cpu', enabled=dtype == torch.bfloat16):
        y = layer(x, (90, 100))
    assert y.dtype == dtype
    assert_near('output', y, by_the_maps(layer, x, (90, 100)), tolerance)


@pytest.mark.parametrize('offset', [-300, -70, -50, 50, 70, 300])
@torch.no_grad()
def test_inference_survives_logits_beyond_float32(offset):
    layer = DicAttn(1, coder='ridge').eval()
    layer.dictionary.fill_(1), layer.transform.fill_(1.5)  # logits = x
    x = torch.randn(2, 20, 1) + torch.tensor([0, offset])[:, None, None]
    assert_near('output', layer(x), by_the_maps(layer, x), 1e-4)


@torch.no_grad()
def test_inference_gives_zeros_for_padding_and_an_empty_batch():
    layer, x = DicAttn(6).eval(), torch.randn(2, 9, 6)
    mask = torch.arange(9) < torch.tensor([[5], [0]])
    y = layer(x.masked_fill(~mask[..., None], torch.nan), mask=mask)
    assert_near('valid tokens', y[:1, :5], layer(x[:1, :5]), 1e-5)
    assert (y[~mask] == 0).all()
    assert layer(x[:0]).shape == (0, 9, 6)


@kinds
@pytest.mark.parametrize('steps', [1, 4, 12])
@pytest.mark.parametrize('autocast', [False, True], ids=['', 'autocast'])
def test_a_large_input_keeps_two_tensors_of_tokens(
    kind, steps, autocast, monkeypatch
):
    monkeypatch.setattr(fast, 'CPU_LIMIT', 0)
    layer = DicAttn(8, steps=steps, **KINDS[kind])
    x, kept = torch.randn(2, 1024, 8, requires_grad=True), {}

    def keep(tensor):
        storage = tensor.untyped_storage()
        kept[storage.data_ptr()] = storage
        return tensor

    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.autocast('cpu', torch.bfloat16, enabled=autocast),
    ):
        y = layer(x, (32, 32))
    size = sum(storage.nbytes() for storage in kept.values())
    assert 2 <= size / y.nbytes < 2.2


@pytest.mark.parametrize('path', [None, low_memory, few_operators])
def test_second_derivatives_match_finite_differences(path, monkeypatch):
    if path:
        force(monkeypatch, path)
    layer = DicAttn(3, 4).double()

    def call(x, dictionary):
        weights = dict(dictionary=dictionary)
        return torch.func.functional_call(layer, weights, x)

    x = torch.randn(1, 5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(call, (x, layer.dictionary))


def test_torch_func_and_forward_mode_agree_with_backward(small_or_large):
    layer, x = DicAttn(5), torch.randn(3, 6, 5)
    weights = dict(layer.named_parameters())

    def loss(weights, image):
        y = torch.func.functional_call(layer, weights, image[None])
        return y.square().sum()

    each = torch.vmap(torch.func.grad(loss), (None, 0))(weights, x)
    layer(x.requires_grad_()).square().sum().backward()
    for name, weight in weights.items():
        assert_near(name, each[name].sum(0), weight.grad, 1e-4)
    with torch.no_grad():
        assert_near('vmap', torch.vmap(layer)(x[None])[0], layer(x), 1e-5)
    with forward_ad.dual_level():
        total = layer(forward_ad.make_dual(x, x.grad)).square().sum()
        slope = forward_ad.unpack_dual(total).tangent
    assert_near('slope', slope, x.grad.square().sum(), 1e-4)


@pytest.mark.filterwarnings('ignore')
@pytest.mark.parametrize('tracer', ['jit', 'export'])
@torch.no_grad()
def test_a_traced_layer_stands_alone_and_holds_no_shortcut(
    tracer, small_or_large
):
    layer, x = DicAttn(5).eval(), torch.randn(1, 9, 5)
    expected = layer(1e3 * x)
    if tracer == 'jit':
        if not hasattr(torch.jit, 'trace'):
            pytest.skip('torch has dropped TorchScript')
        file = io.BytesIO()
        torch.jit.save(torch.jit.trace(layer.requires_grad_(False), x), file)
        traced = torch.jit.load(io.BytesIO(file.getvalue()))
    else:
        traced = torch.export.export(layer, (x,)).module()
    assert 'mmdicattn' not in traced.code
    assert_near('output', traced(1e3 * x), expected, 1e-3)


def test_asking_for_triton_on_a_cpu_takes_the_torch_path():
    layer, x = DicAttn(6, backend='triton'), torch.randn(2, 9, 6)
    assert_near('output', layer(x), by_the_maps(layer, x), 1e-5)


def test_a_pruned_convolution_trains_its_remaining_taps(small_or_large):
    layer, x = DicAttn(4, local=True), torch.randn(2, 9, 4)
    conv = prune.random_unstructured(layer.local_conv, 'weight', 0.5)
    for _ in range(2):
        layer(x, (3, 3)).square().sum().backward()
    assert torch.equal(conv.weight_orig.grad != 0, conv.weight_mask.bool())


def test_recomputing_uses_the_weights_of_a_functional_call(small_or_large):
    layer, other = DicAttn(4, local=True), DicAttn(4, local=True)
    x, weights = torch.randn(2, 9, 4), dict(other.named_parameters())
    y = torch.func.functional_call(layer, weights, (x, (3, 3)))
    gradients = [
        torch.autograd.grad(out.square().sum(), list(weights.values()))
        for out in (y, other(x, (3, 3)))
    ]
    torch.testing.assert_close(*gradients)


@torch.no_grad()
def test_a_flop_counter_sees_all_six_products():
    layer, x = DicAttn(8).eval(), torch.randn(1, 20, 8)
    layer(x)
    with FlopCounterMode(display=False) as counter:
        layer(x)
    assert counter.get_total_flops() == 2 * 6 * 20 * 8 * 8
