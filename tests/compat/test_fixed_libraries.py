"""A patch is applied to a library that has its fault, and to no other."""

import inspect
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest import mock

import pytest
import torch
from mmengine.config import Config
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.dataset import InfiniteSampler
from mmengine.dist import utils as dist_utils
from mmengine.infer import BaseInferencer
from mmengine.model import PretrainedInit
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.runner import (
    EpochBasedTrainLoop,
    FlexibleRunner,
    Runner,
    checkpoint,
)
from mmengine.runner import runner as runner_module
from mmseg.apis import MMSegInferencer
from mmseg.models import backbones

from mmdicattn import compat


def harmless(*args, **kwargs):
    pass


def start_processes(backend):
    if torch.cuda.is_available():
        torch.cuda.set_device(0)


def load_url(url, weights_only=True):
    pass


ALLOWED = torch.serialization.get_safe_globals()
# For each patch, the attributes that a fixed library would have.
FIXED = dict(
    bases=[
        (compat.bases, 'MODULE2PACKAGE', {**MODULE2PACKAGE, 'mmdicattn': ''})
    ],
    compile=[
        (OptimWrapper, 'update_params', torch.compiler.disable(harmless))
    ],
    cpu_amp=[(AmpOptimWrapper, '__init__', harmless)],
    cpu_distributed=[
        (dist_utils, '_init_dist_pytorch', start_processes),
        (dist_utils, '_init_dist_slurm', start_processes),
    ],
    inferencer=[(MMSegInferencer, '_init_pipeline', harmless)],
    latest=[(runner_module, 'find_latest_checkpoint', lambda x: x.glob('*'))],
    loaders=[(EpochBasedTrainLoop, 'load_state_dict', harmless)],
    missing_ops=[(compat.missing_ops, 'find_spec', lambda name: True)],
    pretrained=[(PretrainedInit, '__call__', harmless)],
    seg_pretrained=[
        (getattr(backbones, name), 'init_weights', harmless)
        for name in compat.seg_pretrained._BACKBONES
    ],
    resume=[(InfiniteSampler, 'skip', harmless)],
    safe_loading=[(torch.serialization, 'get_safe_globals', lambda: ALLOWED)],
    safe_saving=[
        (runner_module, 'save_checkpoint', lambda *x: os.replace(*x))
    ],
    unsafe_loading=[
        (checkpoint, 'load_url', load_url),
        (checkpoint, '_safe_torch_load', harmless),
        (checkpoint, 'get_torch_safe_globals', list),
    ],
    checkpoint_config=[
        (Runner, 'resume', harmless),
        (FlexibleRunner, 'resume', harmless),
        (BaseInferencer, '_init_model', harmless),
    ],
    config_dump=[(Runner, '__init__', harmless)],
)


def test_every_patch_is_covered():
    modules = inspect.getmembers(compat, inspect.ismodule)
    patches = {name for name, module in modules if hasattr(module, 'patch')}
    assert patches == {*FIXED, 'config_text', 'losses', 'multimodal'}


@pytest.mark.parametrize('name', FIXED)
def test_a_fixed_library_is_left_alone(name, monkeypatch):
    module = getattr(compat, name)
    monkeypatch.setattr(module, 'wrap', wrap := mock.Mock())
    # Restore the two faults whose signs the import has removed.
    monkeypatch.setattr(torch.serialization, 'get_safe_globals', list)
    monkeypatch.delattr(InfiniteSampler, 'skip', raising=False)
    module.patch()
    assert wrap.called

    wrap.reset_mock()
    for owner, attribute, value in FIXED[name]:
        monkeypatch.setattr(owner, attribute, value, raising=False)
    module.patch()
    assert not wrap.called


def test_fixed_losses_are_left_alone(monkeypatch):
    monkeypatch.setattr(compat.losses, 'wrap', wrap := mock.Mock())
    compat.losses.patch()  # The import has mended them.
    assert not wrap.called


def test_a_fixed_dump_is_left_alone(monkeypatch):
    mended = property(lambda cfg: repr(cfg.to_dict()).replace('{{', '{\\x7b'))
    monkeypatch.setattr(Config, 'pretty_text', mended)
    compat.config_text.patch()
    assert Config.pretty_text is mended


@pytest.mark.parametrize('is_fixed', [False, True])
def test_a_fixed_mmpretrain_keeps_its_multimodal_models(
    is_fixed, tmp_path, monkeypatch
):
    switch = import_module('mmpretrain.utils.dependency')
    monkeypatch.setattr(switch, 'WITH_MULTIMODAL', True)
    monkeypatch.setattr(compat.multimodal, '_has_transformers_5', lambda: 1)
    if is_fixed:
        source = tmp_path / compat.multimodal._BLIP
        source.parent.mkdir(parents=True)
        source.write_text('from transformers import PreTrainedModel')
        host = ModuleType('mmpretrain')
        host.__spec__ = ModuleSpec('mmpretrain', None, is_package=True)
        host.__spec__.submodule_search_locations = [str(tmp_path)]
        monkeypatch.setitem(sys.modules, 'mmpretrain', host)
    compat.multimodal.patch()
    assert is_fixed == switch.WITH_MULTIMODAL
