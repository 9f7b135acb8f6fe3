"""Images find their masks in the layouts in which sets are published."""

import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from own import photo, save, stripes, write_set

# The folders to give, an image's path, its mask's, and others beside them.
LAYOUTS = {
    'by extension': ('d', 'd/{i}.jpg', 'd/{i}.png'),
    'given twice': ('d d', 'd/a_{i}.jpg', 'd/a_{i}.png'),
    'by ending': ('d', 'd/{i}.png', 'd/{i}_mask.png'),
    'by beginning': ('d', 'd/img_{i}.tif', 'd/mask_{i}.tif'),
    'by beginning, apart': ('a b', 'a/img_{i}.png', 'b/gt_{i}.png'),
    'two subfolders': ('d', 'd/images/{i}.png', 'd/labels/{i}.png'),
    'sites': (
        'd',
        'd/Tile {site}/images/{i}.jpg',
        'd/Tile {site}/masks/{i}.png',
    ),
    'cvat': (
        'd',
        'd/JPEGImages/{i}.jpg',
        'd/SegmentationClass/{i}.png',
        'd/SegmentationObject/{i}.png',
    ),
    'roboflow': (
        'd',
        'd/{split}/{i}_jpg.rf.9f.jpg',
        'd/{split}/{i}_jpg.rf.9f_mask.png',
    ),
    'splits of two': (
        'd',
        'd/{split}/images/{i}.jpg',
        'd/{split}/masks/{i}.png',
    ),
    'two of splits': (
        'd',
        'd/images/{split}/{i}.jpg',
        'd/masks/{split}/{i}.png',
    ),
    'mmseg': ('d', 'd/img_dir/{split}/{i}.jpg', 'd/ann_dir/{split}/{i}.png'),
    'told by content': ('d', 'd/input/{i}.png', 'd/target/{i}.png'),
    'deeper masks': ('d', 'd/images/{i}.jpg', 'd/labels/trimaps/{i}.png'),
    'one split': ('d', 'd/Train_Input/{i}.jpg', 'd/Train_Truth/{i}.png'),
    'named like splits': ('a b', 'a/{split}{i}.png', 'b/{split}{i}.png'),
}


def write(image, mask, *others):
    truth = {}
    for i in range(8):
        parts = dict(i=i, site=i % 2, split='train' if i < 6 else 'valid')
        path = save(Path(image.format(**parts)), photo(stripes(i), i))
        save(
            Path(mask.format(**parts)), truth.setdefault(path.stem, stripes(i))
        )
        for other in others:
            save(Path(other.format(**parts)), stripes(i + 1))
    return truth


def assert_same(found, truth):
    assert found.keys() == truth.keys()
    assert all(np.array_equal(found[name], truth[name]) for name in truth)


@pytest.mark.parametrize('layout', LAYOUTS)
def test_a_layout_works_as_it_comes(layout, new_config, read_back, capsys):
    folders, *paths = LAYOUTS[layout]
    truth = write(*paths)
    assert_same(read_back(new_config(folders=folders.split())), truth)
    assert Path('my.val.txt').exists() == ('{split}/' not in paths[0])
    assert re.search(
        'labels pair (by name:|as .* with)', capsys.readouterr().out
    )


def test_several_masks_are_listed_and_the_flag_picks_one(
    new_config, read_back
):
    stem = '{split}/town/town_00{i}'
    masks = (f'gt/{stem}_gtFine_{x}.png' for x in ('labelIds', 'instanceIds'))
    truth = write(f'left/{stem}_leftImg8bit.png', *masks)
    with pytest.raises(SystemExit, match='several masks') as error:
        new_config(folders=['left', 'gt'])
    with pytest.raises(SystemExit, match=r'kind:(\n  --pairs .left/.*){2}$'):
        new_config(folders=['.'])
    rule = '*_leftImg8bit.*', '*_gtFine_labelIds.*'
    assert str(error.value).count('--pairs') == 2
    assert "--pairs '{}' '{}'".format(*rule) in str(error.value)
    cfg = new_config('--pairs', *rule, folders=['left', 'gt'])
    assert_same(read_back(cfg), truth)


@pytest.mark.parametrize(
    'folders, label, message',
    [
        ('a b', 'b/task-{i}-annotation-{i}-by-1-tag-x-0.png', 'Label Studio'),
        ('.', 'masks/task-{i}-annotation-1-by-1-tag-x-0.png', 'Label Studio'),
        ('a b', 'b/{i}.mat', 'files like 0.mat, from MATLAB'),
        ('a', 'a/{i}.json', 'files like 0.json, .* labelme'),
        ('a b', 'b/{i}.txt', "files like 0.txt, but not YOLO's"),
        ('.', 'labels/{i}.txt', "files like labels/0.txt, but not YOLO's"),
        ('.', 'annotations.xml', 'files like annotations.xml, .* CVAT'),
        ('a', 'a/_annotations.coco.json', 'files like _annot.* COCO'),
        ('.', 'export/task-{i}-annotation-1-by-1-tag-x-0.png', 'Label Studio'),
        ('a b', 'b/other{i}.png', 'No image in .* --pairs'),
        ('.', 'masks/other{i}.png', 'No image in .* --pairs'),
    ],
)
def test_other_labels_get_one_message(folders, label, message, new_config):
    for i in range(4):
        folder = 'images' if folders == '.' else 'a'
        save(Path(f'{folder}/{i}.jpg'), photo(stripes(i)))
        save(Path(label.format(i=i)), stripes(i), format='PNG')
    with pytest.raises(SystemExit, match=message) as error:
        new_config(folders=folders.split())
    assert '\n' not in str(error.value)


def test_a_rule_that_leaves_images_out_must_be_given(new_config):
    write('d/{i}.jpg', 'd/{i}.png')
    save(Path('d/other.jpeg'), photo(stripes(0)))
    with pytest.raises(SystemExit, match='but not other.jpeg'):
        new_config(folders=['d'])
    new_config('--pairs', '*.jpg', '*.png', folders=['d'])


@pytest.mark.parametrize(
    'folders, image, mask, further',
    [
        ('a b', 'a/{i}.jpg', 'b/{i}_cat.png', 'b/0_dog.png'),
        ('d', 'd/{i}.png', 'd/{i}_mask.png', 'd/0_mask_1.png'),
    ],
)
def test_a_further_mask_is_not_dropped(
    folders, image, mask, further, new_config
):
    write(image, mask)
    save(Path(further), stripes(0))
    with pytest.raises(SystemExit, match=f'but not {further[2:]}.* merge'):
        new_config(folders=folders.split())


def test_labelmes_folders_name_their_rule(new_config):
    write('d/{i}_json/img.png', 'd/{i}_json/label.png')
    shutil.copy('d/0_json/img.png', 'd/0_json/label_viz.png')
    with pytest.raises(SystemExit, match=r"'\*/img.\*' '\*/label.png', but"):
        new_config(folders=['d'])


def test_lists_pick_from_the_root_of_pascal_voc(new_config, read_back):
    truth = write('d/JPEGImages/{i}.jpg', 'd/SegmentationClass/{i}.png')
    save(Path('d/JPEGImages/9.jpg'), photo(stripes(0)))
    with pytest.raises(SystemExit, match=r'Class/9\.\*.* --lists'):
        new_config(folders=['d'])
    Path('train.txt').write_text('\n'.join('012345'))
    Path('val.txt').write_text('6\n7')
    cfg = new_config('--lists', 'train.txt', 'val.txt', folders=['d'])
    assert_same(read_back(cfg), truth)


def test_a_split_without_masks_is_left_out(new_config, read_back, capsys):
    truth = write('d/train/{i}_sat.jpg', 'd/train/{i}_mask.png')
    save(Path('d/valid/9_sat.jpg'), photo(stripes(0)))
    assert_same(read_back(new_config(folders=['d'])), truth)
    assert 'valid has no masks' in capsys.readouterr().out


def test_folders_with_labels_are_classes_only_if_said_so(new_config):
    write('d/site{site}/{i}.jpg', 'unused/{i}.png')
    Path('d/site0/0.json').write_text('{}')
    with pytest.raises(SystemExit, match='0.json, .*labelme.* --task'):
        new_config(folders=['d'])
    cfg = new_config('--task', 'classify', folders=['d'])
    assert cfg.classes == ['site0', 'site1']


def test_images_of_which_few_have_masks_are_no_classes(new_config):
    write('d/JPEGImages/{i}.jpg', 'd/SegmentationClass/{i}.png')
    for i in range(8, 90):
        save(Path(f'd/JPEGImages/{i}.jpg'), photo(stripes(i), i))
    with pytest.raises(SystemExit, match='has no mask'):
        new_config(folders=['d'])


def test_one_folder_allows_threads_for_validation(new_config, read_back):
    truth = write_set(Path('d'))
    save(Path('a/9.png'), photo(stripes(9), 9))
    save(Path('b/9.png'), truth.setdefault('9', stripes(9)))
    assert_same(read_back(new_config('--val', 'a', 'b', folders=['d'])), truth)


def test_a_training_folder_alone_is_split(new_config, read_back):
    truth = write('d/train/images/{i}.png', 'd/train/masks/{i}.png')
    assert_same(read_back(new_config(folders=['d'])), truth)


@pytest.mark.parametrize('gap', [' ', '\t', ','])
def test_a_list_may_name_each_mask_too(gap, new_config, read_back):
    truth = write_set(Path())
    lines = [f'images/{i}.png{gap}masks/{i}.png' for i in truth]
    Path('train.txt').write_text('\n'.join(lines[:4]))
    Path('val.txt').write_text('\n'.join(lines[4:]))
    cfg = new_config('--lists', 'train.txt', 'val.txt')
    assert_same(read_back(cfg), truth)


def test_drawings_with_like_names_stay_classes(new_config):
    for i in range(8):
        save(Path(f'd/{"ab"[i % 2]}/{i // 2}.png'), 100 * stripes(i))
    assert new_config(folders=['d']).classes == ['a', 'b']


def test_a_class_named_mask_stays_a_class(new_config):
    for i in range(8):
        name = 'mask' if i % 2 else 'plain'
        save(Path(f'faces/{name}/{i // 2}.png'), photo(stripes(i), i)[..., 0])
    assert new_config(folders=['faces']).classes == ['mask', 'plain']


def test_soft_edges_take_a_threshold(new_config, read_back):
    def soft(labels, _):
        return cv2.GaussianBlur(255 * labels, (0, 0), 1)

    truth = write_set(Path(), soft, classes=2)
    with pytest.raises(SystemExit, match='--threshold 128'):
        new_config()
    expected = {name: soft(truth[name], 0) >= 100 for name in truth}
    cfg = new_config('--threshold', 100, classes='255 crack\n0 road')
    assert_same(read_back(cfg), expected)
    assert cfg.dataset.metainfo.classes == ['road', 'crack']


@pytest.mark.parametrize('form', ['jpeg', 'alpha', '16 bits'])
def test_the_threshold_halves_any_soft_edge(form, new_config, read_back):
    def soft(labels, _):
        level = cv2.GaussianBlur(labels.astype('f4'), (0, 0), 1)
        grey = np.uint8(255 * level)
        alpha = np.dstack([np.full_like(grey, 255), grey])
        deep = np.uint16(65535 * level)
        return {'jpeg': grey, 'alpha': alpha, '16 bits': deep}[form]

    truth = write_set(Path(), soft, 'jpg' if form == 'jpeg' else 'png', 2)
    threshold = 32768 if form == '16 bits' else 128
    if form != 'alpha':
        with pytest.raises(SystemExit, match=f'--threshold {threshold}'):
            new_config()
    for name, found in read_back(new_config('--threshold', threshold)).items():
        assert (found != truth[name]).mean() < 0.01
