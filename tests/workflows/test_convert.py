import hashlib
import random
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CLASSIFIER,
    SEGMENTER,
    TOOLS,
    cli,
    logged,
    run,
    weights,
    write_config,
)
from mmengine import DATASETS, MODELS, Config, init_default_scope
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from PIL import Image
from sources import (
    MEAN,
    classifier,
    save_dinov2,
    save_openmmlab,
    save_timm,
    segmenter,
)

import mmdicattn
from mmdicattn import DicAttn
from mmdicattn.workflows.convert.crops import draw_crops

pytestmark = pytest.mark.filterwarnings(
    'ignore:The fit has only', "ignore:The config's learning rate"
)

IMAGES = 'data/ade/ADEChallengeData2016/images/training'
QUICK = dict(config='seg.py', steps=3, crops=16)
SHORT = ['--cfg-options', 'train_cfg.max_iters=4']


@pytest.fixture(scope='module')
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp('dinov2')
    return folder, save_dinov2(folder)


@pytest.fixture
def source(reference, project):
    return reference[0]


@pytest.fixture
def convert(source, tmp_path):
    def call(name=source, images=IMAGES, out='out', **options):
        options = {**QUICK, 'out_dir': tmp_path / out, **options}
        return mmdicattn.convert(name, images, **options)

    return call


def initialised_model(config):
    """The model as the Runner has it before the first step."""
    cfg = Config.fromfile(config)
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model)
    model.init_weights()
    return model.eval()


def error_table(config):
    rows = (config.parent / 'report.txt').read_text().split('so far\n')[1]
    return [
        (mixer, float(alone[:-1]), float(so_far[:-1]))
        for _, mixer, alone, so_far in map(str.split, rows.splitlines())
    ]


def matching_errors(config):
    report = (config.parent / 'report.txt').read_text()
    return map(float, re.search(r'from (\S+)% to (\S+)%', report).groups())


@torch.no_grad()
def feature_error(config, reference):
    """Compare with transformers' features, on images not used in the fit."""
    model = initialised_model(config)
    files = sorted(Path(IMAGES).with_name('validation').iterdir())
    images = [np.array(Image.open(file))[:32, :32, ::-1] for file in files]
    batch = [torch.tensor(x.copy()).permute(2, 0, 1) for x in images]
    inputs = model.data_preprocessor(dict(inputs=batch))['inputs']
    ours = model.backbone(inputs)[0].flatten(2).mT
    theirs = reference[1](inputs).last_hidden_state[:, 1:]
    return ((ours - theirs).square().mean() / theirs.var((0, 1)).mean()).item()


def file_hashes(folder):
    files = sorted(path for path in folder.rglob('*') if path.is_file())
    return [(f.name, hashlib.sha256(f.read_bytes()).digest()) for f in files]


def test_keeping_every_block_gives_the_source(convert, reference):
    config = convert(images=None, keep='all')
    assert feature_error(config, reference) < 1e-10
    cfg = Config.fromfile(config)
    assert cfg.model.data_preprocessor.mean == [255 * x for x in MEAN]
    assert 'distill' not in cfg.default_hooks
    assert not (config.parent / 'teacher.pth').exists()


def test_the_fit_carries_over_to_new_images(convert, reference):
    start = convert(out='start', steps=0, crops=96)
    fitted = convert(steps=60, crops=96)
    unfitted = convert(out='plain', images=None, keep='all')
    cfg = Config.fromfile(unfitted)
    cfg.model.backbone.layer_args = dict(coder='ridge')
    cfg.dump(unfitted)
    errors = [feature_error(x, reference) for x in (fitted, start, unfitted)]
    assert errors[0] < errors[1] < errors[2] / 3
    assert error_table(fitted)[-1][2] < error_table(start)[-1][2]


@pytest.mark.parametrize('keep', [[0], [0, -1]], ids=str)
def test_matching_brings_the_final_features_closer(convert, reference, keep):
    options = dict(keep=keep, crops=96, steps=30)
    plain = convert(out='plain', **options)
    matched = convert(match_steps=150, **options)
    assert feature_error(matched, reference) < feature_error(plain, reference)
    before, after = matching_errors(matched)
    assert after < before
    leading = [
        initialised_model(config).backbone.vit.blocks[0].state_dict()
        for config in (plain, matched)
    ]
    torch.testing.assert_close(*leading, rtol=0, atol=0)


def test_a_source_without_a_final_norm_can_be_matched(convert, tmp_path):
    save_openmmlab(tmp_path / 'vit.pth', segmenter(final_norm=False))
    config = convert(tmp_path / 'vit.pth', crops=96, match_steps=150)
    before, after = matching_errors(config)
    assert after < before


@pytest.mark.parametrize(
    'layer_args',
    [
        dict(coder='ridge', local=True),
        dict(coder='ridge'),
        dict(num_atoms=6),
        dict(num_atoms=40, local=True, steps=8),
    ],
    ids=str,
)
def test_any_layer_can_be_fitted(convert, reference, layer_args):
    config = convert(layer_args=layer_args, crops=64)
    layer = initialised_model(config).backbone.vit.blocks[2].attn.dic_attn
    assert layer.num_atoms == layer_args.get('num_atoms', 16)
    assert layer.coder == layer_args.get('coder', 'elastic_net')
    assert feature_error(config, reference) < 0.5


def test_kept_blocks_stay_and_leading_ones_are_untouched(convert, reference):
    config = convert(keep=[0, -1])
    blocks = initialised_model(config).backbone.vit.blocks
    kinds = [type(getattr(x.attn, 'dic_attn', None)) for x in blocks]
    assert [kind is DicAttn for kind in kinds] == [False, True, False]
    first = reference[1].encoder.layer[0]
    assert torch.equal(blocks[0].mlp.fc2.weight, first.mlp.fc2.weight)
    assert [row[2] == 0 for row in error_table(config)] == [True, False, False]


def test_keep_worst_keeps_the_block_with_the_largest_error(convert, tmp_path):
    model = save_dinov2(tmp_path / 'scaled')
    with torch.no_grad():
        for index in (0, 2):
            model.encoder.layer[index].layer_scale1.lambda1.mul_(0.01)
    model.save_pretrained(tmp_path / 'scaled')
    rows = error_table(convert(tmp_path / 'scaled', keep_worst=1))
    assert [row[0] for row in rows] == [
        'Dic-Attn',
        'self-attention',
        'Dic-Attn',
    ]
    assert rows[1][1] > 10 * max(rows[0][1], rows[2][1])


def test_it_is_seeded_and_leaves_the_source_and_rngs_alone(convert, source):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist()

    before = file_hashes(source), states(), torch.get_rng_state().tolist()
    first = convert()
    assert before == (
        file_hashes(source),
        states(),
        torch.get_rng_state().tolist(),
    )
    torch.manual_seed(1)
    np.random.seed(1)
    second = convert(out='again')
    saved = [weights(x.parent / 'weights.pth') for x in (first, second)]
    torch.testing.assert_close(*saved, rtol=0, atol=0)


def test_from_the_source_to_an_exported_segmenter(source, tmp_path, capsys):
    out = tmp_path / """it's "my" föl der"""
    flags = ['--images', IMAGES, '--config', 'seg.py', '--out-dir', out]
    cli('convert', source, *flags, '--keep', '1,', '--steps', 2, '--crops', 8)
    printed = capsys.readouterr().out
    assert 'Left out: embeddings.mask_token' in printed
    assert 'the attention of blocks 0, 2' in printed
    assert 'new-config --from' in printed

    calm = 'optim_wrapper.optimizer.lr=1e-4', 'model.backbone.drop_path_rate=0'
    cli('train', out / 'config.py', *SHORT, *calm)
    # Unrelated features would give about 4.
    assert all(
        0 < row['loss_distill'] < 0.4 for row in logged(out / 'train')[:4]
    )
    checkpoint = out / 'train' / 'iter_4.pth'
    own = initialised_model(out / 'config.py').state_dict()
    assert weights(checkpoint).keys() == own.keys()

    for name in ('teacher.pth', 'weights.pth'):
        (out / name).unlink()
    cli('test', out / 'config.py', checkpoint)
    cli('export', out / 'config.py', checkpoint, '--out', out / 'slim.pth')
    assert weights(out / 'slim.pth').keys() == own.keys()
    image = min(Path(IMAGES).iterdir())
    for command in 'predict', 'inspect':
        cli(command, checkpoint, image, '--out-dir', out / command)
        assert any((out / command).rglob('*.png'))


def test_two_processes_distil_and_resume(convert):
    config = convert(keep=[1])
    options = ['model.backbone.with_cp=True']
    run(
        TOOLS / 'dist_train.sh',
        config,
        2,
        *SHORT,
        *options,
        PYTHON=sys.executable,
    )
    longer = ['--cfg-options', 'train_cfg.max_iters=6']
    cli('train', config, '--resume', *longer)
    rows = [x for x in logged(config.parent / 'train') if 'loss_distill' in x]
    assert [row['step'] for row in rows] == [5, 6]


def test_a_segmenter_trained_here_keeps_its_head(convert, tmp_path):
    own = write_config(tmp_path / 'sa.py', 'segmenter_sa_ade20k.py', SEGMENTER)
    cli('train', own, '--work-dir', tmp_path / 'sa', *SHORT)
    checkpoint = tmp_path / 'sa' / 'iter_4.pth'
    config = convert(checkpoint, config=own)
    state = initialised_model(config).state_dict()
    heads = {k: v for k, v in weights(checkpoint).items() if 'head.' in k}
    assert heads and all(torch.equal(state[k], v) for k, v in heads.items())
    layer = initialised_model(config).backbone.vit.blocks[0].attn.dic_attn
    assert layer.coder == 'ridge' and layer.local_conv is not None

    cfg = Config.fromfile(own)
    cfg.model.decode_head.num_classes = 5
    report = convert(checkpoint, config=cfg, out='other').parent / 'report.txt'
    assert 'Left out: decode_head.' in report.read_text()
    assert cfg.model.backbone.attn_cfg.type == 'mmdicattn.SelfAttention'


def test_a_stock_classifier_becomes_one_that_pools(convert, tmp_path):
    stock = classifier()
    stock['model']['head']['type'] = 'VisionTransformerClsHead'
    save_openmmlab(tmp_path / 'vit.pth', stock)
    path = write_config(
        tmp_path / 'c.py', 'vit_dicattn_cifar10.py', CLASSIFIER
    )
    cfg = Config.fromfile(path)
    cfg.model = stock['model']
    cfg.model.head.num_classes = 10
    config = convert(tmp_path / 'vit.pth', config=cfg)
    cli('train', config, '--cfg-options', 'train_cfg.max_epochs=1')
    assert 'head.fc.weight' in weights(config.parent / 'train/epoch_1.pth')


def test_the_shipped_recipe_adapts_to_a_source(convert, tmp_path):
    save_timm(tmp_path / 'timm', embed_dim=24, patch_size=32, img_size=64)
    recipe = 'segmenter-converted_dicattn_camvid'
    model = initialised_model(convert(tmp_path / 'timm', config=recipe))
    assert model.backbone.vit.patch_embed.grid_size == (7, 7)
    assert model(torch.zeros(1, 3, 224, 224)).shape == (1, 11, 7, 7)


def test_a_crop_need_be_no_multiple_of_the_patch_size(convert):
    cfg = Config.fromfile('seg.py')
    cfg.model.data_preprocessor.size = (37, 34)
    backbone = initialised_model(convert(config=cfg)).backbone
    assert backbone.vit.patch_embed.grid_size == (5, 4)
    assert backbone(torch.zeros(1, 3, 37, 34))[0].shape[2:] == (5, 4)


def test_the_configs_training_options_stay(convert):
    cfg = Config.fromfile('seg.py')
    cfg.model.backbone.update(
        frozen_stages=1, with_cp=True, drop_path_rate=0.2
    )
    # What it wrote serves as the config of another conversion.
    first = convert(config=cfg, out='first', layer_args=dict(num_atoms=6))
    vit = initialised_model(convert(config=first)).backbone.train().vit
    trained = [k for k, v in vit.named_parameters() if v.requires_grad]
    assert {x[:8] for x in trained} == {
        *['blocks.1', 'blocks.2', 'norm.wei', 'norm.bia']
    }
    assert [block.training for block in vit.blocks] == [False, True, True]
    assert vit.grad_checkpointing
    assert vit.blocks[2].drop_path1.drop_prob == pytest.approx(0.2)
    assert vit.blocks[2].attn.dic_attn.num_atoms == 6


def test_a_gated_mlp_and_a_norm_before_the_blocks_are_fitted(
    convert, tmp_path
):
    save_timm(
        tmp_path / 'a', 'vit_giant_patch14_dinov2', pre_norm=True, mlp_ratio=4
    )
    errors = [
        error_table(convert(tmp_path / 'a', out=f'{n}', steps=n, crops=96))
        for n in (0, 40)
    ]
    assert errors[1][-1][2] < errors[0][-1][2] < 50


def test_unreadable_images_are_named_and_skipped(convert, tmp_path):
    folder = shutil.copytree(IMAGES, tmp_path / 'images')
    (folder / 'cut.JPG').write_bytes(b'\xff\xd8')
    Image.effect_noise((5, 9), 50).save(folder / 'grey.png')
    with pytest.warns(UserWarning, match=r'not readable images: \S+cut.JPG$'):
        assert convert(images=folder).is_file()


@pytest.mark.parametrize(
    ('flags', 'message'),
    [
        ('', 'needs --images'),
        ('--images nowhere', 'no image or folder nowhere'),
        ('--images {tmp}/empty', 'holds no image'),
        ('--images {tmp}/broken', r'not readable images: \S+a.png'),
        ('--images {images} --keep 3', 'blocks from 0 to 2'),
        ('--images {images} --keep 0 --keep-worst 2', 'leave a block'),
        ('--images {images} --steps -1', 'from 0 up'),
        ('--images {images} --match-steps -1', 'match_steps must'),
        ('--images {images} --layer-args coder=lasso', 'coder must be'),
        ('--images {images} --layer-args atoms=3', 'Unknown option'),
        ('--keep all --out-dir {tmp}/broken', 'would be replaced'),
        ('--keep all --out-dir {tmp}/broken/a.png/x', 'a.png is a file'),
        (
            '--keep all --cfg-options model.decode_head.in_index=3',
            'cannot read',
        ),
        (
            '--keep all --cfg-options default_scope=mmpose',
            'must be a segmenter',
        ),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(
    source, tmp_path, flags, message
):
    (tmp_path / 'empty').mkdir()
    (tmp_path / 'broken').mkdir()
    for name in ('a.png', 'weights.pth'):
        (tmp_path / 'broken' / name).write_text('mine')
    before = sorted(tmp_path.rglob('*')), file_hashes(tmp_path)
    flags = flags.format(tmp=tmp_path, images=IMAGES).split()
    out = ['--out-dir', tmp_path / 'out']
    with pytest.raises(SystemExit, match=message):
        cli('convert', source, '--config', 'seg.py', *out, *flags)
    assert (sorted(tmp_path.rglob('*')), file_hashes(tmp_path)) == before


def test_an_interrupted_conversion_leaves_no_file(
    convert, tmp_path, monkeypatch
):
    def interrupt(*args):
        raise KeyboardInterrupt

    # By then the teacher has been saved.
    monkeypatch.setattr(
        'mmdicattn.workflows.convert.outputs.summary', interrupt
    )
    with pytest.raises(KeyboardInterrupt):
        convert()
    assert not any(tmp_path.iterdir())


def test_the_later_of_two_conversions_overwrites_nothing(
    convert, tmp_path, monkeypatch
):
    def finish_first(cfg):
        (tmp_path / 'out').mkdir()
        (tmp_path / 'out/weights.pth').write_text('first')

    monkeypatch.setattr(
        'mmdicattn.workflows.convert.recipe.check_learning_rate', finish_first
    )
    with pytest.raises(ValueError, match='Something else has written'):
        convert()
    assert (tmp_path / 'out/weights.pth').read_text() == 'first'
    assert len([*tmp_path.glob('out/[!.]*')]) == 1 + 4


def test_dropout_harms_the_result_no_more_than_the_source(convert):
    cfg = Config.fromfile('seg.py')
    cfg.model.backbone.update(drop_rate=0.1, out_indices=[0, 1])
    images, noise = torch.randn(16, 3, 32, 32), []
    for out, keep in ('source', 'all'), ('converted', []):
        backbone = initialised_model(
            convert(config=cfg, out=out, keep=keep)
        ).backbone
        clean, dropped = backbone(images)[0], backbone.train()(images)[0]
        noise.append((dropped - clean).norm() / clean.norm())
    assert noise[1] < 1.5 * noise[0]


@pytest.mark.parametrize('config', ['seg.py', 'cls.py'])
def test_red_reaches_the_model_as_red(convert, config, tmp_path, monkeypatch):
    seen = []

    def spy(paths, cfg, *args):
        seen.append(draw_crops(paths, cfg, *args))
        return seen[0]

    monkeypatch.setattr('mmdicattn.workflows.convert.draw_crops', spy)
    Image.new('RGB', (32, 32), (250, 0, 0)).save(tmp_path / 'red.png')
    written = convert(images=tmp_path / 'red.png', config=config)
    assert seen[0].fit.mean((0, 2, 3)).argmax() == 0
    assert (
        'Errors are on the same images'
        in (written.parent / 'report.txt').read_text()
    )

    cfg, model = Config.fromfile(written), initialised_model(written)
    dataset = DATASETS.build(cfg.test_dataloader.dataset)
    sample = dataset[0]
    inputs = model.data_preprocessor(pseudo_collate([sample]))['inputs'][0]
    truth = sample['data_samples']
    if config == 'cls.py':
        is_red = torch.full(inputs.shape[1:], truth.gt_label.item() == 0)
    else:
        is_red = truth.gt_sem_seg.data[0] == 0
    assert inputs[:, is_red].mean(1).argmax() == 0


def test_a_classifier_is_fitted_at_the_size_of_its_crops(convert):
    cfg = Config.fromfile('cls.py')
    cfg.model.backbone = dict(type='ResNet', depth=18, out_indices=(3,))
    cfg.train_dataloader.dataset.pipeline.insert(
        0, dict(type='RandomResizedCrop', scale=24)
    )
    cfg.optim_wrapper.update(
        constructor='LearningRateDecayOptimWrapperConstructor',
        paramwise_cfg=dict(layer_decay_rate=0.5),
    )
    written = convert(config=cfg)
    model = initialised_model(written)
    assert model.backbone.vit.patch_embed.grid_size == (3, 3)
    wrapper = build_optim_wrapper(
        model, Config.fromfile(written).optim_wrapper
    )
    rates = {
        weight: group['lr'] / 2e-2
        for group in wrapper.optimizer.param_groups
        for weight in group['params']
    }
    vit = model.backbone.vit
    layer = vit.blocks[1].attn.dic_attn
    by_depth = vit.pos_embed, layer.transform, vit.norm.weight
    assert [rates[weight] for weight in by_depth] == [1 / 16, 1 / 4, 1]


def test_label_masks_are_not_fitted_on(convert, tmp_path):
    folder = shutil.copytree(IMAGES, tmp_path / 'images')
    Image.new('L', (32, 32), 3).save(folder / 'mask.png')
    with pytest.warns(UserWarning, match=r'label masks: \S+mask.png$'):
        report = convert(images=folder).parent / 'report.txt'
    assert 'Fitted on 16 crops of 7 images' in report.read_text()


def test_a_from_scratch_learning_rate_warns(convert):
    with pytest.warns(UserWarning, match='learning rate of 0.01 is likely'):
        convert(keep='all')


def test_weights_without_class_names_take_the_datasets(project, tmp_path):
    torch.save(weights('seg.pth'), tmp_path / 'bare.pth')
    slim = mmdicattn.export(
        'seg.py', tmp_path / 'bare.pth', tmp_path / 's.pth'
    )
    assert torch.load(slim)['meta']['dataset_meta']['classes'][0] == 'wall'
