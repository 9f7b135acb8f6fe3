"""``test --out`` and ``--show-dir`` on images that share their names."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli
from PIL import Image

from mmdicattn.engine.distinct_names import distinct_names

ADE = Path('data/ade/ADEChallengeData2016')
PLACES = {'a/0': 0, 'b/0': 1, 'b/7': 2}  # Each gets the image of its number.
FOLDERS = """
_base_ = [{base!r}]
test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type='mmdicattn.ImageFolder',
        data_root={root!r},
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='mmdicattn.FileToRGB'),
            dict(type='Resize', scale=32),
            dict(type='PackInputs'),
        ],
    )
)
"""


@pytest.fixture
def nested(project, tmp_path):
    for kind, suffix in ('images', 'jpg'), ('annotations', 'png'):
        for name, number in PLACES.items():
            path = tmp_path / f'ade/{kind}/validation/{name}.{suffix}'
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ADE / f'{kind}/validation/{number}.{suffix}', path)
    return tmp_path / 'ade'


def read_images(folder):
    return {p.name: np.array(Image.open(p)) for p in folder.rglob('*.png')}


@pytest.mark.parametrize(
    'paths, by_stem, expected',
    [
        ('a/0.png b/1.png', True, ''),
        ('a/0.png a/0.png', True, ''),
        ('a/0.jpg a/0.png', False, ''),
        ('a/0.jpg a/0.png', True, '0.jpg 0_2.png'),
        ('r/a/0.png r/b/c/0.png r/1.png', True, 'a_0.png b_c_0.png'),
        ('a/0.png b/0.png a_0.png', False, 'a_0_2.png b_0.png'),
        ('a/X.png b/x.png', False, 'a_X.png b_x.png'),
    ],
)
def test_only_shared_names_change(paths, by_stem, expected):
    names = distinct_names(paths.split(), by_stem)
    assert list(names.values()) == expected.split()


@pytest.mark.parametrize('flags', ['--out', '--tta --out', '--show-dir'])
def test_a_segmenter_writes_every_file(nested, tmp_path, flags):
    def written(name, *options):
        out = [*flags.split(), tmp_path / name]
        cli(
            'test', 'seg.py', 'seg.pth', '--work-dir', tmp_path, *out, *options
        )
        found = read_images(tmp_path / name).items()
        return {
            name.removeprefix('test_').split('.')[0]: image
            for name, image in found
        }

    root = f'test_dataloader.dataset.data_root={nested}'
    plain, found = written('plain'), written('found', '--cfg-options', root)
    assert sorted(found) == ['7', 'a_0', 'b_0']
    for name, number in ('a_0', '0'), ('b_0', '1'), ('7', '2'):
        assert np.array_equal(found[name], plain[number])


def test_a_classifier_draws_every_image(project, nested, tmp_path):
    images, config = nested / 'images/validation', tmp_path / 'folders.py'
    base = str(project / 'cls.py')
    config.write_text(FOLDERS.format(base=base, root=str(images)))
    shown, out = tmp_path / 'shown', tmp_path / 'out.pkl'
    flags = ['--show-dir', shown, '--out', out, '--nproc', 2]
    cli('test', config, 'cls.pth', '--work-dir', tmp_path, *flags)
    names = ['7.jpg_0.png', 'a_0.jpg_0.png', 'b_0.jpg_0.png']
    assert sorted(read_images(shown)) == names
    paths = [row['img_path'] for row in pickle.loads(out.read_bytes())]
    assert paths == [f'{images}/{name}.jpg' for name in PLACES]
