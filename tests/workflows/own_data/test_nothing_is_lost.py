"""No command replaces a file that the same call has not written."""

import shutil
from pathlib import Path

import pytest
from helpers import cli, forget_runners
from own import QUICK, photo, save, stripes, write_set

MODEL = 'work_dirs/my/my.py', 'work_dirs/my/iter_2.pth'
OTHER = 'work_dirs/my/iter_1.pth'


@pytest.fixture(scope='module')
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp('own')
    write_set(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        cli('new-config', 'images', 'masks', '--out=my.py', '--model=xs')
        steps = 'train_cfg.max_iters=2', 'default_hooks.checkpoint.interval=1'
        cli('train', 'my.py', *QUICK, *steps)
    forget_runners()
    return folder


@pytest.fixture(autouse=True)
def copied(original, in_a_new_folder):
    shutil.copytree(original, '.', dirs_exist_ok=True)
    for path in map(Path, ['my.py', MODEL[0]]):
        path.write_text(
            path.read_text().replace(str(original), str(Path.cwd()))
        )


def contents(folder='.'):
    files = filter(Path.is_file, Path(folder).rglob('*'))
    return {path: path.read_bytes() for path in files}


def assert_refused(message, *command):
    before = contents()
    with pytest.raises(SystemExit, match=message):
        cli(*command)
    assert before.items() <= contents().items()


@pytest.mark.parametrize('flags', [[], ['--overwrite']], ids=len)
@pytest.mark.parametrize(
    'command',
    [
        ['test', *MODEL, '--out', 'masks'],
        ['test', *MODEL, '--out', 'images'],
        ['test', *MODEL, '--out', 'link'],
        ['predict', *MODEL, 'images', '--out-dir', '.'],
        ['export', *MODEL, '--out', MODEL[1]],
        ['check-data', 'my.py', '--out', 'masks/0.png'],
    ],
    ids=lambda words: f'{words[0]} {words[-1]}',
)
def test_an_input_is_never_replaced(command, flags):
    Path('link').symlink_to('masks')
    assert_refused('is an input of', *command, *flags)


@pytest.mark.parametrize(
    'command, taken',
    [
        (['predict', MODEL[1], 'images', '--out-dir=b'], 'b/masks/0.png'),
        (['export', *MODEL, '--out', OTHER], OTHER),
        (['test', *MODEL, '--report=a.html'], 'a.html'),
        (['test', *MODEL, '--out=a.json', '--out-item=metrics'], 'a.json'),
        (['inspect', MODEL[1], 'images/0.png', '--out-dir=b'], 'b/index.html'),
        (['check-data', 'my.py', '--out=a.png'], 'a.png'),
        (['new-config', 'images', 'masks', '--out=a.py'], 'a.py'),
    ],
    ids=lambda x: x[0] if isinstance(x, list) else x,
)
def test_another_file_needs_the_flag(command, taken):
    Path(taken).parent.mkdir(parents=True, exist_ok=True)
    Path(taken).write_text('mine')
    assert_refused(f'{taken} would be replaced.*--overwrite', *command)
    cli(*command, '--overwrite')
    assert Path(taken).read_bytes() != b'mine'
    cli(*command)  # It is now this call's own.
    Path(taken).write_text('corrected')
    assert_refused('would be replaced', *command)


def test_a_default_folder_that_is_taken_gets_a_new_name():
    save(Path('second/0.png'), photo(stripes(7)))
    for name in '0.png', '1.png':
        cli('predict', MODEL[1], f'images/{name}')
    save(Path('predictions/masks/0.png'), stripes(3))
    first = contents('predictions')
    cli('predict', MODEL[1], 'second')
    cli('predict', OTHER, 'images')
    cli('predict', MODEL[1], 'images/0.png')
    assert (
        contents('predictions') == first
        and first[Path('predictions/masks/1.png')]
    )
    assert all(
        Path(f'predictions_{n}/masks/0.png').exists() for n in (2, 3, 4)
    )


def test_a_training_in_the_configs_own_folder_keeps_it():
    before = Path('my.py').read_text()
    cli('train', 'my.py', '--work-dir=.', *QUICK, 'train_cfg.max_iters=1')
    assert Path('my.py').read_text() == before and Path('iter_1.pth').exists()
