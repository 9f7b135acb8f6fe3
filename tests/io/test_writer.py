import errno
import os
import random
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from mmdicattn.io import writer as module
from mmdicattn.io.writer import RECORD, Writer, atomic_file


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('input').write_text('input')


def writer(**changes):
    return Writer(**dict(command='draw', inputs=['input']) | changes)


def write(writer, path, text='ours'):
    with writer.file(path) as partial:
        partial.write_text(text)


def names(folder='.'):
    return sorted(set(os.listdir(folder)) - {RECORD, 'input'})


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_same_call_replaces_its_own_file_and_keeps_its_mode():
    write(writer(), 'out', 'first')
    os.chmod('out', 0o600)
    os.utime('input', (0, 0))
    write(writer(), 'out', 'second')
    assert Path('out').read_text() == 'second'
    assert os.stat('out').st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    'changes', [dict(command='other'), dict(settings=2), dict(inputs=[])]
)
def test_another_call_is_refused_unless_it_overwrites(changes):
    write(writer(), 'out')
    with pytest.raises(ValueError, match='^out would be .* --overwrite'):
        writer(**changes).claim('free', 'out')
    write(writer(**changes, overwrite=True), 'out', 'new')
    assert Path('out').read_text() == 'new'


@pytest.mark.parametrize('name', ['input', 'out'])
def test_a_change_is_seen_though_size_and_time_are_the_same(name):
    write(writer(), 'out', 'fives')
    before = os.stat(name)
    Path(name).write_text('other')
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not writer().may_replace('out')
    with pytest.raises(ValueError, match='--overwrite'):
        writer().remove('out')


@pytest.mark.parametrize('link', [os.link, os.symlink])
@pytest.mark.parametrize('how', ['inputs', 'listed', 'source'])
def test_an_input_is_never_replaced(link, how):
    Path('mask').write_text('true')
    link('mask', 'alias')
    given = dict(inputs=['alias'], listed=lambda: ['alias'])
    subject = writer(
        overwrite=True, **{k: v for k, v in given.items() if k == how}
    )
    if how == 'source':
        subject.made_from(Path('alias'), Path('out'))
    for path in 'mask', 'alias':
        with pytest.raises(ValueError, match='an input of draw, and is never'):
            subject.claim(path)


def test_what_is_not_a_plain_file_is_refused():
    os.mkdir('folder')
    os.symlink('nowhere', 'link')
    with pytest.raises(ValueError, match='folder exists, and is not a file'):
        writer(overwrite=True).claim('folder')
    with pytest.raises(ValueError, match='link would be replaced'):
        writer().claim('link')
    with pytest.raises(ValueError, match='input is a file'):
        writer().claim('input/a/b')


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_work():
    with (
        pytest.raises(ValueError, match='a.txt meanwhile.* a_2.txt'),
        writer().file('a.txt') as partial,
    ):
        partial.write_text('ours')
        Path('a.txt').write_text('theirs')
    assert [Path(x).read_text() for x in names()] == ['theirs', 'ours']


def test_a_scratch_folder_moves_whole_or_not_at_all():
    with pytest.raises(RuntimeError, match='a bug'), writer().files('a') as x:
        (x / 'one').touch()
        raise RuntimeError('a bug')
    assert os.listdir() == ['input']
    with writer().files('a') as scratch:
        (scratch / 'b').mkdir()
        (scratch / 'b/one').touch()
    assert names() == ['a'] and writer().is_own('a/b/one')


def test_a_default_folder_is_found_again():
    def run(settings):
        subject = writer(settings=settings)
        folder = subject.default_folder('out', lambda x: [x / 'sub/file'])
        write(subject, folder / 'sub/file')
        return str(folder)

    assert [*map(run, 'abab')] == ['out', 'out_2', 'out', 'out_2']
    assert os.listdir('out/sub') == ['file']
    Path('out/sub/file').write_text('corrected')
    assert [*map(run, 'aa')] == ['out_3', 'out_3']
    os.rename('out', 'kept')
    assert [*map(run, 'bc')] == ['out_2', 'out']


def test_a_default_file_gets_a_number():
    Path('a.png').write_text('theirs')
    write(writer(), path := writer().default_file(Path('a.png')))
    assert path == writer().default_file(Path('a.png')) == Path('a_2.png')
    assert writer(overwrite=True).default_file(Path('a.png')).name == 'a.png'


def test_identical_calls_write_at_once():
    def run(number):
        subject = writer()
        for index in range(50):
            write(subject, f'out/{index}', str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert len(names('out')) == 50
    assert all(writer().is_own(f'out/{x}') for x in range(50))


@pytest.mark.parametrize('seed', range(3))
def test_random_histories_lose_nothing_of_others(seed):
    rng, authors = random.Random(seed), {}
    for step in range(150):
        name, author = rng.choice('abc'), rng.choice(['user', 'rm', 1, 2])
        if author == 'rm':
            Path(name).unlink(missing_ok=True)
            authors.pop(name, None)
        elif author == 'user':
            Path(name).write_text(str(step))
            authors[name] = author
        else:
            is_allowed = authors.setdefault(name, author) == author
            assert writer(settings=author).may_replace(name) == is_allowed
            if is_allowed:
                write(writer(settings=author), name, str(step))


@pytest.mark.parametrize('how', ['atomic_file', 'file', 'files'])
def test_a_full_disk_gives_one_error_with_the_real_name(how):
    write(writer(), 'a.pth', 'earlier')
    opened = dict(
        atomic_file=atomic_file('a.pth'),
        file=writer().file('a.pth'),
        files=writer().files('.'),
    )[how]
    with file_size_limit(4096), pytest.raises(OSError) as caught, opened as x:
        torch.save(torch.zeros(10**5), x / 'a.pth' if x.is_dir() else x)
    assert (caught.value.errno, caught.value.filename) == (
        errno.EFBIG,
        'a.pth',
    )
    assert names() == ['a.pth'] and Path('a.pth').read_text() == 'earlier'


def test_only_the_leftovers_of_dead_jobs_are_removed():
    with subprocess.Popen(['true']) as dead:
        pass
    here, there = module._machine(), 'f' * 8
    kept = [
        f'.a.{here}-{os.getpid()}-00000000.partial',
        f'.b.{there}-{dead.pid}-00000000.partial',
        '.mine.partial',
    ]
    old = f'.c.{there}-1-00000000.partial'
    for name in *kept, old, f'.d.{here}-{dead.pid}-00000000.partial':
        Path(name).touch()
    for name in old, '.mine.partial':
        os.utime(name, (0, 0))
    with atomic_file('n' * 255) as partial:
        partial.touch()
    assert names() == [*kept, 'n' * 255]
