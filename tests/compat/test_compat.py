import importlib
import pickle
import sys
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import cli, logged, run
from mmcv.utils import ext_loader
from mmengine.config import Config
from mmengine.dist import utils as dist_utils
from mmengine.hooks import Hook
from mmengine.logging import HistoryBuffer
from mmengine.optim import AmpOptimWrapper, OneCycleLR, OptimWrapper
from mmengine.runner import CheckpointLoader, Runner
from mmseg.datasets import ADE20KDataset
from yapf.yapflib import yapf_api

from mmdicattn import compat
from mmdicattn.checkpoint.reading import load_safely, read_checkpoint
from mmdicattn.compat.config_text import EscapedConfig
from mmdicattn.import_hooks import PATCHES, apply_patches

IMPORTS = """
import sys, mmengine
roots = [mmengine.MODELS, mmengine.HOOKS, mmengine.DATASETS]
import mmdicattn
assert not {'mmseg', 'mmpretrain'} & set(sys.modules)
import mmseg.apis, mmpretrain.models
import mmdicattn.seg, mmdicattn.cls, mmdicattn.engine
from mmpretrain.utils.dependency import WITH_MULTIMODAL
print('multimodal:', WITH_MULTIMODAL)
print('in the root:', [
    kind
    for root in [*roots, mmengine.TRANSFORMS]
    for kind in root.module_dict.values()
    if getattr(kind, '__module__', '').startswith('mmdicattn')
])
"""


def test_both_hosts_import_after_us_even_beside_transformers_5(tmp_path):
    for name, version in ('transformers', '5.0.0'), ('pycocotools', '2.0'):
        info = tmp_path / f'{name}-{version}.dist-info'
        info.mkdir()
        (info / 'METADATA').write_text(f'Name: {name}\nVersion: {version}\n')
    output = run(sys.executable, '-c', IMPORTS, PYTHONPATH=tmp_path)
    assert 'multimodal: False' in output
    assert 'in the root: []' in output


def test_transformers_4_keeps_the_multimodal_models(monkeypatch):
    switch = importlib.import_module('mmpretrain.utils.dependency')
    monkeypatch.setattr(switch, 'WITH_MULTIMODAL', True)
    with mock.patch('importlib.metadata.version', return_value='4.57.0'):
        compat.multimodal.patch()
    assert switch.WITH_MULTIMODAL


def test_patching_again_changes_nothing():
    def state():
        return (
            ext_loader.load_ext,
            CheckpointLoader.load_checkpoint,
            dist_utils._init_dist_pytorch,
            AmpOptimWrapper.__init__,
            OptimWrapper.update_params,
            Config._get_cfg_path,
        )

    before = state()
    for library in PATCHES.keys() & sys.modules.keys():
        apply_patches(library)
    assert state() == before


def test_a_missing_operator_fails_when_called_and_others_still_load():
    call, scope = "load_ext('_not_compiled', ['nms'])", vars(ext_loader)
    with pytest.raises(ImportError):  # The project may have a fallback.
        eval(call, scope | dict(__name__='project'))
    operators = eval(call, scope | dict(__name__='mmseg.models'))
    with pytest.raises(RuntimeError, match='nms is a compiled mmcv operator'):
        operators.nms()
    present = ext_loader.load_ext('image', ['imread'])
    assert present is sys.modules['mmcv.image']


@pytest.mark.parametrize(
    'load', [CheckpointLoader.load_checkpoint, load_safely]
)
def test_mmengines_own_checkpoints_load(tmp_path, load):
    path = str(tmp_path / 'run.pth')
    others = [Counter([8, 11]), {1}, b'ab', slice(2), torch.device('cpu')]
    content = HistoryBuffer([1.0, 3.0], [1, 1]), np.float32(0.5), others
    torch.save(content, path)
    history, *rest = load(path)
    assert (history.statistics('mean'), *rest) == (2.0, 0.5, others)


def test_a_one_cycle_schedule_loads(tmp_path):
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    state = OneCycleLR(optimizer, eta_max=1.0, total_steps=9).state_dict()
    torch.save(state, tmp_path / 'run.pth')
    assert load_safely(tmp_path / 'run.pth') == state


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    'content', [Calls(print, 'ran'), Calls(getattr, HistoryBuffer, '__init__')]
)
@pytest.mark.parametrize('zipped', [True, False])
def test_a_checkpoint_cannot_reach_code(tmp_path, content, zipped):
    path = tmp_path / 'bad.pth'
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(pickle.UnpicklingError):
        load_safely(path)


@pytest.mark.filterwarnings('ignore:.*(TorchScript|torch.jit)')
@pytest.mark.skipif(not hasattr(torch.jit, 'trace'), reason='it is gone')
def test_torchscript_is_code_too(tmp_path):
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(tmp_path / 'a.pth')
    with pytest.raises(ValueError, match='TorchScript'):
        read_checkpoint(str(tmp_path / 'a.pth'))


def test_nor_can_a_downloaded_one(tmp_path, monkeypatch):
    """Both files are in torch's cache already, so nothing is fetched."""
    monkeypatch.setenv('TORCH_HOME', str(tmp_path))
    cache = tmp_path / 'hub/checkpoints'
    cache.mkdir(parents=True)
    torch.save([HistoryBuffer([2.0], [1])], cache / 'good.pth')
    torch.save(Calls(print, 'ran'), cache / 'bad.pth')
    load = load_safely
    with mock.patch('torch.hub.download_url_to_file', None):
        assert load('http://localhost/good.pth')[0].mean() == 2
        with pytest.raises(pickle.UnpicklingError):
            load('http://localhost/bad.pth')

        monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')
        assert load('http://localhost/bad.pth') is None


@pytest.mark.parametrize('mmdet', [True, False], ids=['mmdet', 'no_mmdet'])
def test_the_fork_needs_stand_in_operators_for_mmdet_alone(monkeypatch, mmdet):
    plain = ext_loader.load_ext.__wrapped__
    monkeypatch.setattr(ext_loader, 'load_ext', plain)
    monkeypatch.setattr(compat.missing_ops, 'is_forked', lambda _: True)
    if not mmdet:
        monkeypatch.setitem(sys.modules, 'mmdet', None)
    compat.missing_ops.patch()
    assert (ext_loader.load_ext is not plain) == mmdet


@pytest.mark.parametrize('classes, formats', [(20, 1), (4096, 0)])
def test_only_a_short_config_is_formatted(classes, formats, tmp_path):
    names = ['{{ a }}', *map(str, range(1, classes))]
    values = dict(data=dict(classes=names, palette=[[1, 2, 3]] * classes))
    with mock.patch.object(
        yapf_api, 'FormatTree', wraps=yapf_api.FormatTree
    ) as yapf:
        EscapedConfig(values).dump(tmp_path / 'dump.py')
    assert yapf.call_count == formats
    assert Config.fromfile(tmp_path / 'dump.py').to_dict() == values


def test_a_gpu_machine_keeps_nccl(monkeypatch):
    monkeypatch.setenv('RANK', '1')
    monkeypatch.setenv('LOCAL_RANK', '1')
    monkeypatch.setattr(compat.cpu_distributed, 'get_device', lambda: 'cuda')
    with (
        mock.patch('torch.cuda.set_device') as set_device,
        mock.patch('torch.distributed.init_process_group') as init,
    ):
        dist_utils._init_dist_pytorch('nccl')
    set_device.assert_called_once_with(1)
    init.assert_called_once_with(backend='nccl')


def test_amp_lowers_the_precision_of_a_step():
    model = torch.nn.Linear(4, 4)
    before = model.weight.clone()
    wrapper = AmpOptimWrapper(optimizer=torch.optim.SGD(model.parameters()))
    with wrapper.optim_context(model):
        output = model(torch.ones(4))
    wrapper.update_params(output.float().sum())
    assert output.dtype == torch.bfloat16
    assert not torch.equal(model.weight, before)
    assert 'loss_scaler' not in wrapper.state_dict()


def test_a_compiled_run_has_the_same_losses(project, tmp_path):
    options = ['train_cfg.max_iters=3', 'compile.backend=eager']
    flags = ['--work-dir', tmp_path, '--no-validate']
    cli('train', 'seg.py', *flags, '--cfg-options', *options)
    compiled, eager = (
        [row['loss'] for row in logged(folder)[:3]]
        for folder in (tmp_path, 'work_dirs/seg')
    )
    assert compiled == pytest.approx(eager, rel=1e-4)


class Recorder(Hook):
    def __init__(self):
        self.paths = []

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.paths += [s.img_path for s in data_batch['data_samples']]


@pytest.mark.parametrize('workers', [0, 2])
def test_resuming_keeps_the_order_without_rereading(
    project, tmp_path, monkeypatch, workers
):
    reads, read = tmp_path / 'reads', ADE20KDataset.__getitem__

    def counted(dataset, index):
        with reads.open('a') as file:
            file.write('.')
        return read(dataset, index)

    def order(**options):
        reads.write_text('')
        cfg = Config.fromfile('seg.py')
        cfg.update(work_dir=str(tmp_path), **options)
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        cfg.train_cfg.max_iters = 44
        cfg.train_dataloader.update(
            num_workers=workers, persistent_workers=workers > 0
        )
        runner, recorder = Runner.from_cfg(cfg), Recorder()
        runner.register_hook(recorder)
        runner.train()
        return recorder.paths

    unbroken = order()
    monkeypatch.setattr(ADE20KDataset, '__getitem__', counted)
    assert order(resume=True, load_from='seg.pth') == unbroken[80:]
    assert 8 <= len(reads.read_text()) < 40
