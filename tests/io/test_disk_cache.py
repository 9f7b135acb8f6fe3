"""The cache on disk is private, bounded, and never changes a result."""

import errno
import multiprocessing
import os
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from mmdicattn.io import cache

KIB = 1024
pytestmark = pytest.mark.filterwarnings('ignore:The cache in')


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A cache of 100 KiB."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('MMDICATTN_CACHE_GIB', str(100 * KIB / 2**30))
    return tmp_path / 'cache/mmdicattn'


def source(name, kib=30, seed=0):
    Path(name).write_bytes(np.random.default_rng(seed).bytes(kib * KIB))
    return name


def read(name, settings=None):
    """Check the cached values, and return whether the file was decoded."""
    path = Path(name)
    decode = mock.Mock(side_effect=lambda: np.fromfile(path, 'u1'))
    values = cache.mapped(path, settings, decode)
    assert values.tobytes() == path.read_bytes()
    assert not values.flags.writeable
    return decode.called


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def wait(folder, hours):
    for path in folder.iterdir():
        then = path.stat().st_mtime - 3600 * hours
        os.utime(path, (then, then))
    cache._refused.clear()
    cache._unstored.clear()


@pytest.mark.parametrize('umask', [0, 0o022, 0o077])
def test_only_the_user_can_read_it(folder, umask):
    before = os.umask(umask)
    try:
        assert read(source('a')) and not read('a')
    finally:
        os.umask(before)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {x.stat().st_mode & 0o777 for x in folder.iterdir()} == {0o600}


def test_the_files_of_earlier_releases_go_and_no_others(folder):
    (folder / '.partial-a1b2c3d4').mkdir(parents=True)
    folder.chmod(0o755)
    for name in f'pixels-{"a" * 16}-0.npy', f'clouds-{"b" * 16}.npz', 'a.npy':
        source(folder / name, 200)
    wait(folder, 5)
    assert cache.Entry([Path(source('a'))], None, 1).load() is None
    assert os.listdir(folder) == ['a.npy']
    assert folder.stat().st_mode & 0o777 == 0o700
    assert read('a') and not read('a')
    assert (folder / 'a.npy').exists()


def test_a_changed_file_replaces_its_entries(folder):
    assert read(source('a'), 'rgb') and read('a', 'grey')
    assert not read('a', 'rgb')
    before = os.stat('a')
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    source('a', seed=1)  # As `cp -p` leaves it: the same size and date.
    os.utime('a', ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read('a', 'rgb')
    assert 30 * KIB < size(folder) < 31 * KIB


def test_the_least_recently_used_entry_goes_first(folder):
    for name in 'abca':
        read(name if Path(name).exists() else source(name))
        wait(folder, 2)
    assert read(source('d'))
    assert size(folder) <= 100 * KIB
    assert [read(name) for name in 'acdb'] == [False, False, False, True]


def test_a_set_larger_than_the_cache_is_not_written_again(folder):
    names = [source(name) for name in 'abcdefgh']
    assert all([read(name) for name in names])
    stored = {x: x.stat().st_ino for x in folder.glob('*-0.npy')}
    for _ in range(3):
        wait(folder, 0.5)
        assert [read(x) for x in names] == [False] * 3 + [True] * 5
    assert stored == {x: x.stat().st_ino for x in folder.glob('*-0.npy')}


def test_an_entry_over_the_limit_evicts_nothing_and_serves_its_tiles(folder):
    read(source('small'))
    wait(folder, 5)
    with pytest.warns(UserWarning, match='raise MMDICATTN_CACHE_GIB'):
        assert read(source('large', 101))
    assert not read('large') and not read('small')
    assert size(folder) < 31 * KIB
    assert read(source('other')) and size(folder) > 60 * KIB


@pytest.mark.parametrize('kib', [0, 40])
def test_a_lowered_limit_holds_at_once(folder, monkeypatch, kib):
    assert all([read(source(name)) for name in 'abc'])
    monkeypatch.setenv('MMDICATTN_CACHE_GIB', str(kib * KIB / 2**30))
    read('c')
    assert size(folder) <= kib * KIB


@pytest.mark.parametrize('text', ['10GB', '-1', 'nan'])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv('MMDICATTN_CACHE_GIB', text)
    with pytest.raises(ValueError, match=f"MMDICATTN_CACHE_GIB .* '{text}'"):
        read(source('a'))


def test_a_map_outlives_its_eviction(folder):
    path = Path(source('a', 90))
    held = cache.mapped(path, None, lambda: np.fromfile(path, 'u1'))
    wait(folder, 2)
    assert read(source('b', 90, seed=1)) and size(folder) < 91 * KIB
    assert isinstance(held, np.memmap) and held.tobytes() == path.read_bytes()


@pytest.mark.parametrize('kept', [0, 60, 5000])
def test_a_damaged_entry_is_written_again(folder, kept):
    read(source('a'))
    os.truncate(next(folder.glob('*-0.npy')), kept)
    assert read('a') and not read('a')


@pytest.mark.parametrize('number', [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_cannot_be_written_costs_only_time(folder, number):
    read(source('a'))
    fail = mock.Mock(side_effect=OSError(number, os.strerror(number)))
    with mock.patch('numpy.save', fail), mock.patch('os.utime', fail):
        assert not read('a') and read(source('b'))
    assert size(folder) < 31 * KIB


def test_a_file_in_the_folders_place_costs_only_time():
    Path('cache').touch()
    assert read(source('a'))


def test_a_nearly_full_disk_is_left_alone(folder, monkeypatch):
    monkeypatch.setattr(cache, '_SPARE_BYTES', 10 * 2**30)
    disk = mock.Mock(total=1e9, free=1e8)
    monkeypatch.setattr('shutil.disk_usage', lambda _: disk)
    assert read(source('a')) and size(folder) == 0


@pytest.mark.parametrize('in_use', [3600, 0])
def test_many_processes_keep_to_the_limit(folder, monkeypatch, in_use):
    monkeypatch.setattr(cache, '_IN_USE_SECONDS', in_use)
    monkeypatch.setattr(cache, '_RETRY_SECONDS', 0)
    names = [source(f'{i}', 10 + i, seed=i) for i in range(12)]

    def work(seed):
        for name in np.random.default_rng(seed).choice(names, 40):
            read(name)

    fork = multiprocessing.get_context('fork')
    workers = [fork.Process(target=work, args=[seed]) for seed in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert 0 < size(folder) <= 100 * KIB
    assert not list(folder.glob('.*'))


def test_a_roomy_cache_is_not_counted_for_each_file(folder, monkeypatch):
    monkeypatch.setenv('MMDICATTN_CACHE_GIB', '1')
    monkeypatch.setattr(cache, '_RECOUNT_SECONDS', 3600)
    read(source('first'))
    with mock.patch.object(cache, '_list_files') as count:
        assert all(read(source(f'{x}', 1, x)) for x in range(9))
        read(source('first', seed=1))
    assert not count.called
    assert len([*folder.iterdir()]) == 10  # The stale entry has gone.
