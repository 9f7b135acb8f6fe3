import re
import sys
from itertools import pairwise
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from helpers import CONFIGS, run, write_config
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from PIL import Image, ImageEnhance

from mmdicattn.runtime.config import load_config

SHIPPED = sorted(
    f'{folder}{path.stem}'
    for folder in ('', 'frontier/', 'robustness/')
    for path in (CONFIGS / folder).glob('[!_]*.py')
)
COMPARISONS = [
    name
    for name in SHIPPED
    if re.search('_(sa|none|vars|conv)_|-local_', name)
    and not name.startswith(('swin', 'compact_dicattn'))
]
RIVAL_CONFIGS = [
    name for name in SHIPPED if re.match('frontier/(?!vit)', name)
]
CIFAR = [name for name in SHIPPED if 'cifar' in name]

# DINOv2-S without positions: stem, class token, norm, and 12 blocks.
CONVERTED = 384 * (589 + 3) + 12 * (384 * 778 + 1 + 1_181_568 + 6 * 384)
# Without mixers or head: stem, positions, 7 blocks, norm and pooling.
COMPACT = 256 * (29 + 257 + 256 + 7 * (1027 + 4) + 2 + 258)
COMPACT_DICATTN = COMPACT + 7 * (256 * 522 + 1)
COMPACT_SA = COMPACT + 7 * 256 * (4 * 257 + 9)


def pyramid(widths, depths, ratio, mixer=lambda C: 2 * C * C + C + 1):
    """Each convolution is followed by a norm with two weights a channel."""
    half = widths[0] // 2
    count = half * 29 + widths[0] * (9 * half + 2)
    count += sum(11 * a + (a + 2) * b for a, b in pairwise(widths))
    for stage, (C, depth) in enumerate(zip(widths, depths, strict=True)):
        block = 11 * C + ratio * C * (C + 2) + C * (ratio * C + 2)
        count += depth * (block + (2 * C + mixer(C) if stage > 1 else 0))
    return count


def pyramid_head(widths, channels, classes):
    wide = [max(C, channels) for C in widths]
    count = sum(channels * (C + 2) for C in widths if channels > C)
    count += sum(fine * (coarse + 2) for fine, coarse in pairwise(wide))
    count += channels * (wide[0] + 2) + sum(C * (C + 13) for C in wide[1:3])
    return count + classes * (channels + 1)


XS = (32, 64, 96, 160), (1, 4, 3, 1), 2
T = (32, 64, 160, 320), (2, 4, 6, 3), 3
S = (64, 128, 256, 512), (2, 4, 10, 4), 3
CONTROL = pyramid(*XS, lambda C: 2 * C * C + 11 * C)
# Stem, positions, norm, and 4 blocks with `local`.
FLAT = 96 * (192 + 480 + 2) + 4 * (96 * (202 + 4 + 387) + 1)
# DINOv2-S with its positions, and the fixed map of its bands.
DINOV2 = (
    384 * (589 + 1 + 1370 + 2) + 12 * (384 * 1540 + 1_181_568 + 6 * 384) + 12
)
# The stem, four projections, two blocks, and the way down to stride 4.
DINOV2_HEAD = 32 * 29 + 64 * 290 + 4 * 256 * 386
DINOV2_HEAD += 2 * (256 * (13 + 2 * 258 + 514) + 2 * 256 * 256 + 257)
DINOV2_HEAD += 128 * (66 + 258 + 130) + 150 * 129
# Derived by arithmetic. Dic-Attn adds one scale a block to K(C + K + 1).
PARAMETERS = {
    'dinov2-s_dicattn_ade20k': DINOV2 + DINOV2_HEAD,
    'segmenter_sa_ade20k': 6_713_196,
    'segmenter-s_sa_ade20k': 26_033_580,
    'segmenter-b_sa_ade20k': 102_496_812,
    'segmenter_dicattn_ade20k': 5_821_548 + 12,
    'segmenter-linear_dicattn_ade20k': 5_821_560 - 1_029_996 + 193 * 150,
    'segmenter-whole_dicattn_ade20k': 5_821_548 + 12,
    'segmenter_dicattn-local_ade20k': 5_821_548 + 12 + 12 * 9 * 192,
    'segmenter-s_dicattn_ade20k': 22_480_812 + 12,
    'segmenter-b_dicattn_ade20k': 88_313_388 + 12,
    'vit_sa_cifar10': 22_131_722,
    'vit_sa_cifar100': 22_131_722 + 46_170,
    'vit_dicattn_cifar10': 18_450_954 + 7,
    'vit_dicattn_cifar100': 18_450_954 + 7 + 46_170,
    'swin_sa_cifar10': 22_441_780,
    'swin_sa_cifar100': 22_441_780 + 385 * 90,
    'compact_dicattn-local_cifar10': COMPACT_DICATTN + 257 * 10,
    'compact_dicattn-local_cifar100': COMPACT_DICATTN + 257 * 100,
    'compact_sa-local_cifar10': COMPACT_SA + 257 * 10,
    'compact_sa-local_cifar100': COMPACT_SA + 257 * 100,
    'robustness/rvt_sa_cifar100': 8_299_876,
    'robustness/rvt_vars_cifar100': 7_682_812,
    'robustness/rvt_dicattn_cifar100': 6_964_708 + 12,
    'segmenter-converted_dicattn_ade20k': CONVERTED + 384 * 1025 + 385 * 150,
    'segmenter-converted_dicattn_camvid': CONVERTED + 384 * 257 + 385 * 11,
    'pyramid-t_dicattn_ade20k': pyramid(*T) + pyramid_head(T[0], 96, 150),
    'pyramid-s_dicattn_ade20k': pyramid(*S) + pyramid_head(S[0], 128, 150),
    'pyramid-t_dicattn_cityscapes': pyramid(*T) + pyramid_head(T[0], 96, 19),
    'pyramid-t_dicattn_imagenet': pyramid(*T) + 321 * 1000,
    'pyramid-full_dicattn_camvid': pyramid(*XS) + pyramid_head(XS[0], 32, 11),
    'pyramid_dicattn_cifar10': pyramid(*XS) + 161 * 10,
    'pyramid_dicattn_cifar100': pyramid(*XS) + 161 * 100,
    'segmenter_none_camvid': 193_643,
    'segmenter_sa_camvid': 193_643 + 4 * (4 * 96 * 97 + 192),
    'segmenter_sa-local_camvid': 193_643 + 4 * (4 * 96 * 97 + 192 + 9 * 96),
    'segmenter_dicattn_camvid': 193_643 + 4 * (96 * 193 + 1 + 192),
    'segmenter-whole_dicattn_camvid': 193_643 + 4 * (96 * 193 + 1 + 192),
    'segmenter_dicattn-fit_camvid': 193_643 + 4 * (96 * 193 + 1 + 192),
    'segmenter_dicattn-local_camvid': 193_643 + 4 * (96 * 202 + 1 + 192),
}
for data, n in ('camvid', 11), ('dubai', 5):
    head = pyramid_head(XS[0], 32, n)
    PARAMETERS[f'pyramid_dicattn_{data}'] = pyramid(*XS) + head
    PARAMETERS[f'pyramid_conv_{data}'] = CONTROL + head
    PARAMETERS[f'frontier/vit_dicattn_{data}'] = FLAT + 97 * n
# The rivals, and mmseg's own config of each.
RIVALS = {
    'cgnet': 'cgnet/cgnet_fcn_4xb4-60k_cityscapes-680x680',
    'segformer-b0': 'segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512',
    'segnext-t': 'segnext/segnext_mscan-t_1xb16-adamw-160k_ade20k-512x512',
}


def load(name):
    cfg = load_config(name)
    init_default_scope(cfg.default_scope)
    return cfg


def packed(cfg):
    """Send a made-up sample through the config's own training pipeline."""
    steps = cfg.train_dataloader.dataset.pipeline
    image = torch.randint(256, (32, 32, 3), dtype=torch.uint8).numpy()
    sample = dict(
        img=image,
        gt_label=1,
        gt_seg_map=image[..., 0] % 3,
        seg_fields=['gt_seg_map'],
    )
    for step in steps:
        if step.type == 'RandomResize':
            step.scale = (64, 64)
    pipeline = Compose([step for step in steps if 'Load' not in step.type])
    return pseudo_collate([pipeline(sample)])


@pytest.mark.parametrize(
    'name', [x for x in SHIPPED if x not in RIVAL_CONFIGS]
)
def test_builds_at_its_size_and_takes_a_step(name):
    cfg = load(name)
    if cfg.default_scope == 'mmseg':
        cfg.model.data_preprocessor.size = (128, 128)
    model = MODELS.build(cfg.model)
    assert sum(p.numel() for p in model.parameters()) == PARAMETERS[name]

    batch = model.data_preprocessor(packed(cfg), training=True)
    loss, _ = model.parse_losses(model(**batch, mode='loss'))
    loss.backward()
    trained = (p for p in model.parameters() if p.requires_grad)
    assert all(p.grad.isfinite().all() for p in trained)


@pytest.mark.parametrize('name', RIVAL_CONFIGS)
def test_a_rival_computes_what_mmsegs_config_does(name):
    cfg, rival = load(name).model, name.split('/')[1].split('_')[0]
    folder = Path(mmseg.__file__).parent / '.mim/configs'
    stock = Config.fromfile(folder / f'{RIVALS[rival]}.py').model
    stock.decode_head.num_classes = cfg.decode_head.num_classes
    models = [revert_sync_batchnorm(MODELS.build(x)) for x in (cfg, stock)]
    models[0].load_state_dict(models[1].state_dict())
    images, logits = torch.randn(1, 3, 64, 96), []
    for model in models:
        torch.manual_seed(0)  # SegNeXt draws its bases.
        logits.append(model.eval()(images))
    torch.testing.assert_close(*logits, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize('name', COMPARISONS)
def test_a_comparison_differs_in_its_attention_alone(name):
    model, _, data = name.split('_')
    attn = 'dicattn-local' if model == 'compact' else 'dicattn'
    other, base = load(name), load(f'{model}_{attn}_{data}')
    mixers = [cfg.model.backbone.pop('attn_cfg') for cfg in (other, base)]
    assert mixers[0] != mixers[1]
    assert other.to_dict() == base.to_dict()


@pytest.mark.parametrize('name', CIFAR)
def test_a_cifar_config_follows_its_name_and_its_length(name):
    cfg, classes = load(name), name.rpartition('cifar')[2]
    assert cfg.model.head.num_classes == int(classes)
    for split in 'train', 'val', 'test':
        dataset = cfg[f'{split}_dataloader'].dataset
        assert dataset.type == f'mmdicattn.CIFAR{classes}'
        assert dataset.data_root == f'data/cifar{classes}'
    warm_up, decay = cfg.param_scheduler
    assert warm_up.type == 'LinearLR' and 'end' not in decay
    assert warm_up.end < cfg.train_cfg.max_epochs
    assert cfg.auto_scale_lr.base_batch_size == cfg.train_dataloader.batch_size
    assert cfg.test_cfg == {}


def test_strong_augmentation_takes_its_grey_from_rgb():
    cfg = load('compact_dicattn-local_cifar10')
    *steps, _ = cfg.distortions  # The last step is random erasing.
    (augment,) = [step for step in steps if step.type == 'RandAugment']
    augment.policies = [dict(type='ColorTransform', magnitude=0.5, prob=1)]
    augment.policies[0]['random_negative_prob'] = 1
    augment.num_policies = 1
    image = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype='u1')
    faded = ImageEnhance.Color(Image.fromarray(image)).enhance(0.5)
    actual = Compose(steps)(dict(img=image))['img']
    np.testing.assert_allclose(actual.astype(int), np.array(faded), atol=2)


@pytest.mark.parametrize('data', ['ade20k', 'camvid'])
def test_a_whole_image_config_differs_in_its_testing_alone(data):
    whole = load(f'segmenter-whole_dicattn_{data}')
    base = load(f'segmenter_dicattn_{data}')
    assert whole.model.pop('test_cfg') == dict(mode='whole')
    padding = whole.model.data_preprocessor.pop('test_cfg')
    assert padding == dict(size_divisor=base.model.backbone.patch_size)
    del base.model.test_cfg
    assert whole.to_dict() == base.to_dict()


def test_only_the_layers_transform_takes_weight_decay():
    cfg = load('segmenter_dicattn_camvid')
    model = MODELS.build(cfg.model)
    groups = build_optim_wrapper(
        model, cfg.optim_wrapper
    ).optimizer.param_groups
    decay = {group['params'][0]: group['weight_decay'] for group in groups}
    layer = model.backbone.layers[0].attn
    assert {name: decay[p] for name, p in layer.named_parameters()} == dict(
        dictionary=0, transform=0.05, atom_weights=0, log_scale=0
    )


def test_a_config_may_replace_our_custom_imports(tmp_path):
    text = "custom_imports = dict(imports=['json'])"
    write_config(tmp_path / 'own.py', 'segmenter_dicattn_ade20k.py', text)
    program = """
from mmengine import Config, MODELS, TRANSFORMS, init_default_scope
cfg = Config.fromfile('own.py')
init_default_scope('mmseg')
import mmdicattn
print(type(TRANSFORMS.build(cfg.train_pipeline[3])))
print(type(MODELS.build(cfg.model).decode_head))
"""
    printed = run(sys.executable, '-c', program, cwd=tmp_path)
    assert printed.count("<class 'mmdicattn.seg") == 2
