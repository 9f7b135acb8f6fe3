"""The installed wheel, used from a folder that is not the clone."""

import re
import runpy
import shutil
import sys

import pytest
from helpers import CONFIGS, ROOT, SEGMENTER, TOOLS, logged, run
from PIL import Image

SOURCES = ['mmdicattn', 'configs', 'requirements', 'tools']
BUILD_FILES = [
    'MANIFEST.in',
    'README.md',
    'model-index.yml',
    'pyproject.toml',
    'requirements.txt',
    'setup.py',
]


def clone(source):
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, source)


def install(source, site):
    # This builds the wheel from the source archive, and so checks both.
    run(sys.executable, '-m', 'build', '--no-isolation', source)
    (wheel,) = source.glob('dist/*.whl')
    pip = [sys.executable, '-m', 'pip', 'install', '--no-deps', '--no-index']
    run(*pip, '--target', site, wheel)
    return site


@pytest.fixture(scope='module')
def site(tmp_path_factory):
    source, site = map(tmp_path_factory.mktemp, ('source', 'site'))
    clone(source)
    return install(source, site)


def listing(root):
    return {
        path.relative_to(root): path.stat().st_mode & 0o100
        for path in root.rglob('*')
        if path.suffix in ('.py', '.sh')
    }


def test_a_clone_without_symlinks_has_its_configs(site, tmp_path):
    source = tmp_path / 'source'
    clone(source)
    for link in (source / 'mmdicattn/.mim').iterdir():
        target = str(link.readlink())  # Git writes this in the link's place.
        link.unlink()
        link.write_text(target)
    find = runpy.run_path(source / 'mmdicattn/shipped.py')['find_shipped']
    assert find('_demo') == source / 'configs/_demo.py'

    mim = install(source, tmp_path / 'site') / 'mmdicattn/.mim'
    assert listing(mim) == listing(site / 'mmdicattn/.mim')
    index = 'model-index.yml'
    assert (mim / index).read_text() == (ROOT / index).read_text()


@pytest.mark.parametrize('folder', [CONFIGS, TOOLS], ids=lambda f: f.name)
def test_carries_every_file_with_its_mode(site, folder):
    assert listing(site / 'mmdicattn/.mim' / folder.name) == listing(folder)


def test_carries_the_whole_package_as_it_is(site):
    """So what the other tests show of the clone holds for the wheel."""

    def contents(root):
        package = root / 'mmdicattn'
        paths = (x.relative_to(package) for x in package.rglob('*'))
        return {
            path: (package / path).read_bytes()
            for path in paths
            if (package / path).is_file()
            and {'.mim', '__pycache__'}.isdisjoint(path.parts)
        }

    assert contents(site) == contents(ROOT)
    index = 'mmdicattn/.mim/model-index.yml'
    assert (site / index).read_bytes() == (ROOT / index).read_bytes()


def test_serves_mim_and_a_base_by_name(site, project, tmp_path):
    """The call that ``mim train mmdicattn own.py`` ends in."""
    base = "_base_ = 'mmdicattn::segmenter_dicattn_ade20k.py'"
    (tmp_path / 'own.py').write_text(base + SEGMENTER)
    (tmp_path / 'data').symlink_to(project / 'data')
    script = site / 'mmdicattn/.mim/tools/train.py'
    command = [sys.executable, script, 'own.py', '--launcher', 'none']
    run(*command, cwd=tmp_path, PYTHONPATH=site)
    scores = logged(tmp_path / 'work_dirs/own')[-1]
    assert scores['mIoU'] == logged('work_dirs/seg')[-1]['mIoU']


def test_runs_the_demo(site, tmp_path):
    options = ['--cfg-options', 'train_cfg.max_iters=120']
    command = [site / 'bin/mmdicattn', 'demo', *options]
    output = run(*command, cwd=tmp_path, PYTHONPATH=site)
    miou, mpa = re.search(r'  mIoU (\S+)\n  mPA  (\S+)', output).groups()
    assert float(mpa) >= float(miou) > 60
    assert Image.open(tmp_path / 'work_dirs/demo/demo.png').width > 500
    assert '120/120' in output
    assert len(output.splitlines()) < 15
    log = (tmp_path / 'work_dirs/demo/demo.log').read_text()
    assert 'Full log:' in log
    assert f'mIoU: {miou}' in log
