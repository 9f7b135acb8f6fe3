"""--resume knows its run, and "best" compares scores on one validation set."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, logged, weights
from PIL import Image

from mmdicattn.engine.run_identity import data_identity
from mmdicattn.workflows.test import test as score

ROOT = Path('data/ade/ADEChallengeData2016')
BEST = 'default_hooks.checkpoint.save_best=aAcc'


@pytest.fixture
def train(trained, tmp_path, monkeypatch):
    """Train for so many steps in all, on a copy of the data."""
    shutil.copytree(trained / 'data', tmp_path / 'data')
    monkeypatch.chdir(tmp_path)

    def train(steps, *options, task='seg'):
        unit = 'iters' if task == 'seg' else 'epochs'
        length = f'train_cfg.max_{unit}={steps}'
        config = trained / f'{task}.py'
        cli('train', config, '--resume', '--cfg-options', length, *options)

    return train


def change(paths, function):
    for path in paths:
        Image.fromarray(function(np.array(Image.open(path)))).save(path)


def copy_pair(split, name, to_split, to_name, move=shutil.copy):
    for kind, suffix in ('images', 'jpg'), ('annotations', 'png'):
        source = ROOT / kind / split / f'{name}.{suffix}'
        move(source, ROOT / kind / to_split / f'{to_name}.{suffix}')


def forget_identity(path):
    """Make it a checkpoint as the earlier releases wrote them."""
    checkpoint = torch.load(path)
    del checkpoint['meta']['train_data']
    checkpoint['message_hub']['runtime_info'].pop('best_scored_on', None)
    checkpoint['message_hub']['resumed_keys'].pop('best_scored_on', None)
    torch.save(checkpoint, path)


@pytest.mark.parametrize('steps', [2, 4], ids=['finished', 'longer'])
@pytest.mark.parametrize('folder', ['images', 'annotations'])
def test_other_files_under_the_same_names_are_refused(train, folder, steps):
    train(2)
    before = Path('work_dirs/seg/iter_2.pth').read_bytes()
    change((ROOT / folder / 'training').iterdir(), np.fliplr)
    with pytest.raises(SystemExit, match='another run: .* other data .* drop'):
        train(steps)
    assert Path('work_dirs/seg/iter_2.pth').read_bytes() == before


def test_other_arrays_are_refused(train):
    train(1, task='cls')
    with pytest.raises(SystemExit, match='another run: .* other data'):
        train(2, 'train_dataloader.dataset.split=test', task='cls')


@pytest.mark.parametrize(
    'option, message',
    [
        ('model.data_preprocessor.bgr_to_rgb=False', 'True there, and False'),
        ('model.decode_head.align_corners=True', 'not set there, and True'),
        ('model.backbone.norm_cfg.eps=0.1', 'norm_cfg.eps is 1e-06 there'),
    ],
)
def test_another_model_with_the_same_shapes_is_refused(train, option, message):
    train(2)
    with pytest.raises(SystemExit, match=f'another run: .*{message}'):
        train(4, option)


def test_other_classes_are_refused(train):
    train(2)
    checkpoint = torch.load(path := 'work_dirs/seg/iter_2.pth')
    meta = checkpoint['meta']['dataset_meta']
    meta['classes'] = 'hedge', *meta['classes'][1:]
    torch.save(checkpoint, path)
    with pytest.raises(SystemExit, match='have hedge, and those here wall'):
        train(4)


def test_a_run_may_change_how_it_trains_and_where_its_data_is(train):
    train(2)
    ROOT.rename('moved')
    train(
        4,
        *(f'{x}_dataloader.dataset.data_root=moved' for x in ('train', 'val')),
        'model.backbone.with_cp=True',
        'model.backbone.drop_path_rate=0.2',
        'model.decode_head.loss_decode.loss_weight=2',
        'model.type=EncoderDecoder',
    )
    assert logged('work_dirs/seg')[0]['step'] == 3


def test_data_may_grow_or_be_corrected_while_steps_are_left(train):
    train(2)
    for name in range(20):
        copy_pair('training', 0, 'training', f'new{name}')
    change([ROOT / 'annotations/training/1.png'], np.fliplr)
    with pytest.raises(SystemExit, match='has changed, and it has no steps'):
        train(2)
    train(4)
    assert logged('work_dirs/seg')[0]['step'] == 3


def test_a_training_image_does_not_move_to_validation(train):
    train(2)
    copy_pair('training', 7, 'validation', 7, shutil.move)
    with pytest.raises(SystemExit, match='now for validation'):
        train(4)


def test_an_earlier_releases_run_is_known_by_the_data_it_names(train):
    train(2)
    forget_identity('work_dirs/seg/iter_2.pth')
    shutil.copytree(ROOT, 'other')
    change(Path('other/images/training').iterdir(), np.fliplr)
    with pytest.raises(SystemExit, match='other data'):
        train(4, 'train_dataloader.dataset.data_root=other')
    train(4)


def test_other_starting_weights_are_another_run(train, trained):
    def start(name):
        prefix = 'model.init_cfg'
        return f'{prefix}.type=Pretrained', f'{prefix}.checkpoint={name}'

    for name in 'a.pth', 'copy.pth':
        shutil.copy(trained / 'seg.pth', name)
    train(2, *start('a.pth'))
    shutil.copy('work_dirs/seg/iter_2.pth', 'b.pth')
    with pytest.raises(SystemExit, match='from a.pth, and this from b.pth'):
        train(2, *start('b.pth'))
    train(4, *start('copy.pth'))


def test_weights_under_a_checkpoints_name_are_kept(train):
    train(2)
    path = Path('work_dirs/seg/iter_4.pth')
    cli('export', 'work_dirs/seg/iter_2.pth', '--out', path)
    before = path.read_bytes()
    with pytest.raises(SystemExit, match='iter_4.pth has a checkpoint.s name'):
        train(4)
    assert path.read_bytes() == before


def test_resuming_does_not_need_the_starting_weights(train, trained):
    shutil.copy(trained / 'seg.pth', 'start.pth')
    start = (
        'model.init_cfg.type=Pretrained',
        'model.init_cfg.checkpoint=start.pth',
    )
    train(2, *start)
    Path('start.pth').unlink()
    train(4, *start)
    assert logged('work_dirs/seg')[0]['step'] == 3


@pytest.mark.parametrize('is_old', [False, True], ids=['today', 'earlier'])
@pytest.mark.parametrize('how', ['added', 'corrected'])
def test_the_best_is_scored_again_on_a_new_validation_set(
    how, is_old, train, trained
):
    train(30, BEST)
    old_score = logged('work_dirs/seg')[-1]['aAcc']
    if is_old:
        forget_identity('work_dirs/seg/iter_30.pth')
    masks = [ROOT / 'annotations/validation/0.png']
    if how == 'added':
        copy_pair('validation', 0, 'validation', 'new')
        masks = [ROOT / 'annotations/validation/new.png']
    change(masks, lambda labels: labels % 3 + 1)
    best = shutil.copy('work_dirs/seg/best_aAcc_iter_30.pth', 'first.pth')
    expected = score(trained / 'seg.py', best, work_dir='scored')['aAcc']
    assert expected < old_score - 5

    train(31, BEST, 'optim_wrapper.optimizer.lr=0')
    info = torch.load('work_dirs/seg/iter_31.pth')['message_hub']
    assert info['runtime_info']['best_score'] == pytest.approx(expected)


def test_scoring_the_best_again_leaves_the_resumed_weights(train):
    train(2, BEST)
    train(6, BEST, '--no-validate')
    copy_pair('validation', 0, 'validation', 'new')
    train(7, BEST, 'optim_wrapper.optimizer.lr=0')
    before, after = (weights(f'work_dirs/seg/iter_{x}.pth') for x in (6, 7))
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_an_unchanged_validation_set_is_not_scored_again(train, capsys):
    train(2, BEST)
    cli('train', 'work_dirs/seg/seg.py', '--resume')
    assert 'another validation set' not in capsys.readouterr().out


class Arrays(list):
    def get_data_info(self, index):
        return dict(img=self[index], sample_idx=index)


@pytest.mark.parametrize('seed', range(5))
def test_an_identity_ignores_the_order_and_notices_any_change(seed):
    rng = np.random.default_rng(seed)
    samples = rng.integers(0, 256, (rng.integers(2, 300), 8))
    identity = data_identity(Arrays(samples))
    assert data_identity(Arrays(rng.permutation(samples))) == identity
    samples[rng.integers(len(samples)), rng.integers(8)] += 1
    assert data_identity(Arrays(samples))['digest'] != identity['digest']
