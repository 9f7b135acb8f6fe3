"""The Dubai set, and a pyramid's way through the commands on it."""

import json
from pathlib import Path

import mmengine
import numpy as np
import pytest
from helpers import cli, logged, write_config
from own import photo, save, stripes, with_palette
from PIL import Image

from mmdicattn import load
from mmdicattn.checkpoint.reading import load_safely
from mmdicattn.seg import DubaiDataset

# Building, land and road, and the two colours of unlabelled pixels.
HEX = '3C1098', '8429F6', '6EC1E4', '9B9B9B', '000000'
PUBLISHED = np.uint8([list(bytes.fromhex(colour)) for colour in HEX])
SMALL = """
arch = dict(embed_dims=(8, 8, 8, 8), depths=(1, 1, 1, 1), mlp_ratio=1)
model = dict(
    data_preprocessor=dict(size=(64, 64)),
    backbone=dict(arch=dict(arch, _delete_=True)),
    decode_head=dict(in_channels=[8] * 4, channels=8),
    test_cfg=dict(crop_size=(64, 64), stride=(48, 48)),
)
steps = _base_.train_pipeline
steps[3].crop_size = (64, 64)
train_dataloader = dict(dataset=dict(pipeline=steps))
optim_wrapper = dict(optimizer=dict(lr=3e-2))
param_scheduler = [dict(type='PolyLR', by_epoch=False)]
train_cfg = dict(max_iters=50)
"""


def scene(part):
    labels = stripes(part).repeat(5, 0).repeat(5, 1)
    labels[0], labels[1] = 3, 4
    return labels


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp('dubai')
    seeds = iter(range(18))
    for tile, as_mask in [
        ('Tile 1', lambda x: PUBLISHED[x]),
        ('Tile 2', lambda x: with_palette(x, PUBLISHED)),
    ]:
        for part in range(1, 10):
            base, name = root / 'data/dubai' / tile, f'image_part_00{part}'
            save(base / f'images/{name}.jpg', photo(scene(part), next(seeds)))
            save(base / f'masks/{name}.png', as_mask(scene(part)))
    write_config(root / 'my.py', 'pyramid_dicattn_dubai.py', SMALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        cli('train', 'my.py')
    (root / 'my.pth').symlink_to('work_dirs/my/iter_50.pth')
    return root


@pytest.fixture
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_cached_labels_of_the_chosen_parts_survive_being_overwritten(folder):
    mmengine.init_default_scope('mmseg')
    steps = [
        dict(type=f'mmdicattn.Load{x}', cache=True) for x in ('Image', 'Mask')
    ]
    root = str(folder / 'data/dubai')
    dataset = DubaiDataset(data_root=root, parts=[2, 7], pipeline=steps)
    assert len(dataset) == 4
    for index, part in 2 * list(enumerate([2, 7, 2, 7])):
        sample, truth = dataset[index], scene(part)
        assert (sample['gt_seg_map'] == np.where(truth < 3, truth, 255)).all()
        image = np.array(Image.open(sample['img_path']))
        assert (sample['img'][..., ::-1] == image).all()
        sample['img'][:], sample['gt_seg_map'][:] = 0, 0


def test_missing_scenes_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match='no folder "Tile 1"'):
        DubaiDataset(data_root=str(tmp_path), parts=[1])


@pytest.mark.parametrize('flags', [[], ['--tta']], ids=['plain', 'tta'])
def test_it_learns_and_reports_its_times(in_folder, flags):
    assert logged('work_dirs/my')[-1]['mIoU'] > 70
    out = '--out=scores.json', '--out-item=metrics', '--work-dir=tested'
    cli('test', 'my.py', 'my.pth', *out, *flags, '--overwrite')
    scores = json.loads(Path('scores.json').read_text())
    assert scores['mIoU'] > 70 and scores['inference_ms'] > 0
    meta = load_safely('my.pth')['meta']
    assert scores['train_seconds'] == meta['train_seconds'] > 0


def test_predict_inspect_and_export(in_folder):
    image = 'data/dubai/Tile 1/images/image_part_008.jpg'
    cli('predict', 'my.pth', image)
    mask = np.array(Image.open('predictions/masks/image_part_008.png'))
    assert (mask == PUBLISHED[scene(8)]).all(2).mean() > 0.8
    cli('inspect', 'my.pth', image, '--out-dir', 'inspected')
    assert 'stages.3.1' in next(Path('inspected').glob('*.html')).read_text()
    pytest.importorskip('torch', minversion='2.7')
    cli('export', 'my.py', 'my.pth')  # It checks the graph against PyTorch.
    exported = load('model.onnx', scale=1)  # Its graph has no box.
    assert exported.spec.context.window and not exported.spec.context.box
