"""``check-data``, and DataCheckHook in a training."""

import os
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import SEGMENTER, cli, write_config
from own import MASK_COLOURS, QUICK, photo, save, stripes, tagged, write_set
from PIL import Image

from mmdicattn.io.dataset_checker import DatasetChecker
from mmdicattn.workflows.check_data import check_data

STOCK = """
classes = ['background', 'a', 'b']
folders = dict(img_path='images', seg_map_path='masks')
dataset = dict(
    type='BaseSegDataset',
    data_root='.',
    data_prefix=folders,
    img_suffix='.png',
    metainfo=dict(classes=classes),
)
train_dataloader['dataset'].update(dataset)
val_dataloader['dataset'].update(dataset, indices=[5])
train_dataloader['dataset'].update(indices=5)
model['decode_head'].update(num_classes=3)
"""


@pytest.fixture
def stock():
    """A config that reads the set with mmseg's own classes."""
    write_set(Path())
    base = 'segmenter_dicattn_ade20k.py'
    return write_config(Path('stock.py'), base, SEGMENTER + STOCK)


def problems(capsys, *args):
    with pytest.raises(SystemExit, match='The data has .*problem'):
        cli('check-data', *args)
    return re.findall('Problem: (.*)', capsys.readouterr().out)


def test_a_valid_set_gets_its_table_warnings_and_sheet(new_config, capsys):
    truth = write_set(Path())
    truth['5'][truth['5'] == 2] = 255
    save(Path('masks/5.png'), truth['5'])
    save(Path('masks/spare.png'), truth['5'])
    save(Path('images/5.png'), Image.open('images/0.png'), compress_level=0)
    Path('a.txt').write_text('0\n1\n2\n3\n4')
    Path('b.txt').write_text('5')
    new_config(
        '--lists', 'a.txt', 'b.txt', '--allow-copies', classes='0 x\n1 y\n2 z'
    )
    cli('check-data', 'my.py')
    printed = capsys.readouterr().out
    share = np.mean([truth[name] == 2 for name in '01234'])
    assert re.search(rf'z +{share:.2%} +5 +0.00% +0\n', printed)
    assert re.search(r'0.png \(train\) and .*5.png \(val\) are dupl', printed)
    assert "Missing from val, and so not scored: 'z'" in printed
    assert 'No split uses spare.png' in printed
    assert 'No problem in 6 samples' in printed
    assert np.array(Image.open('work_dirs/my/data.png')).std() > 30


def test_every_problem_is_reported_and_stops_a_run(new_config, capsys):
    write_set(Path())
    new_config()
    save(Path('masks/0.png'), stripes(0) + 5)
    save(Path('masks/1.png'), stripes(1)[:8])
    save(Path('masks/2.png'), stripes(2), format='JPEG')
    Path('images/3.png').write_text('')
    with pytest.raises(SystemExit, match='The data has 4 problems'):
        cli('train', 'my.py', *QUICK)
    Path('masks/4.png').unlink()
    found = '\n'.join(problems(capsys, 'my.py'))
    assert found.count('\n') == 4
    for cause in [
        '0.png holds 5, 6, 7, which is no class. The known values are 0, 1, 2',
        '1.png is 32x8',
        '2.png has lossy compression',
        '3.png cannot be read',
        '4.png has no mask',
    ]:
        assert cause in found


@pytest.mark.parametrize(
    'name, image, options, message',
    [
        ('masks/5.png', stripes(5) + 1, {}, 'holds 3, .* are 0 to 2, 255'),
        ('masks/1.png', stripes(1) * np.uint16(256), {}, 'holds 256, 512'),
        ('masks/1.png', MASK_COLOURS[stripes(1)], {}, 'has colour channels'),
        ('masks/1.png', stripes(1)[::2, ::2], {}, 'is 16x12'),
        ('images/1.png', photo(stripes(1)), tagged(6), 'shown at 24x32'),
    ],
    ids=['value', '16-bit', 'colour', 'size', 'rotated'],
)
def test_a_stock_config_stops_at_once(
    name, image, options, message, stock, capsys
):
    save(Path(name), image, **options)
    (found,) = problems(capsys, stock)
    assert re.search(f'{name}.*{message}', found)
    with pytest.raises(SystemExit, match=message):
        cli('train', stock)
    assert not [*Path('work_dirs').rglob('*.pth')]


@pytest.mark.parametrize(
    'change, message',
    [
        (
            lambda: write_set(Path(), lambda x, i: 255 * x, classes=2),
            "only 'background' has pixels, and ",
        ),
        (
            lambda: shutil.copy('images/1.png', 'images/9.PNG'),
            'skips 9.PNG',
        ),
        (
            lambda: save(Path('images/1.png'), photo(stripes(1)), **tagged(3)),
            'rotated by its EXIF tag',
        ),
        (
            lambda: save(Path('images/1.png'), stripes(1) * np.uint16(1600)),
            'reaches only 3200',
        ),
    ],
    ids=['0 and 255', 'suffix', 'upside down', '12 bits'],
)
def test_what_mmseg_silently_misreads(change, message, stock, capsys):
    change()
    assert message in problems(capsys, stock)[0]
    cli('train', stock, '--cfg-options', 'train_cfg.max_iters=1')
    assert re.search(f'WARNING.*{message}', capsys.readouterr().out)


@pytest.mark.parametrize(
    'option, message',
    [
        ('train_dataloader.dataset.reduce_zero_label=True', 'one off'),
        ('model.decode_head.num_classes=150', '3 classes, and the head 150'),
        ('val_dataloader.dataset.metainfo.classes=[b,a,c]', 'other classes'),
    ],
)
def test_a_config_that_does_not_match_its_data(option, message, stock, capsys):
    assert message in problems(capsys, stock, '--cfg-options', option)[0]


@pytest.mark.parametrize('number', [1, 5], ids=['train', 'val'])
def test_a_bad_label_met_later_names_its_file(number, stock):
    save(Path(f'masks/{number}.png'), stripes(0) + 7)
    options = 'default_hooks.data_check.num_samples=0', 'train_cfg.max_iters=3'
    with pytest.raises(SystemExit, match=f'{number}.png gives the label 7, 8'):
        cli('train', stock, '--cfg-options', *options)


def test_a_bad_label_that_a_worker_meets_names_its_file(new_config):
    write_set(Path())
    new_config()
    name = min(
        {*os.listdir('images')} - {*Path('my.val.txt').read_text().split()}
    )
    save(Path('masks', name), stripes(0) + 7)
    options = 'default_hooks.data_check.num_samples=0', 'train_cfg.max_iters=3'
    with pytest.raises(
        SystemExit, match=rf'^mmdicattn: error: \S*{name} holds'
    ):
        cli('train', 'my.py', '--cfg-options', *options)


def test_python_gets_the_warnings_or_an_error(stock):
    shutil.copy('images/0.png', 'images/5.png')
    (warning,) = check_data(stock, out='sheet.png')
    assert 'are duplicates' in warning and Path('sheet.png').exists()
    with pytest.raises(ValueError, match='The data has a problem'):
        check_data(stock, cfg_options={'model.decode_head.num_classes': 9})


def test_arrays_are_checked_too(project, tmp_path, capsys):
    cli('check-data', 'cls.py', '--out', tmp_path / 'sheet.png')
    assert 'No problem in 67 samples' in capsys.readouterr().out
    assert (tmp_path / 'sheet.png').exists()


def test_ten_times_the_files_are_read_once_each_in_little_more_memory(
    new_config, monkeypatch
):
    write_set(Path())
    new_config('--val', 'images', 'masks', '--allow-copies')
    reads, read = [], DatasetChecker.read
    monkeypatch.setattr(
        DatasetChecker, 'read', lambda *x: reads.append(1) or read(*x)
    )

    def peak(count):
        for i in range(count):
            labels = stripes(i).repeat(4, 0).repeat(4, 1)
            save(Path(f'images/{i}.png'), photo(labels, i), compress_level=0)
            save(Path(f'masks/{i}.png'), labels)
        reads.clear()
        tracemalloc.start()
        cli('check-data', 'my.py')
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(reads) == 2 * count
        return most

    peak(12)
    few = peak(12)
    # Each is in two splits, and leaves a fingerprint of its 36,864 bytes.
    # One of the two may meet Python enlarging its table of interned strings.
    assert min(peak(120), peak(120)) - few < 2 * 108 * 4000
