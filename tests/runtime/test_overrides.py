"""An override either reaches the run, or is refused."""

import re

import pytest
from helpers import cli
from mmengine.config import Config

from mmdicattn.runtime.config import load_config

BASE = """
crop = 24
side = 24
classes = ['road', 'sky']
dataset = dict(type='Photos', suffix='.png')
train_pipeline = [
    dict(type='Resize', scale=(4 * side, side)),
    dict(type='RandomCrop', crop_size=(crop, crop)),
]
test_pipeline = [dict(type='Resize', scale=(4 * side, side))]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline, **dataset))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline, **dataset))
test_dataloader = val_dataloader
unused = 0.5
data_preprocessor = dict(mean=1)
model = dict(
    data_preprocessor=dict(mean=2),
    neck=None,
    decode_head=dict(num_classes=len(classes)),
    test_cfg=dict(mode='slide', stride=(crop // 2, crop // 2)),
)
"""
SCALES = [
    f'{split}_dataloader.dataset.pipeline.0.scale'
    for split in ('train', 'val', 'test')
]


@pytest.fixture
def config(tmp_path):
    (tmp_path / 'base.py').write_text(BASE)
    (path := tmp_path / 'child.py').write_text("_base_ = 'base.py'")
    return path


def advice(config, key):
    with pytest.raises(ValueError, match='already substituted') as error:
        load_config(config, {key: 16})
    keys = str(error.value).partition('use it')[2].strip(': .')
    return keys.split(', ') if keys else []


@pytest.mark.parametrize(
    'key, keys',
    [
        ('side', SCALES),
        (
            'crop',
            [
                'train_dataloader.dataset.pipeline.1.crop_size',
                'model.test_cfg.stride',
            ],
        ),
        ('test_pipeline.0.scale', SCALES[1:]),
        ('dataset.suffix', [x.split('pipe')[0] + 'suffix' for x in SCALES]),
        ('classes', ['model.decode_head.num_classes']),
        ('unused', []),
    ],
)
def test_a_variable_is_refused_with_the_keys_to_set(config, key, keys):
    assert advice(config, key) == keys
    load_config(config, dict.fromkeys(keys, 16))


def test_a_dumped_config_names_the_keys_that_hold_the_value(config):
    dumped = config.with_name('dumped.py')
    Config.fromfile(config).dump(dumped)
    assert set(SCALES) <= set(advice(dumped, 'side'))


def test_the_command_stops_with_one_message(config):
    with pytest.raises(SystemExit, match=f'sets side, .*{SCALES[2]}'):
        cli('check-data', config, '--cfg-options', 'side=16')


@pytest.mark.parametrize(
    'key, message',
    [
        ('train_dataloder.batch_size', 'Did you mean train_dataloader?'),
        ('cfg', 'not a key of the config or of the Runner'),
        ('launcher', '--launcher'),
        ('strategy.type', 'only with runner_type'),
        ('data_preprocessor.mean', 'Set model.data_preprocessor.mean.'),
        ('model.test_cfg.strides', 'Did you mean stride?'),
        ('model.test_cfg.cropsize', 'Did you mean crop_size?'),
        ('auto_scale_lr.enabled', 'Did you mean enable?'),
        ('env_cfg.cudnn_benchmarks', 'Did you mean cudnn_benchmark?'),
        ('default_hooks.checkpoint.max_keep_ckpt', 'mean max_keep_ckpts?'),
        ('val_dataloader.dataset.pipeline.1.scale', 'is a list of 1'),
        ('val_dataloader.dataset.pipeline.scale', 'is a list of 1'),
        ('model.test_cfg.stride.0', 'is (12, 12), which can only be set'),
    ],
)
def test_a_key_that_nothing_would_read_is_refused(config, key, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_config(config, {key: 1})


@pytest.mark.parametrize(
    'options',
    [
        {'compile': True},
        {'find_unused_parameters': True},
        {'randomness.seed': 1},
        {'tta_model.type': 'SegTTAModel'},
        {'runner_type': 'FlexibleRunner', 'strategy.type': 'DDPStrategy'},
        {'data_preprocessor.mean': 3, 'model.data_preprocessor.mean': 3},
        {'model.test_cfg.crop_size': (8, 8), 'model.test_cfg.box': None},
        {'default_hooks.checkpoint.save_last': False},
        {'model.neck._delete_': True, 'model.neck.type': 'FPN'},
        {'val_dataloader.num_workers': 0},
    ],
    ids=lambda options: [*options][-1],
)
def test_a_key_that_a_runner_reads_is_set(config, options):
    key, value = [*options.items()][-1]
    found = load_config(config, options, 'test')
    for name in key.split('.'):
        found = found[name]
    assert found == value


def test_a_test_is_not_pointed_at_the_validation_data(config):
    options = {'val_dataloader.dataset.suffix': '.jpg'}
    load_config(config, options, 'train')
    with pytest.raises(ValueError, match='Set test_dataloader.dataset.suffix'):
        load_config(config, options, 'test')
    load_config(config, options | {'test_dataloader.dataset.x': 1}, 'test')


@pytest.mark.parametrize(
    'read', [str, Config.fromfile], ids=['file', 'object']
)
def test_overridden_imports_are_imported(config, read):
    options = {'custom_imports.imports': ['no_such_plugin']}
    with pytest.raises(ValueError, match="'no_such_plugin'.*PYTHONPATH"):
        load_config(read(config), options)
