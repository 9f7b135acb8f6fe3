"""Inspection's numbers, against the reference and the libraries' own code."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import CONFIGS, assert_near
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import BaseDataElement

from mmdicattn import DicAttn
from mmdicattn.inspection.inspector import build_inspector
from mmdicattn.inspection.report import Report
from mmdicattn.models.isolation import isolated_eval
from mmdicattn.ops.reference import _attend, exact_codes

DIC = dict(type='mmdicattn.DicAttn', num_atoms=12, steps=60)
SA = dict(type='mmdicattn.SelfAttention', num_heads=2)
SWAPPED = dict(_delete_=True, type='mmdicattn.replace_attention')
SWIN = dict(SWAPPED, model_type='SwinTransformer', window_size=4)


def build(config, **options):
    cfg = Config.fromfile(CONFIGS / config)
    cfg.merge_from_dict(dict(model=options))
    init_default_scope(cfg.default_scope)
    return MODELS.build(cfg.model).eval().requires_grad_(False)


def segmenter(test_cfg=None, **backbone):
    if 'type' not in backbone:
        small = dict(img_size=16, patch_size=4, embed_dims=8, num_layers=2)
        backbone = small | backbone
    model = build(
        'segmenter_dicattn_camvid.py',
        backbone=backbone,
        decode_head=dict(in_channels=8, channels=8, num_classes=3),
        test_cfg=test_cfg or dict(mode='whole'),
    )
    model.decode_head.conv_seg.weight.normal_()
    model.decode_head.conv_seg.bias.zero_()
    return model


def classifier(**backbone):
    head = dict(in_channels=8)
    neck = dict(neck=None) if 'RVT' in backbone.get('type', '') else {}
    model = build(
        'vit_dicattn_cifar10.py', backbone=backbone, head=head, **neck
    )
    model.head.fc.weight.normal_()
    return model


def noise(height, width):
    image = torch.randint(256, (3, height, width), dtype=torch.uint8)
    return dict(inputs=[image])


def measure(model, batch):
    with isolated_eval(model):
        return build_inspector(model).run(batch)


def report_of(model, batches):
    report = Report('image', {}, len(batches))
    for number, batch in enumerate(batches):
        report.add(number, measure(model, batch))
    return report


def prepared(model, batch):
    return model.data_preprocessor(batch, False)['inputs']


def reference(model, batch):
    """The first block's stream, input, codes, weights and output."""
    stream, (H, W) = model.backbone._embed(prepared(model, batch))
    block = model.backbone.layers[0]
    layer, x = block.attn, block.ln1(stream)
    atoms = F.normalize(layer.dictionary, dim=0).double()
    l1 = layer.l1 if layer.coder == 'elastic_net' else 0
    codes = exact_codes(x, atoms, l1, layer.l2)
    mixed = codes.clone()
    if layer.local_conv is not None:
        grid = codes[:, -H * W :].mT.unflatten(2, (H, W))
        kernel = layer.local_conv.weight.double()
        around = F.conv2d(grid, kernel, padding=1, groups=len(kernel))
        mixed[:, -H * W :] += around.flatten(2).mT
    rest = layer.transform, layer.atom_weights, layer.log_scale.exp()
    output = _attend(mixed, atoms, *rest) * block.gamma1.weight
    eye = torch.eye(layer.num_atoms)
    weights = _attend(mixed, eye, rest[0], eye.diag(), rest[2])
    return [t[0, -H * W :] for t in (stream, x, codes, weights, output)]


@pytest.mark.parametrize('local', [False, True])
@pytest.mark.parametrize('coder', ['elastic_net', 'ridge'])
def test_the_metrics_are_those_of_the_reference(coder, local):
    model = segmenter(
        attn_cfg=dict(DIC, coder=coder, local=local),
        with_cls_token=True,
        num_register_tokens=2,
        layer_scale_init_value=0.3,
    )
    layer = model.backbone.layers[0].attn
    layer.atom_weights.normal_()
    batches = [noise(20, 28), noise(16, 12), noise(24, 24)]
    parts = [reference(model, batch) for batch in batches]
    stream, x, codes, weights, output = map(
        torch.cat, zip(*parts, strict=True)
    )
    varying = torch.cat([part[-1] - part[-1].mean(0) for part in parts])
    atoms = F.normalize(layer.dictionary, dim=0).double()
    expected = dict(
        zero_codes=(codes == 0).double().mean(),
        reconstruction_error=(x - codes @ atoms.T).norm() / x.norm(),
        coherence=(atoms.T @ atoms - torch.eye(12)).abs().max(),
        unused_atoms=0,
        output_size=output.norm() / stream.norm(),
        varying_output_size=varying.norm() / stream.norm(),
    )
    report = report_of(model, batches)
    assert report.metrics()['layers.0'] == pytest.approx(
        {name: float(value) for name, value in expected.items()}, rel=2e-3
    )

    # mmseg's own labels, at the centre of each patch.
    samples = [model(prepared(model, b), mode='predict')[0] for b in batches]
    labels = [s.pred_sem_seg.data[0, 2::4, 2::4].flatten() for s in samples]
    labels = torch.cat(labels)
    signals = report.blocks['layers.0'].signals
    for signal, values in dict(code=codes.abs(), weight=weights).items():
        top = signals[signal].top_classes()
        assert any(top)
        for atom, ratios in enumerate(top):
            for label, ratio in ratios.items():
                own = values[labels == label, atom].mean()
                own /= values[:, atom].mean()
                assert ratio == pytest.approx(own.item(), 1e-3)
        for atom, patches in enumerate(signals[signal].patches):
            image, y, x = patches[0, :3].int().tolist()
            before = sum(len(part[0]) for part in parts[:image])
            columns = batches[image]['inputs'][0].shape[2] // 4
            token = before + y // 4 * columns + x // 4
            assert token == values[:, atom].argmax()
            assert patches[:, 0].int().bincount().max() <= 2
        peaks = signals[signal].maps.amax((1, 2))
        assert_near(signal, peaks, values.amax(0), 2e-3)


def test_a_class_map_mixes_the_maps_of_the_atoms_that_rebuild_the_class():
    model = segmenter(attn_cfg=DIC, layer_scale_init_value=1.0)
    atom_weights = model.backbone.layers[0].attn.atom_weights.normal_()
    result = measure(model, batch := noise(20, 28))
    weights = reference(model, batch)[3]
    shares = weights * atom_weights.abs()
    pairs = shares / shares.sum(1, keepdim=True) @ weights.T / 35
    assert_maps(result, pairs)


@pytest.mark.parametrize('local', [False, True])
def test_self_attentions_maps_are_torchs_own_weights(local):
    attn_cfg = dict(SA, _delete_=True, local=local)
    model = segmenter(attn_cfg=attn_cfg, with_cls_token=True)
    block = model.backbone.layers[0]
    block.attn.attn.in_proj_weight.normal_()
    result = measure(
        model, batch := noise(68, 64)
    )  # More than one chunk of rows.
    x = block.ln1(model.backbone._embed(prepared(model, batch))[0])[0]
    if local:
        grid = x[1:].T.reshape(8, 17, 16)
        x[1:] += block.attn.local_conv(grid).flatten(1).T
    assert_maps(result, block.attn.attn(x, x, x)[1][1:, 1:])


def assert_maps(result, pairs):
    values = result.grids[0].values
    labels = result.labels[2::4, 2::4].flatten()
    assert len(result.classes) > 1
    rows = [pairs, *(pairs[labels == label] for label in result.classes)]
    expected = torch.stack([row.sum(0) for row in rows], 1)
    expected = expected / expected.mean(0)
    assert_near('maps', values['maps'].flatten(0, 1), expected, 1e-4)


def test_a_classifiers_map_follows_the_tokens_that_raise_its_class():
    model = classifier(
        embed_dims=8, num_layers=1, patch_size=8, with_cls_token=False
    )
    model.double()
    model.data_preprocessor.double()
    result = measure(model, batch := noise(32, 32))
    inputs, layer = prepared(model, batch), model.backbone.layers[0].attn
    assert result.classes == [model(inputs).argmax()]

    def score(token, step):
        gain = step * (torch.arange(16) == token).double()[:, None]
        with layer.register_forward_hook(
            lambda _, x, y: y + gain * (y - y.mean(1))
        ):
            logits = model(inputs)[0]
        return logits.max() - logits.mean()

    slopes = [(score(i, 1e-5) - score(i, -1e-5)) / 2e-5 for i in range(16)]
    values = result.grids[0].values
    weights = values['weight'].flatten(0, 1)
    pairs = weights / weights.sum(1, keepdim=True) @ weights.T / 16
    expected = torch.stack(slopes).relu() @ pairs
    expected = expected / expected.mean()
    assert_near('map', values['maps'][..., 1].flatten(), expected, 1e-5)


def test_idle_layers_and_unused_atoms_show():
    model = segmenter(attn_cfg=DIC)
    first, second = (block.attn for block in model.backbone.layers)
    first.transform.zero_()
    # A normalised token has mean 0, so nothing of it lies along this atom.
    first.dictionary.sub_(first.dictionary.mean(0))[:, 5] = 1
    second.atom_weights.zero_()
    report = report_of(model, [noise(40, 40)])
    flat, silent = report.metrics().values()
    assert flat['varying_output_size'] < 1e-6 < 0.01 < flat['output_size']
    assert (flat['unused_atoms'], silent['unused_atoms']) == (1, 0)
    assert silent['output_size'] == 0
    assert not report.blocks['layers.0'].signals['code'].scores[5].any()


def test_sliding_windows_cover_each_place_once():
    slide = dict(mode='slide', crop_size=(16, 16), stride=(8, 12))
    model, batch = segmenter(slide, attn_cfg=DIC), noise(24, 40)
    grid = measure(model, batch).grids[1]
    assert grid.y.centres.tolist() == list(range(2, 24, 4))
    assert grid.x.centres.tolist() == list(range(2, 40, 4))
    corner = dict(inputs=[batch['inputs'][0][:, 8:, 24:]])
    alone = measure(model, corner).grids[1].values['weight']
    assert torch.equal(grid.values['weight'][3:, 6:], alone[1:])


def test_flat_attention_gives_flat_maps_however_windows_share_a_class():
    slide = dict(mode='slide', crop_size=(16, 16), stride=(16, 16))
    model = segmenter(slide, attn_cfg=DIC)
    model.backbone.layers[0].attn.transform.zero_()
    maps = measure(model, noise(32, 48)).grids[0].values['maps']
    assert maps[..., :3].nanmean((0, 1)).allclose(torch.ones(3))
    assert maps.nan_to_num(1).allclose(torch.ones(1))


def test_padding_moves_no_patch_and_is_not_counted():
    model = segmenter(attn_cfg=DIC, patch_size=7)
    grid = measure(model, batch := noise(15, 30)).grids[0]
    assert grid.y.centres.tolist() == [3.5, 10.5, 17.5]
    model.data_preprocessor.test_cfg = dict(size_divisor=28)
    result = measure(model, batch | dict(data_samples=[BaseDataElement()]))
    assert result.labels.shape == (15, 30)
    assert result.grids[0].values['code'].shape == (3, 5, 12)


SWAPPED_MODELS = dict(
    seg_vit=lambda: segmenter(
        **SWAPPED,
        model_type='VisionTransformer',
        img_size=32,
        patch_size=4,
        embed_dims=8,
        num_layers=2,
        num_heads=2,
    ),
    seg_swin=lambda: segmenter(
        **SWIN,
        embed_dims=8,
        depths=(2,),
        num_heads=(2,),
        strides=(4,),
        out_indices=(0,),
    ),
    mit=lambda: segmenter(
        **SWAPPED,
        model_type='MixVisionTransformer',
        embed_dims=8,
        num_stages=1,
        num_layers=[2],
        num_heads=[1],
        patch_sizes=[7],
        strides=[4],
        sr_ratios=[1],
        out_indices=(0,),
    ),
    timm_swin=lambda: classifier(
        **SWAPPED,
        model_type='TIMMBackbone',
        model_name='swin_tiny_patch4_window7_224',
        img_size=(24, 36),
        window_size=4,
        embed_dim=8,
        depths=(2,),
        num_heads=(2,),
    ),
    cls_vit=lambda: classifier(
        **SWAPPED,
        model_type='VisionTransformer',
        arch=dict(
            embed_dims=8, num_layers=2, num_heads=2, feedforward_channels=8
        ),
        patch_size=4,
        out_type='featmap',
    ),
    cls_swin=lambda: classifier(
        **SWIN,
        arch=dict(embed_dims=8, depths=[2], num_heads=[2]),
        out_indices=(0,),
        with_cp=True,
    ),
)


@pytest.mark.parametrize('name', SWAPPED_MODELS)
def test_a_swapped_models_tokens_map_to_their_patches(name):
    model, seen = SWAPPED_MODELS[name](), {}
    if name == 'timm_swin':  # Its map has the channels last.
        model.neck.register_forward_pre_hook(
            lambda _, x: ((x[0][0].permute(0, 3, 1, 2),),)
        )
    adapter = [m for m in model.modules() if hasattr(m, 'dic_attn')][-1]
    adapter.register_forward_pre_hook(lambda _, x: seen.update(x=x[0]))
    grid = measure(model, noise(24, 36)).grids[-1]
    codes = adapter.dic_attn.encode(seen['x'].reshape(1, -1, 8))[0, -54:].abs()
    assert_near('codes', grid.values['code'], codes.view(6, 9, 8), 1e-5)
    assert grid.x.centres.tolist() == list(range(2, 36, 4))
    assert grid.values['stream_energy'].isfinite().all()
    assert grid.values['maps'][..., :2].nanmean((0, 1)).allclose(torch.ones(2))


def test_a_plugins_output_is_compared_with_the_map_that_it_is_added_to():
    model, seen = build('plugins/resnet_dicattn_camvid.py'), []
    context = model.decode_head.context
    context.register_forward_hook(lambda _, x, y: seen.extend([x[0], y]))
    metrics = report_of(model, [noise(48, 64)]).metrics()
    before, after = seen[-2:]
    size = float((after - before).norm() / before.norm())
    found = metrics['decode_head.context']['output_size']
    assert found == pytest.approx(size, 1e-4)


def test_each_stage_of_rvt_has_its_own_grid():
    model = classifier(
        _delete_=True,
        type='mmdicattn.RVT',
        embed_dims=(4, 8),
        depths=(1, 1),
        attn_cfg=[SA, DIC],
    )
    result = measure(model, noise(64, 64))
    centres = [grid.y.centres.tolist() for grid in result.grids]
    assert centres == [[8, 24, 40, 56], [16, 48]]


def test_weights_that_are_not_finite_are_drawn_without_an_error():
    model = segmenter(attn_cfg=DIC)
    model.backbone.layers[0].attn.transform.fill_(torch.nan)
    report = report_of(model, [noise(16, 16)])
    report.add_cards(2, lambda number: np.zeros((16, 16, 3), np.uint8))
    assert len(dict(report.pictures())) == 5
    assert np.isnan(report.metrics()['layers.1']['output_size'])


def test_tokens_without_a_grid_are_refused():
    class Loose(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = DicAttn(8)

        def forward(self, maps):
            return (self.layer(maps[0].flatten(2).mT).mean(1),)

    model = classifier(embed_dims=8, num_layers=1)
    model.neck = Loose()
    with pytest.raises(ValueError, match='neck.layer cannot be laid over'):
        measure(model, noise(32, 32))
