"""The validation images say something about unseen ones."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import cli
from own import QUICK, photo, save, stripes, write_set
from scenes import patches


def held_out():
    return Path('my.val.txt').read_text().splitlines()


def texture(seed, shape=(48, 48)):
    rng = np.random.default_rng(seed)
    coarse = rng.integers(200, size=(shape[0] // 8, shape[1] // 8, 3))
    smooth = cv2.resize(coarse.astype('u1'), shape[::-1])
    return smooth + rng.integers(50, size=(*shape, 1), dtype='u1')


@pytest.mark.parametrize('seed', range(3))
def test_a_group_stays_in_one_split_and_training_keeps_every_class(
    seed, new_config
):
    rng = np.random.default_rng(seed)
    for video in range(6):
        for frame in range(rng.integers(2, 5)):
            labels = patches(
                (24, 32), 9 * video + frame, 2 + (video == seed), 6
            )
            save(Path(f'images/v{video}_{frame}.png'), photo(labels))
            save(Path(f'masks/v{video}_{frame}.png'), labels)
    new_config('--group-by', '(clip.)|(v.)' if seed else '^[^_]+')
    kept = {x[:2] for x in os.listdir('images') if x not in held_out()}
    held = {x[:2] for x in held_out()}
    assert len(kept | held) == len(kept) + len(held) == 6
    assert f'v{seed}' in kept and 1 <= len(held) <= 2


@pytest.mark.parametrize('flags', [[], ['--group-by', '.*']])
def test_copies_stay_in_one_split(flags, new_config):
    write_set(Path(), count=10)
    for folder, i in np.ndindex(2, 10):
        path = Path(['images', 'masks'][folder], f'{i}.png')
        shutil.copy(path, path.with_stem(f'{i} copy'))
    new_config(*flags)
    assert len(held_out()) == 2 * len({name[0] for name in held_out()}) > 0


def test_augmented_copies_stay_together_whatever_their_names(new_config):
    names = iter(np.random.default_rng(0).permutation(120))
    originals = {}
    for i in range(30):
        image = texture(i)
        smaller = cv2.resize(image, (36, 36), interpolation=cv2.INTER_AREA)
        for copy in image, np.rot90(image[::-1]), image // 2, smaller:
            originals[name := f'{"ab"[i % 2]}/{next(names)}.jpg'] = i
            save(Path('set', name), copy)
    new_config(folders=['set'])
    assert len(held_out()) == 4 * len({originals[x] for x in held_out()}) > 0


def test_neighbouring_frames_stay_together(new_config):
    for video, frame in np.ndindex(5, 10):
        window = np.s_[:, 2 * frame : 2 * frame + 48]
        name = f'{10 * video + frame}.png'
        save(Path('images', name), texture(video, (48, 72))[window])
        save(Path('masks', name), patches((48, 72), video)[window])
    new_config()
    frames = sorted(int(x.removesuffix('.png')) for x in held_out())
    assert frames == [*range(frames[0], frames[0] + 10)]
    assert frames[0] % 10 == 0


def test_a_training_image_in_the_validation_folder_is_refused(new_config):
    for i in range(12):
        save(
            Path(f'{"train" if i < 8 else "val"}/{i % 2}/{i}.png'), texture(i)
        )
    save(Path('val/1/again.jpg'), texture(3)[:, ::-1], quality=90)
    with pytest.raises(
        SystemExit, match=r':\s+\S*again.jpg is a copy.*3.png.$'
    ):
        new_config('--val', 'val', folders=['train'])
    Path('val/1/again.jpg').unlink()
    new_config('--val', 'val', folders=['train'])
    shutil.copy('train/0/2.png', 'val/0')
    with pytest.raises(SystemExit, match='val/0/2.png is a copy of'):
        cli('train', 'my.py', *QUICK)
    with pytest.raises(SystemExit, match='The data has a problem'):
        cli('check-data', 'my.py')


def test_later_images_are_trained_on(new_config, read_back):
    write_set(Path())
    cfg = new_config()
    save(Path('images/new.png'), photo(stripes(9), 9))
    save(Path('masks/new.png'), stripes(9))
    assert len(read_back(cfg)) == 7 and 'new.png' not in held_out()


@pytest.mark.parametrize('name', ['a\nb', ' a', '"a"', 'a,b', '#a', 'a\\b'])
def test_any_name_survives_the_list(name, new_config, read_back):
    for i in range(5):
        save(Path(f'images/{name}{i}.png'), photo(stripes(i), i))
        save(Path(f'masks/{name}{i}.png'), stripes(i))
    assert len(read_back(new_config())) == 5
    cli('check-data', 'my.py')
