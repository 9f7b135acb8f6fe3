"""Checkpoints of every format open, and only in a model that they match."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli
from mmengine.config import Config
from mmengine.runner import Runner

from mmdicattn import load
from mmdicattn.checkpoint.formats import FORMAT

STORED = Path(__file__).parent / 'stored'
IMAGE = (np.arange(32 * 32 * 3).reshape(32, 32, 3) * 7 % 256).astype(np.uint8)


@pytest.mark.parametrize('version', range(FORMAT + 1))
def test_a_stored_checkpoint_predicts_and_resumes(version, project, tmp_path):
    path = shutil.copy(STORED / f'format{version}.pth', tmp_path)
    meta = torch.load(path)['meta']
    assert meta.get('mmdicattn', {}).get('format', 0) == version
    (config := tmp_path / 'kept.py').write_text(meta['cfg'])
    scores = load(path, config).scores(IMAGE[..., ::-1])
    expected = json.loads((STORED / f'format{version}.json').read_text())
    assert scores.tolist() == pytest.approx(expected, abs=1e-5)

    longer = '--cfg-options', 'train_cfg.max_epochs=3'
    cli('train', config, '--work-dir', tmp_path, '--resume', path, *longer)
    resumed = torch.load(tmp_path / 'epoch_3.pth')
    assert (
        resumed['meta']['iter']
        == resumed['optimizer']['state'][0]['step']
        == 18
    )


def test_a_later_format_is_refused(project, tmp_path):
    checkpoint = torch.load('cls.pth')
    assert checkpoint['meta']['mmdicattn']['format'] == FORMAT
    checkpoint['meta']['mmdicattn']['format'] += 1
    torch.save(checkpoint, path := tmp_path / 'later.pth')
    with pytest.raises(SystemExit, match='has format .* Upgrade mmdicattn'):
        cli('test', 'cls.py', path, '--work-dir', tmp_path)


def test_changed_bytes_get_no_score(project, tmp_path):
    data = bytearray(Path('cls.pth').read_bytes())
    weight = torch.load('cls.pth')['state_dict']['head.fc.weight']
    data[data.index(weight.numpy().tobytes())] ^= 1
    (path := tmp_path / 'flipped.pth').write_bytes(data)
    with pytest.raises(SystemExit, match='fails its own checksums'):
        cli('test', 'cls.py', path, '--work-dir', tmp_path)


@pytest.mark.parametrize('run', ['test', 'train'])
@pytest.mark.parametrize(
    'option, value, message',
    [
        ('backbone.attn_cfg.coder', 'ridge', "coder='elastic_net' in the"),
        ('backbone.attn_cfg.num_atoms', 8, 'num_atoms=16 in the checkpoint'),
        ('backbone.attn_cfg.type', 'mmdicattn.Hamburger', 'Hamburger here'),
        ('decode_head.num_heads', 4, 'num_heads=2 in the checkpoint, 4 here'),
    ],
)
def test_the_stock_runner_refuses_a_mismatch(
    run, option, value, message, project, tmp_path
):
    cfg = Config.fromfile('seg.py')
    cfg.merge_from_dict({f'model.{option}': value})
    cfg.update(
        work_dir=str(tmp_path), load_from='seg.pth', resume=run == 'train'
    )
    with pytest.raises(ValueError, match=f'seg.pth does not fit .*{message}'):
        getattr(Runner.from_cfg(cfg), run)()


def test_classes_in_another_order_get_no_score(project, tmp_path):
    checkpoint = torch.load('cls.pth')
    meta = checkpoint['meta']['dataset_meta']
    meta['classes'] = meta['classes'][::-1]
    torch.save(checkpoint, path := tmp_path / 'other.pth')
    with pytest.raises(SystemExit, match="class 0 is 'truck' there"):
        cli('test', 'cls.py', path, '--work-dir', tmp_path)
