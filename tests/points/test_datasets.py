"""The datasets, on files made to their published layouts."""

import h5py
import numpy as np
import pytest
import torch
from clouds import cloud, lines, write_off, write_shapes, write_xyz

from mmdicattn import points
from mmdicattn.points import ModelNet40, PointFolder, ScanObjectNN, reading

RNG = np.random.default_rng(0)
CLOUDS = RNG.normal(size=(3, 32, 3)).astype(np.float32)


def write_h5(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, 'w') as file:
        file.update(arrays)


def put(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_xyz(root / name, cloud('ball', RNG))


def names(dataset):
    return [dataset.CLASSES[label] for label in dataset.get_gt_labels()]


def test_modelnet40_as_hdf5(tmp_path):
    for name, first in ('train0', 0), ('train1', 3), ('test0', 37):
        labels = np.arange(first, first + 3, dtype=np.uint8)[:, None]
        write_h5(tmp_path / f'ply_data_{name}.h5', data=CLOUDS, label=labels)
    train = ModelNet40(tmp_path)
    assert train.get_gt_labels().tolist() == list(range(6))
    np.testing.assert_array_equal(train[4]['points'], CLOUDS[1])
    for split in 'val', 'test':
        found = names(ModelNet40(tmp_path, split))
        assert found == ['vase', 'wardrobe', 'xbox']


def test_modelnet40_as_text(tmp_path):
    ids = ['night_stand_0001', 'bed_0007']
    for name, rows in zip(ids, CLOUDS, strict=False):
        (folder := tmp_path / name[:-5]).mkdir()
        with_normals = lines(np.hstack([rows, -rows]), ',')
        (folder / f'{name}.txt').write_text('\n'.join(with_normals))
    listing = tmp_path / 'modelnet40_test.txt'
    listing.write_text('\ufeff' + '\r\n'.join([*ids, '', '']), 'utf-8')
    dataset = ModelNet40(tmp_path, 'test')
    assert dataset.get_gt_labels().tolist() == [23, 2]
    spread = dataset[1]['points'].std(0)
    np.testing.assert_allclose(spread, CLOUDS[1].std(0), rtol=1e-5)

    listing.write_text('bed_0007\nboat_0001')
    with pytest.raises(ValueError, match="Line 2 of .*test.txt, 'boat_0001'"):
        ModelNet40(tmp_path, 'test')


def test_modelnet40_as_meshes_gives_the_points_that_are_asked(tmp_path):
    for joined, name in enumerate(['bed/train', 'xbox/train', 'bed/test']):
        (folder := tmp_path / name).mkdir(parents=True)
        write_off(folder / 'a.off', np.eye(3), [(0, 1, 2)], joined)
    steps = [dict(type='mmdicattn.SamplePoints', num_points=3000)]
    dataset = ModelNet40(tmp_path, pipeline=steps)
    assert dataset.get_gt_labels().tolist() == [2, 39]
    assert len(dataset[1]['points'].unique(dim=0)) == 3000


def test_scanobjectnn_keeps_its_variants_apart(tmp_path):
    endings = dict(
        OBJ_ONLY='main_split_nobg/{}_objectdataset.h5',
        OBJ_BG='main_split/{}_objectdataset.h5',
        PB_T50_RS='main_split/{}_objectdataset_augmentedrot_scale75.h5',
    )
    for label, ending in enumerate(endings.values()):
        for split, other in ('training', 14), ('test', 10):
            write_h5(
                tmp_path / ending.format(split),
                data=CLOUDS,
                label=[label, other, 4],
                mask=-np.ones((3, 32)),
            )
    for variant, first in zip(endings, ['bag', 'bin', 'box'], strict=True):
        train = ScanObjectNN(tmp_path, 'train', variant)
        assert names(train) == [first, 'toilet', 'chair']
        assert names(ScanObjectNN(tmp_path, 'test', variant))[1] == 'bed'
    assert sorted(train[2]['points'].tolist()) == sorted(CLOUDS[2].tolist())


@pytest.mark.parametrize(
    'arrays, cause',
    [
        (dict(label=[0, 40, 1]), 'cloud 1 has the label 40, outside 0 to 39'),
        (dict(label=[0, 1, -1]), 'cloud 2 has the label -1'),
        (dict(label=[0, 1]), r'its data is \(3, 32, 3\)'),
        (dict(data=CLOUDS * [[[1]], [[np.nan]], [[1]]]), 'cloud 1 holds NaN'),
        (dict(data=CLOUDS * [[[1]], [[1]], [[0]]]), 'points of cloud 2'),
        (dict(data=CLOUDS[:, :5]), 'its clouds have 5 points'),
        (dict(data=CLOUDS[:0], label=[]), 'it is empty'),
    ],
)
def test_a_bad_hdf5_file_is_named(arrays, cause, tmp_path):
    arrays = dict(data=CLOUDS, label=[0, 1, 2]) | arrays
    write_h5(tmp_path / 'ply_data_train0.h5', **arrays)
    with pytest.raises(ValueError, match=f'ply_data_train0.h5 .*{cause}'):
        ModelNet40(tmp_path)


@pytest.mark.parametrize('kind', [ModelNet40, PointFolder, ScanObjectNN])
def test_missing_data_is_named(kind, tmp_path):
    with pytest.raises(FileNotFoundError, match='nowhere is missing'):
        kind(tmp_path / 'nowhere')


@pytest.mark.parametrize('layout', ['{split}/{kind}', '{kind}/{split}'])
def test_a_folder_gives_a_class_one_label_in_every_split(layout, tmp_path):
    for split, kind in ('train', 'a'), ('train', 'b é'), ('Test', 'b é'):
        folder = tmp_path / layout.format(split=split, kind=kind)
        put(folder, 'deep/1.XYZ')
        for stray in '.DS_Store', '._1.xyz', 'Thumbs.db', 'README.txt':
            (folder / stray).write_text('no cloud')
    assert names(PointFolder(tmp_path)) == ['a', 'b é']
    assert PointFolder(tmp_path, 'val').get_gt_labels().tolist() == [1]
    listed = PointFolder(tmp_path, classes=['b é', 'a'])
    assert listed.get_gt_labels().tolist() == [1, 0]


def test_a_folder_without_splits_holds_a_fifth_out(tmp_path):
    put(tmp_path, *(f'a/{i}.xyz' for i in range(10)), 'b/0.xyz', 'b/1.xyz')
    train, test = PointFolder(tmp_path), PointFolder(tmp_path, 'test')
    assert names(train) == ['a'] * 8 + ['b'] and names(test) == ['a', 'a', 'b']
    seen = [x[i] for x in (train, test) for i in range(len(x))]
    assert len({sample['points'].tobytes() for sample in seen}) == 12


@pytest.mark.parametrize(
    'more, message',
    [
        ('test/Chair/1.xyz', "class 'Chair', which has no training clouds"),
        ('test/1.xyz', '1.xyz is in no class folder'),
        ('chair/2.xyz', '2.xyz is in no train, val or test folder'),
        ('train/bed/1.xyz', 'has no test clouds'),
    ],
)
def test_an_ambiguous_folder_is_refused(more, message, tmp_path):
    put(tmp_path, 'train/chair/1.xyz', more)
    with pytest.raises(ValueError, match=message):
        PointFolder(tmp_path, 'test')


def test_all_bad_files_are_named_at_once(tmp_path):
    write_shapes(tmp_path)
    for name in 'ball/0.npy', 'rod/3.xyz':
        (tmp_path / 'train' / name).write_text('')
    with pytest.raises(ValueError, match='(?s)2 of 24.*0.npy.*3.xyz'):
        PointFolder(tmp_path)


def test_a_slow_read_is_cached_until_a_file_changes(tmp_path, monkeypatch):
    put(root := tmp_path / 'set', 'train/a/1.xyz', 'train/b/1.xyz')
    monkeypatch.setattr(reading, '_SECONDS_WORTH_CACHING', 0)
    first = PointFolder(root)[1]['points']
    with monkeypatch.context() as patch:
        patch.delattr(reading, 'read_cloud')
        np.testing.assert_array_equal(PointFolder(root)[1]['points'], first)
    (cached,) = (tmp_path / 'cache/mmdicattn').glob('*-0.npy')
    cached.write_bytes(cached.read_bytes()[:200])
    np.testing.assert_array_equal(PointFolder(root)[1]['points'], first)
    write_xyz(root / 'train/b/1.xyz', cloud('rod', RNG, 50))
    assert len(PointFolder(root)[1]['points']) == 50


def apply(transform, x=CLOUDS[0]):
    return transform(dict(points=x))['points']


def test_sampling_takes_the_first_and_repeats_a_small_cloud():
    x = torch.tensor(CLOUDS[0])
    assert apply(points.SamplePoints(40)).equal(torch.cat([x, x[:8]]))
    drawn = apply(points.SamplePoints(20, random=True))
    assert len(drawn.unique(dim=0)) == 20 and not drawn.equal(x[:20])


def test_normalising_removes_scale_and_offset():
    x = apply(points.NormalizePoints())
    assert x.mean(0).abs().max() < 1e-6
    assert x.norm(dim=1).max() == pytest.approx(1)
    moved = apply(points.NormalizePoints(), 1000 * CLOUDS[0] + 77)
    torch.testing.assert_close(moved, x)


def test_the_augmentations_keep_to_their_ranges():
    x = torch.tensor(CLOUDS[0])
    dropped = torch.stack(
        [apply(points.RandomPointDropout(0.5)) for _ in range(400)]
    )
    is_kept = (dropped == x).all(2)
    assert (dropped[~is_kept] == x[0]).all()
    assert is_kept[:, 1:].float().mean() == pytest.approx(0.75, abs=0.03)

    box = np.array([[0.0] * 3, [1.0] * 3])
    moved = [apply(points.RandomScaleShift(), box) for _ in range(400)]
    shifts, ends = torch.stack(moved).unbind(1)
    for values, limits in (shifts, [-0.2, 0.2]), (ends - shifts, [2 / 3, 1.5]):
        assert [*values.aminmax()] == pytest.approx(limits, abs=0.01)
        assert values.T.corrcoef().triu(1).abs().max() < 0.2
