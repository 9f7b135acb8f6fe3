"""From a labelling tool's export to a model, and back."""

import json
import shutil
from pathlib import Path

import exports
import mmengine
import numpy as np
import pytest
from exports import CLASSES, write_export, write_image
from helpers import cli
from own import QUICK, save
from PIL import Image

from mmdicattn.io import cache
from mmdicattn.workflows.test import test as score


@pytest.fixture
def names_read(new_config, read_back):
    def read(*flags, folders=('set',), **options):
        cfg = new_config(*flags, '--overwrite', folders=folders, **options)
        names = np.full(256, None)
        names[: len(cfg.classes)] = [row[0] for row in cfg.classes]
        return cfg, {stem: names[x] for stem, x in read_back(cfg).items()}

    return read


def stems(cfg, split):
    dataset = mmengine.DATASETS.build(cfg[f'{split}_dataloader'].dataset)
    paths = (dataset.get_data_info(i)['img_path'] for i in range(len(dataset)))
    return {Path(path).stem for path in paths}


def assert_same(found, truth):
    assert found.keys() == truth.keys()
    assert all((found[x] != truth[x]).sum() <= 1 for x in truth)


@pytest.mark.parametrize('kind', exports.WRITE)
def test_an_export_with_its_splits(kind, names_read, capsys, monkeypatch):
    monkeypatch.setattr(cache, 'MIN_PIXELS', 1)
    truth = write_export(Path('set/train'), kind, [0, 1, 2])
    truth |= write_export(Path('set/valid'), kind, [3])
    write_export(Path('set/test'), kind, [4])
    before = {*Path('set').rglob('*')}
    cfg, found = names_read()
    assert_same(found, truth)
    assert cfg.classes[0][0] == 'background' and len(cfg.classes) == 4
    assert (stems(cfg, 'val'), stems(cfg, 'test')) == ({'3'}, {'4'})
    cli('check-data', 'my.py')
    printed = capsys.readouterr().out
    assert 'Shapes: 25.' in printed and 'one wins' in printed
    assert (
        "so they are 'background'" in printed
        and 'No split uses' not in printed
    )
    assert {*Path('set').rglob('*')} == before
    write_export(Path('other'), kind, [5])
    cfg, found = names_read('--val', 'other')
    assert found.keys() == {*'0125'} and stems(cfg, 'test') == {'4'}


def test_partial_labels_and_the_class_flags(names_read, capsys):
    truth = write_export(Path('set'), 'coco')
    _, found = names_read('--partial', '--ignore', 'tree')
    kept = CLASSES[:2]
    assert_same(
        found,
        {k: np.where(np.isin(x, kept), x, None) for k, x in truth.items()},
    )
    share = np.mean([x == 'background' for x in truth.values()])
    assert (
        f'covers {share:.1%} of the pixels, so they are not'
        in capsys.readouterr().out
    )
    listed = [*reversed(CLASSES), 'Background']
    cfg, found = names_read(classes='\n'.join(listed))
    assert [row[0] for row in cfg.classes] == listed
    assert_same(
        found,
        {
            k: np.where(x == 'background', 'Background', x)
            for k, x in truth.items()
        },
    )


def test_cvats_coco_export_with_one_name_in_two_subsets(names_read):
    for seed, subset in enumerate(['Train', 'Validation']):
        write_image(Path(f'set/images/{subset}/a.png'), seed)
        scenes = {'a.png': exports.random_shapes(seed)}
        exports.dump(
            Path(f'set/annotations/instances_{subset}.json'),
            exports.coco_content(scenes),
        )
    _, found = names_read()  # The validation's comes last.
    assert_same(found, dict(a=exports.DRAW['coco'](exports.random_shapes(1))))


def test_yolos_folders_and_an_image_without_labels(names_read, capsys):
    truth = write_export(Path('flat'), 'yolo', range(4))
    for i, split in enumerate(['a', 'a', 'a', 'b']):
        for kind, suffix in ('images', 'png'), ('labels', 'txt'):
            Path('set', split, kind).mkdir(parents=True, exist_ok=True)
            shutil.move(f'flat/{i}.{suffix}', f'set/{split}/{kind}')
    settings = Path('flat/data.yaml').read_text()
    Path('set/data.yaml').write_text(
        settings + 'train: ../a/images\nval: ../b/images'
    )
    Path('set/a/labels/2.txt').unlink()
    truth['2'][:] = 'background'
    cfg, found = names_read()
    assert_same(found, truth)
    assert stems(cfg, 'val') == {'3'}
    assert (
        'without a file of labels, which add no shape: 1'
        in capsys.readouterr().out
    )
    _, found = names_read(
        '--val',
        'set/b/images',
        'set/b/labels',
        folders=['set/a/images', 'set/a/labels'],
    )
    assert_same(found, truth)


def test_one_geojson_file_for_all_rasters(names_read, capsys):
    features, truth = (
        [exports.feature([np.array([[1, 1], [2, 1], [2, 2.0]])], use='x')],
        {},
    )
    for i in range(5):
        moved = exports.TRANSFORM * exports.TRANSFORM.translation(100 * i, 0)
        write_image(Path(f'set/{i}.tif'), i, transform=moved)
        truth[str(i)] = exports.DRAW['geojson'](
            shapes := exports.random_shapes(i)
        )
        features += [
            exports.feature([exports.in_degrees(p + [100 * i, 0])], use=x)
            for x, p in shapes
        ]
    features[0]['geometry']['coordinates'] = [
        exports.in_degrees(np.eye(4, 2) - 500).tolist()
    ]
    exports.dump(Path('map.json'), exports.collection(features))
    _, found = names_read(
        '--class-property', 'use', folders=['set', 'map.json']
    )
    assert_same(found, truth)
    assert 'Features that lie on no image: 1.' in capsys.readouterr().out


def test_an_unlabelled_image_is_named_and_masks_come_first(new_config, capsys):
    truth = write_export(Path('set'), 'labelme')
    write_image(Path('set/later.png'), 99)
    assert new_config(folders=['set']).dataset.format == 'labelme'
    assert (
        'Not used: ' in (printed := capsys.readouterr().out)
        and 'later.png' in printed
    )
    Path('set/later.png').unlink()
    for stem, names in truth.items():
        save(Path(f'set/{stem}_mask.png'), np.uint8(names == 'road'))
    with pytest.raises(SystemExit, match='--partial is not for masks'):
        new_config('--partial', folders=['set'])


@pytest.mark.parametrize('kind', ['coco', 'geojson'])
def test_predicted_polygons_come_back_as_the_same_labels(kind, names_read):
    write_export(Path('set'), kind)
    names_read()
    cli('train', 'my.py', *QUICK, 'train_cfg.max_iters=2')
    model = 'work_dirs/my/iter_2.pth'
    cli('predict', model, 'set')
    cli('predict', model, 'set', '--polygons')
    labels = np.array(Image.open('predictions/labels/0.png'))
    assert len(np.unique(labels)) > 2
    # A GeoTIFF's masks come in two formats, which is one too many to pair.
    for folder in ['polygons', 'masks'] if kind == 'coco' else ['polygons']:
        assert (
            score(None, model, 'set', f'predictions/{folder}')['mIoU'] == 100
        )

    # A file that the user has corrected stays.
    file = next(Path('predictions/polygons').glob('0.*'))
    file.write_text(text := json.dumps(json.loads(file.read_text()), indent=1))
    cli('predict', model, 'set', '--polygons')
    assert file.read_text() == text


def test_test_matches_classes_by_name(new_config):
    truth = write_export(Path('drawn'), 'cvat')
    order = ['tree', 'background', *CLASSES[:2]]
    for stem, names in truth.items():
        write_image(Path(f'images/{stem}.png'), int(stem))
        save(
            Path(f'masks/{stem}.png'),
            np.vectorize(order.index)(names).astype('u1'),
        )
    new_config(classes='\n'.join(order))
    cli('train', 'my.py', *QUICK, 'train_cfg.max_iters=2')
    model = 'work_dirs/my/iter_2.pth'
    drawn, masks = (
        score(None, model, 'drawn'),
        score(None, model, 'images', 'masks'),
    )
    assert (drawn['mIoU'], drawn['aAcc']) == (masks['mIoU'], masks['aAcc'])
    file = Path('drawn/annotations.xml')
    file.write_text(file.read_text().replace('"tree"', '"bush"'))
    with pytest.raises(
        ValueError, match="annotations.xml has the class 'bush'"
    ):
        score(None, model, 'drawn')
