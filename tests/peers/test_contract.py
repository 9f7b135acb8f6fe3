"""What holds for every peer: sizes, masks, precision, tracing, training."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS as CLS_MODELS
from mmseg.registry import MODELS as SEG_MODELS
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from mmdicattn import peers

C = 8
LOCAL = ['NeighborhoodAttention', 'ShiftedWindowAttention']
ON_GRID = ['ACFAttention', 'ConvMixer', 'DualAttention', *LOCAL]
TRACEABLE = [name for name in peers.__all__ if name != 'BiLSTM']
every_peer = pytest.mark.parametrize('name', peers.__all__)


def build(name, embed_dims=C, **settings):
    return getattr(peers, name)(embed_dims, **settings)


def on_meta(mixer, side):
    """Run on shapes alone, so that reading any value is an error."""
    x = torch.empty(1, side * side, 512, device='meta')
    with torch.no_grad():
        mixer.to('meta')(x, (side, side))


@pytest.mark.parametrize(
    ('name', 'parameters', 'giga_macs'),
    [
        ('UnfusedSelfAttention', 1_050_624, 292.06),
        ('DualAttention', 5_048_962, 245.89),
        ('DoubleAttention', 1_050_624, 25.77),
        ('ACFAttention', 788_480, 79.46),
        ('Hamburger', 525_824, 17.54),
        ('ExternalAttention', 591_360, 9.66),
        ('ShiftedWindowAttention', 1_051_976, 19.09),
        ('NeighborhoodAttention', 1_051_976, 20.47),
        ('BiLSTM', 1_839_616, None),
        ('ConvMixer', 2 * 512 * 513 + 9 * 512, 8.67),
        ('VARSD', 3 * 512 * 513 + 128**2 + 2, 18.33),
        ('OffsetAttention', 328_192, 177.44),
    ],
)
def test_sizes_at_512_channels(name, parameters, giga_macs):
    mixer = build(name, 512)
    assert sum(p.numel() for p in mixer.parameters()) == parameters
    if giga_macs:
        with FlopCounterMode(display=False) as counter:
            on_meta(mixer, 128)
        assert round(counter.get_total_flops() / 2e9, 2) == giga_macs


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        if isinstance(out, torch.Tensor):
            self.size = max(self.size, out.numel())
        return out


@pytest.mark.parametrize('name', LOCAL)
def test_local_mixers_need_memory_linear_in_the_tokens(name):
    with LargestTensor() as largest:
        on_meta(build(name, 512, block_index=1), 512)
    assert largest.size < 7 * 512**3


@pytest.mark.parametrize('training', [True, False], ids=['train', 'eval'])
@every_peer
def test_a_padded_image_equals_the_cropped_one(name, training):
    padded = build(name).double().train(training)
    for weight in padded.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    cropped = copy.deepcopy(padded)
    mask = torch.zeros(3, 9, 10, dtype=torch.bool)
    # Within one neighbourhood, as those follow the padded grid's border.
    mask[:2, :4, :3] = True  # and the third image is all padding
    mask = torch.cat([mask[:, :1, 0], mask.flatten(1)], 1)
    x = torch.randn(3, 91, C).double()
    x[~mask] = torch.nan
    upstream = torch.randn(2 * 13, C).double()

    def results(mixer, x, hw_shape, mask):
        torch.manual_seed(1)
        y = mixer(x.detach().requires_grad_(), hw_shape, mask)
        if mask is not None:
            assert (y[~mask] == 0).all()
            y = y[mask]
        y.reshape(-1, C).backward(upstream)
        grads = {key: p.grad for key, p in mixer.named_parameters()}
        stats = {k: b for k, b in mixer.named_buffers() if 'running' in k}
        return dict(grads, **stats, output=y.reshape(-1, C))

    assert_close(
        results(padded, x, (9, 10), mask),
        results(cropped, x[mask].view(2, 13, C), (4, 3), None),
    )


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16], ids=str)
@every_peer
def test_half_precision_by_autocast_and_by_cast(name, dtype):
    mixer, x = build(name), torch.randn(2, 19, C, requires_grad=True)
    for mask in (None, torch.rand(2, 19) > 0.3):
        expected = mixer.eval()(x, (2, 9), mask)
        for cast in (torch.float32, dtype):
            half = copy.deepcopy(mixer).to(cast)
            with torch.autocast('cpu', dtype, enabled=cast != dtype):
                y = half(x.to(cast), (2, 9), mask)
                trained = half.train()(x.to(cast), (2, 9), mask)
            assert y.dtype == trained.dtype == dtype
            assert_near('output', y, expected, 0.05)
            trained.backward(torch.randn_like(trained))
            assert all(p.grad.isfinite().all() for p in half.parameters())


@pytest.mark.parametrize(
    ('name', 'settings'),
    [
        ('DoubleAttention', {}),
        ('ExternalAttention', dict(memory_size=2)),
        ('Hamburger', dict(rank=2)),
        ('VARSD', {}),
    ],
)
def test_float16_holds_sums_over_many_tokens(name, settings):
    mixer = build(name, 4, **settings).eval()
    x = 4 * torch.randn(1, 70_000, 4)
    expected = mixer(x)
    assert_near('output', mixer.half()(x.half()), expected, 0.02)


def test_float16_holds_dual_attentions_gram_matrix():
    mixer, x = build('DualAttention').eval(), 200 * torch.randn(1, 64, C)
    assert mixer.half()(x.half(), (8, 8)).isfinite().all()


@pytest.mark.parametrize('name', TRACEABLE)
def test_traces_as_one_graph(name):
    torch.compiler.reset()
    mixer = build(name, **(dict(block_index=1) if name in LOCAL else {}))
    inputs = torch.randn(2, 31, C), (2, 15), torch.rand(2, 31) > 0.3
    compiled = torch.compile(mixer, backend='eager', fullgraph=True)
    outputs = []
    for run in (mixer, compiled):
        torch.manual_seed(1)
        outputs.append(run(*inputs))
    assert_close(*outputs)


def test_hamburger_repeats_in_evaluation_and_across_checkpoints():
    saved, loaded = build('Hamburger').eval(), build('Hamburger').eval()
    loaded.load_state_dict(saved.state_dict())
    x = torch.randn(2, 9, C)
    assert torch.equal(saved(x), loaded(x))
    assert_close(saved(x)[1:], saved(x[1:]))
    assert not torch.equal(saved.train()(x), saved(x))


def test_vars_saves_its_random_features():
    saved, loaded = build('VARSD'), build('VARSD')
    loaded.load_state_dict(saved.state_dict())
    x = torch.randn(2, 9, C)
    assert torch.equal(saved(x), loaded(x))


@every_peer
def test_bad_input_is_refused(name):
    with pytest.raises(ValueError, match='embed_dims .* got 0'):
        build(name, 0)
    mixer, x = build(name), torch.randn(2, 6, C)
    with pytest.raises(ValueError, match=r'got \(2, 6, 5\)'):
        mixer(x[..., :5], (2, 3))
    with pytest.raises(ValueError, match='mask must be a bool'):
        mixer(x, (2, 3), torch.ones(2, 6))
    if name not in ON_GRID:
        assert mixer(x).shape == x.shape
        return
    with pytest.raises(ValueError, match=f'{name} .* pass hw_shape'):
        mixer(x)
    with pytest.raises(ValueError, match=r'got \(3, 3\)'):
        mixer(x, (3, 3))


@pytest.mark.parametrize(
    ('name', 'argument', 'value'),
    [
        ('UnfusedSelfAttention', 'num_heads', 3),
        ('ACFAttention', 'num_heads', 0),
        ('Hamburger', 'rank', 0),
        ('Hamburger', 'steps', 1.5),
        ('ExternalAttention', 'memory_size', -1),
        ('ShiftedWindowAttention', 'window_size', (7, 7)),
        ('ShiftedWindowAttention', 'block_index', -1),
        ('NeighborhoodAttention', 'kernel_size', 4),
        ('NeighborhoodAttention', 'dilation', 0),
        ('NeighborhoodAttention', 'block_index', True),
        ('VARSD', 'num_heads', 3),
        ('VARSD', 'steps', 0),
    ],
)
def test_bad_arguments_are_named(name, argument, value):
    message = f'{argument}.*{re.escape(repr(value))}'
    with pytest.raises(ValueError, match=message):
        build(name, **{argument: value})


@every_peer
def test_learns_to_pass_a_colour_to_the_next_patch(name):
    """The right patch is blank, so only the mixer can tell it the label."""
    # A rank above the number of tokens would reproduce each, and mix none.
    settings = dict(rank=1) if name == 'Hamburger' else {}
    cfg = dict(
        type='mmdicattn.DicAttnViT',
        img_size=(1, 2),
        patch_size=1,
        embed_dims=16,
        num_layers=1,
        attn_cfg=dict(type=f'mmdicattn.{name}', **settings),
    )
    labels = torch.arange(3)
    images = F.pad(torch.eye(3)[..., None, None], (0, 1))

    def final_loss(scope, registry):
        with DefaultScope.overwrite_default_scope(scope):
            model = registry.build(cfg)
        model.init_weights()
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(25):
            loss = F.cross_entropy(model(images)[0][:, :3, 0, 1], labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert all(p.grad is not None for p in model.parameters())
        return loss

    for scope in ('mmseg', SEG_MODELS), ('mmpretrain', CLS_MODELS):
        # So small a model can stall. Without mixing, every start ends at 1.1.
        assert any(final_loss(*scope) < 0.6 for _ in range(8))
