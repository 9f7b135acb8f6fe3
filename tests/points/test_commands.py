"""The commands, on a user's folder of clouds."""

import json
import shutil

import mmengine
import numpy as np
import pytest
import torch
from clouds import DATA, cloud, write_xyz
from helpers import TOOLS, cli, logged, run, weights, write_config
from PIL import Image

from mmdicattn import PCT
from mmdicattn.inspection.cloud_picture import CloudRenderer
from mmdicattn.inspection.measures import _offset_attention_maps
from mmdicattn.peers import OffsetAttention
from mmdicattn.workflows.benchmark import measure

MAE = """
model = dict(
    backbone=dict(
        embed_dims=24, num_layers=2, num_centres=8, num_neighbours=8
    ),
    {}
)
param_scheduler = []
"""


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize('attn', ['dicattn', 'oa'])
def test_pct_learns_and_predict_names_the_classes(attn, shapes, tmp_path):
    scores = logged(f'work_dirs/{attn}')[-1]
    assert scores['accuracy/top1'] == scores['mean/recall'] == 100
    model = f'{attn}.py', f'{attn}.pth'
    cli('predict', *model, 'shapes/test', '--out-dir', tmp_path)
    rows = read(tmp_path / 'predictions.json')
    assert len(rows) == 9
    assert all(row['cloud'].startswith(row['class']) for row in rows)


def test_two_processes_train_and_score_as_one(shapes, tmp_path):
    cli('test', 'dicattn.py', 'dicattn.pth', '--out', tmp_path / 'one.pkl')
    run(
        *(TOOLS / 'dist_test.sh', 'dicattn.py', 'dicattn.pth', 2),
        *('--out', tmp_path / 'two.pkl'),
    )
    one, two = (
        torch.stack([x['pred_score'] for x in mmengine.load(tmp_path / name)])
        for name in ('one.pkl', 'two.pkl')
    )
    torch.testing.assert_close(one, two)
    run(TOOLS / 'dist_train.sh', 'dicattn.py', 2, '--work-dir', tmp_path)
    losses = [row['loss'] for row in logged(tmp_path) if 'loss' in row]
    assert len(losses) == 24 and losses[-1] < 0.8 * losses[0]


def test_pretraining_learns_and_starts_the_classifier(shapes, tmp_path):
    data = DATA.replace(' = val_dataloader = test_dataloader', '')
    text = data + MAE.format('') + 'train_cfg = dict(max_epochs=10)'
    base = 'points/pointmae-pretrain_dicattn_modelnet40.py'
    cli('train', write_config(tmp_path / 'pre.py', base, text))
    losses = [row['loss'] for row in logged('work_dirs/pre')]
    assert losses[-1] < 0.3 * losses[0]

    text = DATA + MAE.format('head=dict(in_channels=48, num_classes=3)')
    base = 'points/pointmae_dicattn_modelnet40.py'
    start = 'work_dirs/pre/epoch_10.pth'
    cli(
        *('train', write_config(tmp_path / 'tune.py', base, text)),
        *('--cfg-options', f'load_from={start}', 'train_cfg.max_epochs=1'),
        'optim_wrapper.optimizer.lr=0',
    )
    before, after = weights(start), weights('work_dirs/tune/epoch_1.pth')
    new = {key for key in after.keys() - before if 'backbone' in key}
    assert new == {'backbone.cls_token', 'backbone.cls_position'}
    for key in after.keys() & before:
        is_statistic = 'running' in key or 'tracked' in key
        assert is_statistic or after[key].equal(before[key]), key


@pytest.mark.parametrize(
    'option, message',
    [
        ('model.head.num_classes=40', 'Set model.head.num_classes=3'),
        ('train_dataloader.batch_size=32', 'training samples do not fill'),
    ],
)
def test_a_config_that_does_not_match_the_folder_stops_at_once(
    option, message, shapes, tmp_path
):
    with pytest.raises(SystemExit, match=message):
        cli('train', 'oa.py', '--work-dir', tmp_path, '--cfg-options', option)


def test_predict_rotates_a_cloud_upright(shapes, tmp_path, capsys):
    rng = np.random.default_rng(1)
    write_xyz(path := tmp_path / 'a.xyz', 900 * cloud('beam', rng, 5000) + 3e4)
    for flags, name in ([], 'beam'), (['--turn', 'z-to-y'], 'rod'):
        cli('predict', 'dicattn.py', 'dicattn.pth', path, *flags)
        assert f'a.xyz\t{name}\t' in capsys.readouterr().out


@pytest.mark.parametrize('command', ['predict', 'inspect'])
def test_a_bad_cloud_is_named_after_the_rest(command, shapes, tmp_path):
    shutil.copytree('shapes/test/rod', source := tmp_path / 'in')
    (source / '0 bad.xyz').write_text('1 2 3')
    model, out = ('dicattn.py', 'dicattn.pth'), tmp_path / 'out'
    with pytest.raises(SystemExit, match='0 bad.xyz .* has 1 finite points'):
        cli(command, *model, source, '--out-dir', out)
    if command == 'predict':
        assert len(read(out / 'predictions.json')) == 3
    else:
        assert (out / 'cloud3_blocks.png').exists()


def test_inspect_draws_atoms_beside_offset_attention(shapes, tmp_path):
    cli(
        *('inspect', 'dicattn.py', 'dicattn.pth', 'shapes/test'),
        *('--baseline', 'oa.py', 'oa.pth', '--out-dir', tmp_path),
    )
    page = (tmp_path / 'index.html').read_text()
    assert 'Baseline: layers.1, offset attention' in page
    assert page.count('<figcaption>atom ') == 4 * 2 * 6
    blocks = read(tmp_path / 'figures.json')
    assert [len(block['atoms']) for block in blocks] == [16, 16]
    assert all(0 < block['output_size'] < 100 for block in blocks)
    assert np.array(Image.open(tmp_path / 'atoms_layers.0.png')).std() > 20


@pytest.mark.parametrize('up', ['y', 'z'])
def test_a_map_is_bright_where_its_token_lies(up):
    points = np.zeros((200, 3))
    points[:, 'xyz'.index(up)] = np.linspace(-1, 1, 200)
    portrait = CloudRenderer(points, np.arange(200) // 100, up)
    picture, scale = portrait.heat(64, np.array([1.0, 3.0]))
    red = np.array(picture)[:, 32, 0]
    assert red[8:24].min() > 180 and red[40:56].max() < 20
    assert scale.startswith('1.00 to 2.9')


def test_the_map_of_offset_attention_is_its_jacobian():
    layer, x = OffsetAttention(8).double(), torch.randn(1, 300, 8).double()
    values = torch.zeros_like(x, requires_grad=True)
    layer.value.forward = lambda _: values
    queries = torch.rand(1, 300, 8).double()
    (expected,) = torch.autograd.grad(layer(x), values, queries)
    torch.testing.assert_close(
        _offset_attention_maps(layer, x, queries), expected
    )


def test_the_inspect_hook_leaves_the_training_alone(shapes, tmp_path):
    text = """
_base_ = [{!r}]
custom_hooks = [dict(type='mmdicattn.InspectHook', interval=30, up='z')]
"""
    (path := tmp_path / 'x.py').write_text(text.format(f'{shapes}/dicattn.py'))
    cli('train', path, '--work-dir', tmp_path)
    assert len([*tmp_path.rglob('inspect_cloud1_blocks_*.png')]) == 3
    torch.testing.assert_close(
        weights(tmp_path / 'epoch_12.pth'),
        weights('dicattn.pth'),
        rtol=0,
        atol=0,
    )


def test_the_benchmark_times_grouping_apart(
    shapes, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(measure, '_SAMPLE_SECONDS', 0)
    monkeypatch.setattr(PCT, 'shapes_seen', set(), raising=False)
    group = PCT._group

    def spy(self, points):
        self.shapes_seen.add(points.shape[1])
        return group(self, points)

    monkeypatch.setattr(PCT, '_group', spy)
    flags = '--work-dir', tmp_path, '--repeats', 1, '--points', 40
    cli('benchmark', 'dicattn.py', *flags)
    records = read(*tmp_path.glob('*/benchmark.json'))['records']
    rows = ['config', 'sa', 'offset', 'grouping']
    assert [record['name'] for record in records] == rows * 4
    assert {record['status'] for record in records} == {'ok'}
    assert PCT.shapes_seen == {40, 64}  # The second is of the real data.
    assert capsys.readouterr().out.count('% of training.') == 2


@pytest.mark.parametrize(
    'args, message',
    [
        (['export', 'oa.pth'], 'ONNX is for .* but this model is for point'),
        (['attack', 'oa.pth'], 'attack is for .* model is for point'),
        (
            ['test', 'oa.pth', '--show-dir', 'x'],
            'Drawing is for .* model is for point',
        ),
        (['predict', 'oa.pth', 'work_dirs/oa/none'], 'There is no cloud'),
        (['predict', 'dicattn.pth', 'shapes'], 'does not fit the config'),
        (['benchmark', '--size', 64], 'Clouds take --points'),
    ],
)
def test_what_clouds_cannot_do_is_refused(args, message, shapes):
    with pytest.raises(SystemExit, match=message):
        cli(args[0], 'oa.py', *args[1:])


def test_slim_weights_keep_the_classes(shapes, tmp_path, capsys):
    cli('export', 'oa.py', 'oa.pth', '--out', slim := tmp_path / 'slim.pth')
    cli('predict', 'oa.py', slim, 'shapes/test/rod/1.off')
    assert '1.off\trod\t' in capsys.readouterr().out
