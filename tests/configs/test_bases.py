"""Inheriting a config by the name of its project."""

import random

import pytest
import torch
from helpers import CONFIGS, cli
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope

from mmdicattn import DicAttn
from mmdicattn.runtime.config import load_config

STOCK = """
_base_ = 'mmseg::segmenter/segmenter_vit-t_mask_8xb1-160k_ade20k-512x512.py'
model = dict(
    pretrained=None,
    backbone=dict(
        _delete_=True,
        type='mmdicattn.DicAttnViT',
        embed_dims=192,
        num_layers=1,
    ),
)
"""


def inherit(folder, base, text='', suffix='.py'):
    path = folder / f'own{suffix}'
    line = f'_base_ = {base!r}' if suffix == '.py' else f'_base_: {base!r}'
    path.write_text(f'{line}\n{text}')
    return Config.fromfile(path, import_custom_modules=False).to_dict()


def test_a_name_gives_what_the_path_gives(tmp_path):
    """In particular it adds no _scope_, which would hide mmseg's classes."""
    rng = random.Random(0)
    for path in rng.sample(sorted(CONFIGS.rglob('*.py')), 12):
        name = path.relative_to(CONFIGS).with_suffix(rng.choice(['', '.py']))
        suffix = rng.choice(['.py', '.yml'])
        by_name = inherit(tmp_path, f'mmdicattn::{name}', suffix=suffix)
        assert by_name == inherit(tmp_path, str(path)), name


def test_shipped_and_local_bases_combine_with_their_variables(tmp_path):
    (tmp_path / 'local.py').write_text('size = 3')
    bases = ['mmdicattn::_base_/runtime.py', 'local.py']
    cfg = inherit(
        tmp_path, bases, 'own = [_base_.randomness.seed, _base_.size]'
    )
    assert cfg['own'] == [0, 3]


@pytest.mark.parametrize('prefix', ['', 'configs/', 'mmdicattn::'])
def test_a_command_takes_the_same_names(tmp_path, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    cfg = load_config(f'{prefix}vit_sa_cifar10.py')
    assert (CONFIGS / 'vit_sa_cifar10.py').samefile(cfg.filename)


@pytest.mark.parametrize(
    'name, hint',
    [
        ('vit_sa_cifar1', 'Did you mean vit_sa_cifar10\\?'),
        ('detr_dicattn_coco', 'Did you mean mmdet/detr_dicattn_coco\\?'),
        ('../tools/train.py', 'The shipped configs are in '),
        ('', 'The shipped configs are in '),
    ],
)
def test_an_unknown_base_gets_a_message(tmp_path, name, hint):
    (tmp_path / 'own.py').write_text(f"_base_ = 'mmdicattn::{name}'")
    with pytest.raises(SystemExit, match=f'no config file {name}.*{hint}'):
        cli('train', tmp_path / 'own.py')


def test_a_stock_config_takes_our_backbone():
    cfg = Config.fromstring(STOCK, '.py')
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model).eval()
    assert isinstance(model.backbone.layers[0].attn, DicAttn)
    assert model(torch.randn(1, 3, 32, 48)).shape == (1, 150, 2, 3)
