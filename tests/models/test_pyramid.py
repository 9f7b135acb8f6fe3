"""The pyramid, its head, and the norms that it folds."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import nn
from torch.testing import assert_close

from mmdicattn import DicAttn, DicAttnPyramid, SelfAttention
from mmdicattn.models.conv_norm import ConvNorm
from mmdicattn.seg import PyramidHead

WIDTHS = 4, 6, 8, 10
ARCH = dict(embed_dims=WIDTHS, depths=(1, 1, 2, 1), mlp_ratio=2)
DIC, SA = (dict(type=f'mmdicattn.{x}') for x in ('DicAttn', 'SelfAttention'))


def small(**arguments):
    return DicAttnPyramid(**dict(arch=ARCH) | arguments)


def randomised(model):
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.5)
    for name, buffer in model.named_buffers():
        if 'running' in name:
            buffer.uniform_(0.5, 2)
    return model.double()


def plain_logits(weights, x):
    """``small`` and a head of 6 channels, which use their weights in order."""

    def norm(x):
        return F.batch_norm(x, None, None, next(weights), next(weights), True)

    def conv(x, stride=1):
        weight = next(weights)
        padding, groups = weight.shape[2] // 2, x.shape[1] // weight.shape[1]
        return norm(F.conv2d(x, weight, None, stride, padding, 1, groups))

    def ridge_attention(x):
        D, W, w, log_scale = (next(weights) for _ in range(4))
        D = D / D.norm(dim=0)
        gram = D.T @ D + 0.5 * torch.eye(len(D))
        codes = torch.linalg.solve(gram, D.T) @ x.flatten(2)  # (B, K, N)
        A = codes.shape[2] * (log_scale.exp() * W @ codes).softmax(2)
        return (D * w @ A).view_as(x)

    x, maps = conv(conv(x, 2).relu(), 2), []
    for stage, depth in enumerate(ARCH['depths']):
        x = conv(conv(x, 2)) if stage else x
        for _ in range(depth):
            x = x + ridge_attention(norm(x)) if stage > 1 else x
            x = x + conv(conv(conv(x)).relu())
        maps.append(x)

    classifier = next(weights), next(weights)
    maps[0] = conv(maps[0])
    rest = list(weights)
    reductions = [rest[i : i + 3] for i in (0, 3, 6)]
    fusions = rest[9:12], rest[12:18], rest[18:]
    for i in 2, 1, 0:
        weights = iter(reductions[i] + fusions[i])
        size = maps[i].shape[2:]
        x = maps[i] + F.interpolate(conv(x), size, mode='bilinear')
        x = conv(conv(x) if i else x).relu()
    return F.conv2d(x, *classifier)


@pytest.mark.parametrize('size', [(64, 64), (47, 90)], ids=str)
@pytest.mark.parametrize('with_cp', [False, True])
def test_output_and_gradients_follow_the_formula(size, with_cp):
    head = PyramidHead(WIDTHS, 6, num_classes=3)
    model = randomised(nn.Sequential(small(with_cp=with_cp), head))
    images = torch.randn(2, 3, *size).double().requires_grad_()
    inputs = dict(model.named_parameters(), images=images)

    def results(y):
        grads = torch.autograd.grad(y.sin().sum(), list(inputs.values()))
        return dict(zip(inputs, grads, strict=True), output=y)

    expected = plain_logits(model.parameters(), images)
    assert_close(results(model(images)), results(expected))


@pytest.mark.parametrize('seed', range(12))
def test_any_size_and_number_of_bands(seed):
    torch.manual_seed(seed)
    bands, H, W = (int(torch.randint(1, top, ())) for top in (13, 99, 99))
    stride = 2 ** (seed % 3)
    model = small(in_channels=bands, stem_stride=stride).eval()
    maps = model(torch.randn(1, bands, H, W))
    assert [x.shape[1:] for x in maps] == [
        (C, -(-H // (stride << i)), -(-W // (stride << i)))
        for i, C in enumerate(WIDTHS)
    ]


@pytest.mark.parametrize(
    'attn_cfg, expected',
    [
        (DIC, [None, None, DicAttn, DicAttn]),
        ([DIC, SA, None, DIC], [DicAttn, SelfAttention, None, DicAttn]),
        (None, [None] * 4),
    ],
)
def test_attn_cfg_picks_each_stages_mixer(attn_cfg, expected):
    model = small(attn_cfg=attn_cfg)
    mixers = [stage[-1].attn for stage in model.stages]
    assert [mixer and type(mixer) for mixer in mixers] == expected
    assert model(torch.randn(2, 3, 32, 32))[3].isfinite().all()


@pytest.mark.parametrize(
    'options, learning',
    [
        ({}, ['stem', 0, 1, 2, 3]),
        (dict(frozen_stages=0), [0, 1, 2, 3]),
        (dict(frozen_stages=2, out_indices=(1, -2)), [2]),
    ],
)
def test_frozen_and_unused_stages_stay_as_they_are(options, learning):
    model = small(**options).train()
    before = copy.deepcopy(model.state_dict())
    sum(x.sin().sum() for x in model(torch.randn(2, 3, 64, 64))).backward()
    assert all(
        p.requires_grad == (p.grad is not None) for p in model.parameters()
    )
    torch.optim.SGD(model.parameters(), 0.1).step()
    changed = {
        'stem' if key.startswith('stem') else int(key.split('.')[1])
        for key, value in model.state_dict().items()
        if not value.equal(before[key])
    }
    assert changed == set(learning)


def test_drop_path_skips_or_scales_whole_images():
    model = small(attn_cfg=None, drop_path_rate=0.25, norm_eval=True)
    blocks = [block for stage in model.stages for block in stage[1:]]
    assert [x.drop_path_rate * 16 for x in blocks] == [0, 1, 2, 3, 4]
    last, x = blocks[-1], torch.randn(400, 10, 2, 2)
    dropped, update = last(x) - x, last.eval()(x) - x
    kept = dropped.flatten(1).any(1)
    assert 270 < kept.sum() < 330
    assert_close(dropped[kept], update[kept] / 0.75)


def test_norm_eval_keeps_the_statistics():
    model = small(norm_eval=True).train()
    model(torch.randn(2, 3, 64, 64))
    assert not any(b.any() for n, b in model.named_buffers() if 'mean' in n)


def test_it_starts_from_a_classifiers_backbone(tmp_path):
    saved = {f'backbone.{k}': v for k, v in small().state_dict().items()}
    torch.save(dict(state_dict=saved), path := tmp_path / 'saved.pth')
    start = dict(type='Pretrained', checkpoint=str(path), prefix='backbone.')
    model = small(init_cfg=start)
    model.init_weights()
    assert_close(model.state_dict(prefix='backbone.'), saved)


@pytest.mark.parametrize('norm', ['BN', 'SyncBN', 'GN'])
def test_inference_equals_the_unfolded_pass_also_compiled_and_pickled(norm):
    norm_cfg = dict(type=norm, **(dict(num_groups=2) if norm == 'GN' else {}))
    model = randomised(small(norm_cfg=norm_cfg)).eval()
    images = torch.randn(2, 3, 40, 70).double()
    expected = model(images)  # With gradients, nothing is folded.
    torch.compiler.reset()
    compiled = torch.compile(model, backend='eager', fullgraph=True)
    with torch.no_grad():
        for run in model, compiled, pickle.loads(pickle.dumps(model)):
            assert_close(run(images), expected)


def fused_step(layer, x):
    layer(x).sum().backward()
    torch.optim.AdamW(layer.parameters(), 0.1, fused=True).step()


def averaged_in(layer, x):
    # As EMAHook does, before the loop's eval().
    layer.norm.weight.data.mul_(2)
    layer.eval()


CHANGES = dict(
    step=fused_step,
    ema=averaged_in,
    statistics=lambda layer, x: (layer.train()(x), layer.eval()),
    norm_alone=lambda layer, x: (
        layer.norm.train(),
        layer(x),
        layer.norm.eval(),
    ),
    load=lambda layer, x: layer.load_state_dict(
        randomised(copy.deepcopy(layer)).state_dict()
    ),
    hook=lambda layer, x: layer.conv.register_forward_hook(
        lambda *call: -call[2]
    ),
)


@pytest.mark.parametrize('change', CHANGES.values(), ids=CHANGES)
def test_a_folded_norm_follows_every_change(change):
    layer = randomised(ConvNorm(3, 4, dict(type='BN'), 3)).eval()
    x = torch.randn(2, 3, 5, 5).double()
    with torch.no_grad(), mock.patch.object(F, 'batch_norm') as unused:
        before = layer(x)
    unused.assert_not_called()
    change(layer, x)
    with torch.no_grad():
        assert_close(layer(x), layer.norm(layer.conv(x)))
        assert not layer(x).allclose(before)


def test_a_model_made_in_inference_mode_runs():
    with torch.inference_mode():
        model = small().eval()
        assert model(torch.randn(1, 3, 32, 32))[3].isfinite().all()


HEAD = dict(
    in_channels=list(WIDTHS),
    in_index=[0, 1, 2, 3],
    channels=8,
    num_classes=2,
    norm_cfg=dict(type='BN'),
)
HOSTS = dict(
    segformer=dict(decode_head=dict(HEAD, type='SegformerHead')),
    upernet=dict(decode_head=dict(HEAD, type='UPerHead')),
    fpn=dict(
        neck=dict(
            type='FPN', in_channels=list(WIDTHS), out_channels=8, num_outs=4
        ),
        decode_head=dict(
            HEAD,
            type='FPNHead',
            in_channels=[8] * 4,
            feature_strides=[4, 8, 16, 32],
        ),
    ),
)


@pytest.mark.parametrize('parts', HOSTS.values(), ids=HOSTS)
def test_it_learns_under_mmsegs_heads(parts):
    init_default_scope('mmseg')
    backbone = dict(type='mmdicattn.DicAttnPyramid', arch=ARCH)
    model = MODELS.build(
        ConfigDict(parts, type='EncoderDecoder', backbone=backbone)
    )
    model.init_weights()
    labels = (
        torch.randint(2, (2, 1, 4, 4))
        .repeat_interleave(12, 2)
        .repeat_interleave(16, 3)
    )
    images = labels + 0.1 * torch.randn(2, 3, 48, 64)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=x)) for x in labels]
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(25):
        log = model(images, samples, mode='loss')
        optimizer.zero_grad()
        log['decode.loss_ce'].backward()
        optimizer.step()
    assert log['decode.acc_seg'] > 85
    assert all(p.grad is not None for p in model.backbone.parameters())


@pytest.mark.parametrize(
    'options',
    [
        dict(norm_cfg=None),
        dict(act_cfg=dict(type='GELU')),
        dict(conv_cfg=dict(type='ConvWS')),
    ],
)
def test_the_head_refuses_what_it_would_not_heed(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PyramidHead(WIDTHS, 6, num_classes=3, **options)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(arch='b'), "arch must be one of .*got 'b'"),
        (dict(arch=dict(embed_dims=WIDTHS)), 'or a dict like'),
        (dict(arch=ARCH | dict(depths=(1, 1))), r'depths needs .* \(1, 1\)'),
        (dict(arch=ARCH | dict(depths=(1, 0, 1, 1))), 'depths .* got 0'),
        (dict(arch=ARCH | dict(mlp_ratio=0)), 'mlp_ratio=0'),
        (dict(attn_cfg=[DIC]), '1 mixers for 4 stages'),
        (dict(attn_cfg=dict(type='Nothing')), 'names no token mixer'),
        (dict(stem_stride=3), 'stem_stride .* got 3'),
        (dict(out_indices=4), 'stages from -4 to 3'),
        (dict(frozen_stages=5), 'frozen_stages .* got 5'),
        (dict(norm_cfg=dict(type='LN')), "Use 'BN'"),
        (dict(in_channels=4), 'in_channels=4'),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        small(**arguments)(torch.randn(2, 3, 32, 32))


def test_checkpointing_counts_each_batch_once():
    plain, recomputing = small(), small(with_cp=True)
    recomputing.load_state_dict(plain.state_dict())
    images = torch.randn(2, 3, 64, 64)
    for model in plain, recomputing:
        model(images)[-1].sum().backward()
    torch.testing.assert_close(recomputing.state_dict(), plain.state_dict())
