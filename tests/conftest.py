import gc
import os
import sys

# Set before torch loads, and so before pytest parses --gpu. The suite runs on
# the CPU, and its models are too small to gain from more threads.
os.environ.update(OMP_NUM_THREADS='1', HF_HUB_OFFLINE='1')
# Each subprocess would compile the package again.
os.environ.pop('PYTHONDONTWRITEBYTECODE', None)
os.environ['PYTHONPATH'] = os.pathsep.join(
    filter(
        None, [os.getenv('PYTHONPATH'), f'{os.path.dirname(__file__)}/startup']
    )
)
if '--gpu' in sys.argv:
    os.environ.update(MMDICATTN_TEST_GPU='1')  # xdist's workers get no argv.
if 'MMDICATTN_TEST_GPU' not in os.environ:
    os.environ.update(CUDA_VISIBLE_DEVICES='')

from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from importlib import import_module
from inspect import signature

import pytest
import torch
from yapf.yapflib import yapf_api

if 'MMDICATTN_TEST_GPU' not in os.environ:
    # Triton reads TRITON_INTERPRET whenever it defines a kernel, its own
    # included. So define them all now, and then unset the variable, which
    # subprocesses must not inherit.
    skipped = pytest.skip.Exception
    with pytest.MonkeyPatch.context() as patch, suppress(skipped):
        patch.setenv('TRITON_INTERPRET', '1')
        pytest.importorskip('triton', minversion='3.6')
        import_module('mmdicattn.ops.triton')
        import_module('triton.experimental.gluon')  # Triton loads it late.

from helpers import (
    CLASSIFIER,
    SEGMENTER,
    cli,
    forget_runners,
    write_ade20k,
    write_cifar10,
    write_config,
)
from mmcv.cnn.bricks.transformer import MultiheadAttention
from mmengine.config import config as mmengine_config
from mmengine.runner import Runner, set_random_seed


def pytest_addoption(parser):
    parser.addoption(
        '--gpu',
        action='store_true',
        help='run only the tests that take a device, on CUDA',
    )


def cache_config_formatting():
    """Run yapf once for each distinct text.

    mmengine formats a run's config again for every log, dump and checkpoint,
    which takes longer than training one of our small models.
    """
    original = yapf_api.FormatCode

    @lru_cache
    def cached(text, **style):
        return original(text, style_config=style)

    def format_code(text, style_config):
        return cached(text, **style_config)

    # mmengine has imported the name already, and its fork does so on each use.
    mmengine_config.FormatCode = yapf_api.FormatCode = format_code


def stamp_runs_by_the_microsecond():
    """Keep two runs that start within a second from sharing their logs.

    mmengine names a run's log folder and its logger by the second. A user's
    command takes longer than that to start, but a test's whole run may not.
    """
    original = Runner.setup_env

    def setup_env(runner, env_cfg):
        original(runner, env_cfg)
        runner._timestamp = f'{datetime.now():%Y%m%d_%H%M%S_%f}'

    Runner.setup_env = setup_env


def pytest_configure(config):
    if config.getoption('gpu') and not torch.cuda.is_available():
        raise pytest.UsageError('--gpu needs a CUDA device.')
    cache_config_formatting()
    stamp_runs_by_the_microsecond()
    # A collected data loader would wait 5 seconds for each of its workers.
    torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.2


def pytest_collection_modifyitems(config, items):
    if config.getoption('gpu'):
        items[:] = [item for item in items if 'device' in item.fixturenames]


def pytest_runtest_setup():
    """Seed the shared fixtures, which are built before ``fresh_start``."""
    set_random_seed(0)


def emulate_bfloat16(monkeypatch):
    """Give Triton's interpreter a GPU's bfloat16 products and rounding.

    The interpreter stores bfloat16 as uint16, multiplies those integers, and
    truncates where a GPU rounds.
    """
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def convert(builder, source, target):
        kinds = source.dtype.scalar, target.scalar
        if tl.bfloat16 not in kinds:
            return cast(builder, source, target)
        data = torch.tensor(source.data)
        if kinds[0] == tl.bfloat16:
            data = data.view(torch.bfloat16).float()
        if kinds[1] == tl.bfloat16:
            data = data.bfloat16().view(torch.uint16)
        return TensorHandle(data.numpy(), kinds[1])

    def multiply(builder, left, right, *rest):
        left, right = (convert(builder, t, tl.float32) for t in (left, right))
        return dot(builder, left, right, *rest)

    monkeypatch.setattr(InterpreterBuilder, 'cast_impl', convert)
    monkeypatch.setattr(InterpreterBuilder, 'create_dot', multiply)


@pytest.fixture
def device(request, monkeypatch):
    """Where Triton's kernels run: on a GPU, or else in its interpreter."""
    pytest.importorskip('triton', minversion='3.6')
    if request.config.getoption('gpu'):
        return 'cuda'
    emulate_bfloat16(monkeypatch)
    return 'cpu'


@pytest.fixture(autouse=True)
def fresh_start():
    set_random_seed(0)
    forget_runners()
    # mmcv stores a config's dropout, such as DETR's, in this default argument.
    dropout = signature(MultiheadAttention).parameters['dropout_layer'].default
    dropout.update(drop_prob=0.0)
    # mmengine calls gc.collect() for every dataset that it builds. Freezing
    # the live objects keeps those calls from scanning all imported libraries.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope='session')
def own_cache(tmp_path_factory):
    """An empty cache, which works however little room the disk has left."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('mmdicattn.io.cache._SPARE_BYTES', 0)
        patch.setenv('XDG_CACHE_HOME', str(tmp_path_factory.mktemp('cache')))
        yield


@pytest.fixture(scope='session')
def trained(tmp_path_factory):
    """A folder with data, two small configs, and a trained run of each."""
    folder = tmp_path_factory.mktemp('project')
    write_ade20k(folder / 'data/ade/ADEChallengeData2016')
    write_cifar10(folder / 'data/cifar10')
    write_config(folder / 'seg.py', 'segmenter_dicattn_ade20k.py', SEGMENTER)
    write_config(folder / 'cls.py', 'vit_dicattn_cifar10.py', CLASSIFIER)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for task, last in ('seg', 'iter_40.pth'), ('cls', 'epoch_8.pth'):
            cli('train', f'{task}.py')
            (folder / f'{task}.pth').symlink_to(f'work_dirs/{task}/{last}')
    forget_runners()
    return folder


@pytest.fixture
def project(trained, monkeypatch):
    """Work in the trained folder, as its user would."""
    monkeypatch.chdir(trained)
    return trained
