"""From folders to a trained model and its predictions."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch
from helpers import COLOURS, cli, logged, noisy, weights
from own import (
    MASK_COLOURS,
    QUICK,
    photo,
    save,
    stripes,
    tagged,
    with_palette,
    write_set,
)
from PIL import Image

from mmdicattn import load
from mmdicattn.runtime.config import load_config
from mmdicattn.workflows.new_config import new_config as write_new_config

ODD_NAMES = [
    'it\'s "x" \\',
    '{{ fileDirname }} {{_base_.model}}',
    "{{$NOTHING:\\'+open('ran','w').name+\\'}}",
]


def train(steps, *options):
    cli('train', 'my.py', *QUICK, f'train_cfg.max_iters={steps}', *options)
    return Path(f'work_dirs/my/iter_{steps}.pth')


def write_classes(root, names=('a', 'b', 'c'), count=2):
    rng = np.random.default_rng(0)
    for colour, name in zip(COLOURS, names, strict=True):
        for i in range(count):
            image = noisy(np.tile(colour, (20, 24, 1)), rng)
            save(Path(root, name, f'{i}.{"JPG" if i else "png"}'), image)


@pytest.mark.parametrize(
    'as_mask',
    [
        lambda x, i: MASK_COLOURS[x],
        lambda x, i: with_palette(x),
        lambda x, i: np.array([0, 256, 300], 'u2')[x],
    ],
    ids=['colour', 'palette', '16-bit'],
)
def test_it_learns_and_predicts_in_the_users_encoding(as_mask, new_config):
    write_set(Path(), as_mask)
    new_config()
    checkpoint = shutil.copy(train(40), 'alone.pth')
    assert logged('work_dirs/my')[-1]['mIoU'] > 70
    for path in 'masks', 'my.py':
        Path(path).rename(f'old-{path}')
    cli('predict', checkpoint, 'images')
    ours, theirs = (
        Image.open(f'{x}/0.png') for x in ('predictions/masks', 'old-masks')
    )
    assert ours.mode == theirs.mode
    assert (np.array(ours) == np.array(theirs)).mean() > 0.85
    assert (ours.getpalette() or [])[:9] == (theirs.getpalette() or [])[:9]


def test_a_pyramid_learns_and_lends_its_backbone_to_a_classifier(new_config):
    def train_pyramid(steps, *options):
        options = *QUICK[2:], f'train_cfg.max_iters={steps}', *options
        cli('train', 'my.py', '--cfg-options', *options)
        return shutil.move(f'work_dirs/my/iter_{steps}.pth', '.')

    def start_again(*flags, **folders):
        for path in Path().glob('my.*'):
            path.unlink()
        return new_config(*flags, **folders)

    write_set(Path())
    cfg = new_config('--backbone', 'pyramid')
    assert (cfg.crop, cfg.model.backbone.stem_stride) == (24, 1)
    segmenter = train_pyramid(20, 'param_scheduler.0.end=2')
    assert logged('work_dirs/my')[-1]['mIoU'] > 70

    write_classes('pets')
    start_again('--from', segmenter, folders=['pets'])
    classifier = train_pyramid(1, 'optim_wrapper.optimizer.lr=0')
    key = 'backbone.stages.3.1.attn.dictionary'
    assert weights(classifier)[key].equal(weights(segmenter)[key])
    again = start_again('--from', classifier)
    back = again.model
    assert again.crop == cfg.crop
    assert back.backbone.out_indices == (0, 1, 2, 3)
    assert back.decode_head == cfg.model.decode_head


@pytest.mark.parametrize('size', ['t', 's'])
def test_a_pyramid_gets_the_head_of_its_shipped_config(new_config, size):
    write_set(Path())
    ours = new_config('--backbone', 'pyramid', size=size).model.decode_head
    shipped = load_config(f'pyramid-{size}_dicattn_ade20k').model.decode_head
    for key in 'type', 'in_channels', 'channels':
        assert ours[key] == shipped[key]


@pytest.mark.parametrize(
    'flags, message',
    [
        (['--model', 'b'], "must be one of .*'s'.*got 'b'"),
        (['--from', 'any.pth'], '--from brings its own backbone'),
    ],
)
def test_flags_that_do_not_suit_the_pyramid(flags, message):
    with pytest.raises(SystemExit, match=message):
        cli(
            'new-config', 'images', '--out=my.py', '--backbone=pyramid', *flags
        )


def test_splits_by_other_names_are_no_classes(new_config):
    for split in 'training_set', 'test_set':
        write_classes(f'pets/{split}')
    with pytest.raises(SystemExit, match='look like splits.*--val'):
        new_config(folders=['pets'])


def test_predict_follows_the_sets_depth_and_orientation(new_config):
    for i in range(4):
        deep = (stripes(i, 2) * np.uint16(3000) + 500).T
        save(Path(f'images/{i}.png'), deep, **tagged(6))
        save(Path(f'masks/{i}.png'), 255 * stripes(i, 2).T)
    # Beside an 8-bit file, the others cannot keep their own values.
    plain = [
        save(Path(f'{x}/8.png'), 255 * stripes(0, 2))
        for x in ('images', 'masks')
    ]
    with pytest.raises(SystemExit, match='reaches only 3500.*--image-bits'):
        new_config('--exif', 'stored')
    for path in plain:
        path.unlink()
    new_config('--exif', 'stored', '--image-bits', 12)
    cli('export', 'my.py', train(40), '--out', 'slim.pth', *QUICK)
    Path('images/0 bad.png').write_text('a letter')
    with pytest.raises(SystemExit, match='0 bad.png cannot be read'):
        cli('predict', 'my.py', 'slim.pth', 'images', *QUICK)
    mask = np.array(Image.open('predictions/masks/3.png'))
    assert (mask == np.array(Image.open('masks/3.png'))).mean() > 0.85


def test_more_than_255_classes(new_config, read_back):
    labels = np.arange(302, dtype='u2').repeat(4).reshape(-1, 4).repeat(4, 1)
    for i in range(3):
        save(Path(f'images/{i}.png'), photo(labels, i))
        save(Path(f'masks/{i}.png'), labels)
    found = read_back(new_config('--ignore', 301, '--read', 'values'))['0']
    assert (found == np.where(labels == 301, 65535, labels)).all()
    checkpoint = train(3)
    assert 5 < logged('work_dirs/my')[0].get('loss', 6) < 7
    with pytest.raises(SystemExit, match='256 classes at most'):
        cli('test', 'my.py', checkpoint, '--out', 'maps')


def test_a_classifier_of_three_classes(new_config):
    write_classes('pets')
    Path('pets/.ipynb_checkpoints').mkdir()
    new_config(folders=['pets'])
    assert [x[0] for x in Path('my.val.txt').read_text().split()] == [
        'a',
        'b',
        'c',
    ]
    cli('predict', train(20), 'pets')
    assert logged('work_dirs/my')[-1]['accuracy/top1'] == 100
    rows = json.loads(Path('predictions/predictions.json').read_text())
    assert [row['class'] for row in rows] == [*'aabbcc']
    with pytest.raises(SystemExit, match='top-5 accuracy, and there are 3'):
        train(2, 'val_evaluator.topk=(1,5)')


@pytest.mark.parametrize('evidence', ['left or right', 'at an end'])
def test_a_classifier_sees_all_of_an_image_as_it_is(evidence, new_config):
    rng = np.random.default_rng(0)
    for label, i in np.ndindex(2, 10):
        image = rng.integers(100, 130, (24, 60, 3), dtype='u1')
        if evidence == 'left or right':
            image[:, 30 * label : 30 * label + 30] = 250
        elif label:
            image[:, 48 * (i % 2) :][:, :12] = 250, 0, 0
        save(Path(f'parts/{"ab"[label]}/{i}.png'), image)
    new_config(folders=['parts'])
    model = load(train(60, 'param_scheduler.0.end=5'))
    paths = sorted(Path('parts').glob('*/*'))
    assert [*map(model, paths)] == [0] * 10 + [1] * 10


def test_names_stay_text_in_every_config(new_config):
    write_classes(root := ODD_NAMES[1], ODD_NAMES)
    new_config(folders=[root])
    checkpoint = train(2)
    for path in 'my.py', 'work_dirs/my/my.py':
        dataset = mmengine.Config.fromfile(path).train_dataloader.dataset
        assert dataset.classes == sorted(ODD_NAMES)
        assert dataset.data_root == os.path.abspath(root)
    cli('predict', checkpoint, root)
    assert not Path('ran').exists()


@pytest.mark.parametrize(
    'code', ["open('ran', 'w')", "dict(type='os.mkdir', path='ran')"]
)
def test_a_checkpoints_config_is_never_run(code, trained):
    checkpoint = torch.load(trained / 'seg.pth')
    checkpoint['meta']['cfg'] += f'\nmodel = {code}'
    torch.save(checkpoint, 'a.pth')
    with pytest.raises(SystemExit, match='holds code, or names a class'):
        cli('predict', 'a.pth', trained / 'data/ade')
    assert not Path('ran').exists()


@pytest.mark.parametrize('source', ['seg', 'cls'])
@pytest.mark.parametrize('task', ['seg', 'cls'])
def test_fine_tuning_keeps_the_backbone(task, source, trained, new_config):
    write_set(Path(), classes=2)
    write_classes('pets')
    folders = ['pets'] if task == 'cls' else ['images', 'masks']
    start = trained / f'{source}.pth'
    cfg = new_config('--from', start, '--crop', 32, folders=folders)
    swap = 'to_rgb' if task == 'cls' else 'bgr_to_rgb'
    assert cfg.model.data_preprocessor[swap]
    assert (
        cfg.model.data_preprocessor.mean[0]
        == dict(seg=127.5, cls=125.3)[source]
    )

    still = 'model.backbone.num_layers=2', 'optim_wrapper.optimizer.lr=0'
    before, after = weights(start), weights(train(2, *still))
    for key in (key for key in before if key.startswith('backbone.')):
        assert after[key].equal(before[key]), key
    head = 'head.fc.bias' if task == 'cls' else 'decode_head.conv_seg.bias'
    assert len(after[head]) == dict(cls=3, seg=2)[task]


def test_fine_tuning_a_converted_model_still_distils(trained, new_config):
    write_set(Path())
    vit = dict(img_size=32, patch_size=8, embed_dims=16, num_layers=1)
    attn = dict(type='mmdicattn.SelfAttention')
    backbone = dict(vit, type='mmdicattn.DicAttnViT', attn_cfg=attn)
    state = mmengine.MODELS.build(backbone).state_dict(prefix='backbone.')
    meta = dict(cfg=f'model = dict(backbone={backbone})')
    torch.save(dict(state_dict=state, meta=meta), 'vit.pth')
    cli(
        *('convert', 'vit.pth', '--images', 'images', '--steps', 1),
        *('--config', trained / 'seg.py', '--crops', 4),
    )
    cfg = new_config('--from', 'work_dirs/converted/weights.pth', '--crop', 32)
    assert cfg.optim_wrapper.optimizer.lr == 2.5e-5
    quick = [x for x in QUICK if not x.startswith('model.backbone.')]
    steps = 'train_cfg.max_iters=2', 'default_hooks.logger.interval=1'
    cli('train', 'my.py', *quick, *steps)
    assert logged('work_dirs/my')[0]['loss_distill'] > 0


def test_odd_names_pair_up_and_system_files_are_skipped(new_config, read_back):
    names = ['a b.c', 'été', 'sub/x', '#1']
    for i, (name, kind) in enumerate(
        zip(names, ['JPG', 'Png', 'tif', 'jpeg'], strict=True)
    ):
        save(Path(f'images/{name}_sat.{kind}'), photo(stripes(i)))
        decomposed = unicodedata.normalize('NFD', name)
        save(Path(f'images/masks/{decomposed}_mask.PNG'), stripes(i))
    for junk in '.DS_Store', '._été_sat.Png', 'Thumbs.db', '__MACOSX/a.png':
        for folder in 'images', 'images/masks':
            Path(folder, junk).parent.mkdir(exist_ok=True)
            Path(folder, junk).write_text('junk')
    found = read_back(new_config(folders=['images', 'images/masks']))
    assert len(found) == 4
    assert (found['été_sat'] == stripes(1)).all()
    cli('check-data', 'my.py')


def test_split_files_as_windows_saves_them(new_config, read_back):
    write_set(Path())
    Path('a.txt').write_bytes(
        '0\r\n\r\n1.png \r\n.\\2\r\n'.encode('utf-8-sig')
    )
    Path('b.txt').write_bytes('"3"\r\n'.encode('utf-16'))
    assert [*read_back(new_config('--lists', 'a.txt', 'b.txt'))] == [*'0123']
    Path('my.py').unlink()
    for text, message in ('9', "Line 1 .* '9', names no"), ('0', 'Both lists'):
        Path('b.txt').write_text(text)
        with pytest.raises(SystemExit, match=message):
            new_config('--lists', 'a.txt', 'b.txt')


def test_folders_for_the_splits_are_found(new_config):
    for i, split in enumerate(['Training', 'valid', 'test']):
        save(Path(f'images/{split}/a.png'), photo(stripes(i), i))
        save(Path(f'masks/{split}/a.png'), stripes(i))
    cfg = new_config()
    assert cfg.val_dataloader.dataset.data_prefix.img_path.endswith('valid')
    assert cfg.test_dataloader.dataset.data_prefix.img_path.endswith('test')
    assert not Path('my.val.txt').exists()


@pytest.mark.parametrize(
    'change, flags, message',
    [
        (lambda: Path('masks/2.png').unlink(), [], r'2\.png has no mask'),
        (
            lambda: shutil.copy('images/2.png', 'images/2.tif'),
            [],
            'the mask of several images',
        ),
        (
            lambda: shutil.copy('masks/2.png', 'masks/2.tif'),
            [],
            'has several masks',
        ),
        (lambda: Path('my.val.txt').touch(), [], 'would be replaced'),
        (lambda: shutil.rmtree('masks'), [], 'There is no folder'),
        (list, ['--group-by', 'x'], 'matches nothing in 0.png'),
        (list, ['--group-by', 'folder'], 'None of the 1 .* can be held out'),
        (lambda: Path('images/a.heic').touch(), [], 'a.heic is in a format'),
        (list, ['--crop', 20_000], 'larger than the images'),
        (list, ['--ignore', 'sky'], "'sky' is no value"),
        (list, ['--val', 'images'], 'the images and the masks'),
    ],
)
def test_a_mistake_gets_one_message(change, flags, message, new_config):
    write_set(Path())
    change()
    with pytest.raises(SystemExit, match=message):
        new_config(*flags)
    assert not Path('my.py').exists()


def test_python_writes_the_same_config_as_the_command(new_config):
    write_set(Path(), lambda x, i: MASK_COLOURS[x])
    new_config('--ignore', '0,128,192')
    expected = Path('my.py').read_text()
    for path in Path().glob('my.*'):
        path.unlink()
    options = dict(out='my.py', ignore=[(0, 128, 192)])
    with pytest.raises(ValueError, match="model must be one of .*got 'xl'"):
        write_new_config('images', 'masks', model='xl', **options)
    path = write_new_config('images', 'masks', model='xs', **options)
    assert path == Path('my.py').absolute() and path.read_text() == expected


def test_the_mask_head_refuses_one_class(project, tmp_path):
    with pytest.raises(SystemExit, match='with one it learns nothing'):
        cli(
            *('train', 'seg.py', '--work-dir', tmp_path),
            *('--cfg-options', 'model.decode_head.num_classes=1'),
        )
