"""Our segmentor and heads give what mmseg's own give."""

import copy

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch.testing import assert_close

from mmdicattn import seg
from mmdicattn.inference.logits import best_class
from mmdicattn.seg import cross_entropy, segmentor

pytestmark = pytest.mark.filterwarnings('ignore::UserWarning')

MASK = dict(
    type='SegmenterMaskTransformerHead',
    embed_dims=8,
    num_heads=2,
    num_layers=2,
)
LINEAR = dict(type='FCNHead', num_convs=0, concat_input=False)
WHOLE = dict(mode='whole')
SLIDE = dict(mode='slide', crop_size=(16, 20), stride=(7, 20))
BINARY = dict(
    num_classes=2,
    out_channels=1,
    threshold=0.5,
    loss_decode=dict(type='CrossEntropyLoss', use_sigmoid=True),
)
HEADS = pytest.mark.parametrize('head', [MASK, LINEAR], ids=['mask', 'linear'])


def build(scope, head, test_cfg):
    head = dict(in_channels=8, channels=8, num_classes=5) | head
    if head['type'] in seg.__all__:
        head['type'] = scope + head['type']
    cfg = ConfigDict(
        type=f'{scope}EncoderDecoder',
        backbone=dict(
            type='mmdicattn.DicAttnViT',
            img_size=16,
            patch_size=4,
            embed_dims=8,
            num_layers=1,
            attn_cfg=None,
        ),
        decode_head=head,
        auxiliary_head=head,
        test_cfg=test_cfg,
    )
    init_default_scope('mmseg')
    torch.manual_seed(0)
    return MODELS.build(cfg)


def pair(head, test_cfg=WHOLE):
    return [build(scope, head, test_cfg) for scope in ('mmdicattn.', '')]


def labelled(classes=5, ignored=255):
    labels = torch.randint(classes, (2, 1, 21, 30))
    labels[0, :, 5:9] = ignored
    samples = [SegDataSample(gt_sem_seg=PixelData(data=x)) for x in labels]
    return torch.randn(2, 3, 21, 30), samples


def step(model, batch):
    """Return every logged value and gradient of a training step."""
    torch.manual_seed(1)
    values = model(*batch, mode='loss')
    (0.7 * model.parse_losses(values)[0]).backward()
    return values | {name: p.grad for name, p in model.named_parameters()}


def assert_same_predictions(models, size=(27, 45), **meta):
    images = torch.randn(2, 3, *size)
    meta = dict(img_shape=size, ori_shape=size) | meta
    samples = [SegDataSample(metainfo=meta) for _ in images]
    with torch.no_grad():
        results = [
            model.eval()(images, copy.deepcopy(samples), mode='predict')
            for model in models
        ]
    for ours, stock in zip(*results, strict=True):
        assert ours.metainfo == stock.metainfo
        labels_only = models[0].test_cfg.get('labels_only')
        labels = ours.pred_sem_seg.data, stock.pred_sem_seg.data
        assert_close(*labels, check_dtype=not labels_only)
        if labels_only:
            assert 'seg_logits' not in ours
            continue
        assert ours.seg_logits.data.is_contiguous()
        assert_close(ours.seg_logits.data, stock.seg_logits.data)


def loss_cfg(**options):
    return dict(loss_decode=dict(type='CrossEntropyLoss', **options))


@HEADS
def test_a_seed_gives_the_same_weights_in_the_same_order(head):
    states = []
    for scope in 'mmdicattn.', '':
        model = build(scope, head, WHOLE)
        model.init_weights()
        states.append(model.state_dict())
    assert list(states[0]) == list(states[1])
    assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(
    'name',
    [
        'EncoderDecoder',
        'FCNHead',
        'LightHamHead',
        'SegformerHead',
        'SegmenterMaskTransformerHead',
        'SegTTAModel',
    ],
)
def test_the_nearest_base_in_mmseg_is_the_namesake(name):
    bases = getattr(seg, name).__mro__
    stock = next(base for base in bases if base.__module__[:6] == 'mmseg.')
    assert stock.__name__ == name


LOSSES = dict(
    mask=(MASK, {}),
    linear=(LINEAR, {}),
    corners=(LINEAR | dict(align_corners=True), {}),
    ignore_a_class=(LINEAR | dict(ignore_index=2), dict(ignored=2)),
    valid_only=(LINEAR | loss_cfg(avg_non_ignore=True), {}),
    renamed=(LINEAR | loss_cfg(loss_name='loss_x', loss_weight=0.4), {}),
    summed=(LINEAR | loss_cfg(reduction='sum'), {}),
    weighted=(
        LINEAR | loss_cfg(class_weight=[1, 2, 3, 4, 5]),
        dict(ignored=0),
    ),
    weighted_but_one=(
        LINEAR | loss_cfg(class_weight=[1, 2, 3, 4, 5]) | dict(ignore_index=2),
        dict(ignored=2),
    ),
    several=(
        LINEAR
        | dict(
            loss_decode=[dict(type='CrossEntropyLoss'), dict(type='DiceLoss')]
        ),
        {},
    ),
    sampled=(
        LINEAR | dict(sampler=dict(type='OHEMPixelSampler', min_kept=50)),
        {},
    ),
    binary=(LINEAR | BINARY, dict(classes=2)),
)


@pytest.mark.parametrize('head, labels', LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize('route', ['bands', 'gpu'])
def test_losses_accuracy_and_gradients(head, labels, route, monkeypatch):
    monkeypatch.setattr(cross_entropy, 'CACHED_LOGITS', 5 * 30 * 4)
    if route == 'gpu':
        at_once = cross_entropy._unchunked
        monkeypatch.setattr(cross_entropy, '_in_chunks', at_once)
    batch = labelled(**labels)
    assert_close(*(step(m, batch) for m in pair(head)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize('avg_non_ignore', [False, True])
def test_class_weights_with_ignored_pixels_follow_torch(avg_non_ignore):
    """mmseg's own loss raises an IndexError here."""
    weights = [1.0, 0.0, 3.0, 4.0, 50.0]
    loss = loss_cfg(class_weight=weights, avg_non_ignore=avg_non_ignore)
    head, (_, samples) = pair(LINEAR | loss)[0].decode_head, labelled()
    logits = torch.randn(2, 5, 6, 8).requires_grad_()
    labels = torch.cat([x.gt_sem_seg.data for x in samples])
    large = F.interpolate(logits, labels.shape[1:], mode='bilinear')
    losses = (
        head.loss_by_feat(logits, samples)['loss_ce'],
        F.cross_entropy(
            large, labels, torch.tensor(weights), ignore_index=255
        ),
    )
    assert_close(*[(x, torch.autograd.grad(x, logits)) for x in losses])


def test_class_weights_of_another_length_are_refused():
    with pytest.raises(ValueError, match='2 values for 5 classes'):
        step(pair(LINEAR | loss_cfg(class_weight=[1, 2]))[0], labelled())


def test_a_batch_with_no_label():
    images, samples = labelled()
    for sample in samples:
        sample.gt_sem_seg.data.fill_(255)
    models = pair(LINEAR | loss_cfg(avg_non_ignore=True))
    assert_close(*(step(model, (images, samples)) for model in models))


def test_a_label_out_of_range_is_refused():
    with pytest.raises(IndexError, match='Target 5 is out of bounds'):
        step(pair(LINEAR)[0], labelled(classes=6))


def test_second_derivatives():
    _, samples = labelled()
    logits = torch.randn(2, 5, 6, 8).double().requires_grad_()
    results = []
    for model in pair(LINEAR):
        loss = model.decode_head.loss_by_feat(logits, samples)['loss_ce']
        (grad,) = torch.autograd.grad(loss, logits, create_graph=True)
        results.append(torch.autograd.grad(1e6 * grad.square().sum(), logits))
    assert_close(*results)


@HEADS
def test_under_autocast(head):
    batch = labelled()
    models = pair(head, SLIDE)
    with torch.autocast('cpu', dtype=torch.bfloat16):
        losses = [step(model, batch)['decode.loss_ce'] for model in models]
        logits = [
            model.eval()(batch[0], mode='predict')[0].seg_logits.data
            for model in models
        ]
    assert_close(*losses, rtol=0.01, atol=0)
    assert_close(*logits, rtol=0, atol=0.1)


def test_under_compile():
    ours, stock = pair(MASK | dict(num_layers=1))
    head = ours.decode_head
    head.loss = torch.compile(head.loss, backend='eager')
    batch = labelled()
    assert_close(step(ours, batch), step(stock, batch), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize('weights', [None, [1, 2, 3, 4, 5]])
def test_other_devices_are_never_read_from(weights):
    """A meta tensor has no values, so waiting for one would raise."""
    head = LINEAR | loss_cfg(avg_non_ignore=True, class_weight=weights)
    model = build('mmdicattn.', head, SLIDE).to('meta')
    images, samples = labelled()
    step(model, (images.to('meta'), [x.to('meta') for x in samples]))
    model.eval()(images.to('meta'), mode='predict')


def test_the_decoder_computes_no_attention_map():
    model, maps = pair(MASK)[0], []
    attention = model.decode_head.layers[0].attn.attn
    attention.register_forward_hook(lambda *call: maps.append(call[2][1]))
    model(torch.randn(1, 3, 16, 16))
    assert maps == [None]


@pytest.mark.parametrize('on', [False, True])
def test_the_speed_options_reach_a_stock_backbone(on):
    init_default_scope('mmseg')
    backbone = dict(
        type='MixVisionTransformer', embed_dims=8, num_layers=[1] * 4
    )
    model = seg.EncoderDecoder(
        ConfigDict(backbone),
        dict(LINEAR, in_channels=64, channels=64, num_classes=5),
        channels_last=on,
        fused_attention=on,
    )
    stem, (block,), _ = model.backbone.layers[0]
    seen = []
    stem.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    block.attn.attn.register_forward_hook(lambda *x: seen.append(x[2][1]))
    model(torch.randn(1, 3, 64, 64))
    images, attention_map = seen
    assert (images.stride(1) == 1) == on
    assert (stem.projection.weight.stride(1) == 1) == on
    assert (attention_map is None) == on


METAS = dict(
    same_size={},
    smaller_than_a_window=dict(size=(11, 13)),
    enlarged=dict(ori_shape=(40, 71)),
    shrunk=dict(ori_shape=(9, 20)),
    mirrored=dict(flip=True, flip_direction='horizontal', ori_shape=(30, 50)),
    padded_and_flipped=dict(
        img_shape=(22, 41),
        pad_shape=(27, 45),
        img_padding_size=(1, 3, 0, 5),
        flip=True,
        flip_direction='vertical',
    ),
    padded_as_in_training=dict(padding_size=(0, 4, 2, 1)),
)


@pytest.mark.parametrize('meta', METAS.values(), ids=METAS)
@pytest.mark.parametrize('test_cfg', [SLIDE, WHOLE], ids=['slide', 'whole'])
@pytest.mark.parametrize(
    'head', [MASK, LINEAR | dict(align_corners=True)], ids=['mask', 'corners']
)
def test_predictions(head, test_cfg, meta):
    models = pair(head, test_cfg)
    assert models[0]._is_separable()
    assert_same_predictions(models, **meta)


@pytest.mark.parametrize('meta', METAS.values(), ids=METAS)
@pytest.mark.parametrize('test_cfg', [SLIDE, WHOLE], ids=['slide', 'whole'])
def test_labels_only(test_cfg, meta, monkeypatch):
    monkeypatch.setattr('mmdicattn.inference.logits.CACHED_LOGITS', 5 * 36)
    monkeypatch.setattr(segmentor, '_MAX_SIDE', 2)
    models = pair(LINEAR, test_cfg | dict(labels_only=True))
    assert_same_predictions(models, **meta)


@pytest.mark.parametrize(
    'head',
    [LINEAR | BINARY, dict(type='PSPHead', pool_scales=(2,))],
    ids=['binary', 'stock'],
)
def test_predictions_of_other_heads(head):
    assert_same_predictions(pair(head, SLIDE), ori_shape=(30, 50))


def test_predictions_from_a_large_map(monkeypatch):
    monkeypatch.setattr(segmentor, '_MAX_SIDE', 2)
    assert_same_predictions(pair(LINEAR), ori_shape=(30, 50))


def test_an_overridden_step_is_not_skipped():
    models = pair(LINEAR, SLIDE)
    for model in models:
        resize = model.decode_head.predict_by_feat
        model.decode_head.predict_by_feat = lambda *a, f=resize: f(*a).tanh()
    assert_same_predictions(models)


def test_predicted_logits_have_gradients():
    images = torch.randn(1, 3, 27, 45, requires_grad=True)
    grads = []
    for model in pair(LINEAR, SLIDE):
        logits = model.eval()(images, mode='predict')[0].seg_logits.data
        grads.append(torch.autograd.grad(logits.square().sum(), images))
    assert_close(*grads, rtol=1e-4, atol=1e-5)


def test_a_tie_goes_to_the_first_class():
    logits = torch.randint(3, (2, 7, 5, 19)).float()
    assert_close(best_class(logits), tuple(logits.max(1, keepdim=True)))
