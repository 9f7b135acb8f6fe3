import pytest
from clouds import TINY, write_shapes
from helpers import cli, write_config


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path / 'cache'))


@pytest.fixture(scope='session')
def shapes_folder(tmp_path_factory):
    """A user's folder of three classes, and PCT trained both ways on it."""
    folder = tmp_path_factory.mktemp('shapes')
    write_shapes(folder / 'shapes')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for attn in 'dicattn', 'oa':
            base = f'points/pct-small_{attn}_modelnet40.py'
            cli('train', write_config(folder / f'{attn}.py', base, TINY))
            last = f'work_dirs/{attn}/epoch_12.pth'
            (folder / f'{attn}.pth').symlink_to(last)
    return folder


@pytest.fixture
def shapes(shapes_folder, monkeypatch):
    monkeypatch.chdir(shapes_folder)
    return shapes_folder
