"""Store the files that a release writes, in a folder named after its commit.

With a checkout of that release, and from this repository's tests/ folder:

    PYTHONPATH=CHECKOUT python -m release.pin COMMIT

Then add the commit to ``project.RELEASES``. The project below need hold only
the kinds of file that have changed since the release before. Never write an
earlier release's folder again to make a test pass.
"""

import json
import lzma
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from helpers import COLOURS, cifar_batch, cli, noisy
from PIL import Image
from release import project
from release.models import MODELS, output, wave
from transformers import ViTConfig, ViTModel

# Added to the generated config: a narrow model, and a short run.
NARROW_PYRAMID = """
model['backbone']['arch'] = dict(
    embed_dims=[4, 8, 8, 8], depths=[1] * 4, mlp_ratio=1
)
model['decode_head'].update(in_channels=[4, 8, 8, 8], channels=8)
train_cfg.update(max_iters=120, val_interval=115)
default_hooks['checkpoint'].update(interval=115)
optim_wrapper['optimizer'].update(lr=0.02)
"""
# The training gets SIGTERM after its validation, shortly before its end.
INTERRUPTED = """
import os, signal, sys
from mmengine.hooks import IterTimerHook
from mmdicattn.cli import main

def before_train_iter(hook, runner, **kwargs):
    hook._before_iter(runner, mode='train', **kwargs)
    if runner.iter == 116:
        os.kill(os.getpid(), signal.SIGTERM)

IterTimerHook.before_train_iter = before_train_iter
main(sys.argv[1:])
"""


def pin_pickles(out):
    (out / 'pickles').mkdir()
    for name, (build, inputs) in MODELS.items():
        model = build()
        model.eval()
        # Weights that repeat compress well, and none is left at zero.
        for index, weight in enumerate(model.parameters()):
            values = np.resize(wave(211).roll(index).numpy(), weight.shape)
            is_gain = weight.ndim == 1 and bool((weight == 1).all())
            scale = 2 / weight[0].numel() ** 0.5 if weight.ndim > 1 else 0.3
            weight.data.copy_(torch.as_tensor(values) * scale + is_gain)
        with torch.no_grad():
            result = output(model, inputs)
        # The output must depend on the input, or it would pin little.
        assert result.std(0).norm() > 0.01 * result[0].norm(), name
        stored = dict(model=model, state=model.state_dict(), output=result)
        with lzma.open(out / f'pickles/{name}.pt.xz', 'w') as file:
            torch.save(stored, file)


def write_data():
    rng = np.random.default_rng(0)
    for index, split in enumerate(['train'] * 6 + ['val', 'test'] * 2):
        labels = np.tile(np.repeat(rng.permutation(3), 8), (24, 1))
        for folder, pixels in {
            f'CamVid/{split}': COLOURS[labels],
            f'CamVid/{split}annot': labels,
            f'photos/{index % 2}': noisy(COLOURS[[[index % 2] * 8] * 8], rng),
        }.items():
            Path('data', folder).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.astype(np.uint8))
            image.save(f'data/{folder}/{index}.png')
    for index in range(8):
        labels = np.tile(np.repeat(rng.permutation(2), 16), (32, 1))
        labels[3 * index : 3 * index + 6, 12:20] = 2  # A rare class.
        for kind, pixels in ('images', COLOURS[labels]), ('masks', labels):
            Path('data/rare', kind).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.astype(np.uint8))
            image.save(f'data/rare/{kind}/{index}.png')
    folder = Path('data/cifar10/cifar-10-batches-py')
    folder.mkdir(parents=True)
    for name in [*(f'data_batch_{i}' for i in range(1, 6)), 'test_batch']:
        (folder / name).write_bytes(pickle.dumps(cifar_batch(3)))


def train(name, options):
    options = [
        *options,
        *project.NO_WORKERS,
        'optim_wrapper.optimizer.lr=0.05',
    ]
    cli('train', f'{name}.py', '--cfg-options', *options)
    folder = Path('work_dirs', name)
    Path((folder / 'last_checkpoint').read_text()).rename(folder / 'last.pth')
    for path in *folder.glob('[!l]*.pth'), folder / 'last_checkpoint':
        path.unlink()


def interrupt_reproduce():
    """Kill it after the searches, once the final run has a checkpoint."""
    command = [sys.executable, '-m', 'mmdicattn', *project.REPRODUCE]
    process = subprocess.Popen(command, start_new_session=True)
    while not (project.FINAL / 'last_checkpoint').exists():
        assert process.poll() is None
        time.sleep(0.005)
    time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    assert [p.name for p in project.FINAL.glob('*.pth')] == ['epoch_1.pth']


def interrupt_pyramid():
    flags = ['--backbone=pyramid', '--model=xs', '--out=pyramid.py']
    cli('new-config', 'data/rare/images', 'data/rare/masks', *flags)
    config = Path('pyramid.py')
    # With relative paths, the run finds the same data wherever it is unpacked.
    text = config.read_text().replace(f'{project.HOME}/', '')
    assert 'class_weight' in text
    config.write_text(text + NARROW_PYRAMID)
    command = [sys.executable, '-c', INTERRUPTED, *project.PYRAMID]
    assert subprocess.run(command).returncode == 143
    checkpoint = project.PYRAMID_FOLDER / 'interrupted.pth'
    cli('export', config, checkpoint, '--out=pyramid.pth')
    cli('export', config, checkpoint, '--out=pyramid.onnx')


def convert():
    source = ViTConfig(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=32,
        patch_size=16,
        initializer_range=0.2,
    )
    ViTModel(source).save_pretrained('vit')
    recipe = '--config=segmenter-converted_dicattn_camvid'
    fit = ['--images=data/CamVid/train', '--steps=5', '--crops=8', '--keep=1']
    cli('convert', 'vit', recipe, *fit)
    shutil.rmtree('vit')


def pin_project(out):
    write_data()
    cli('new-config', 'data/photos', '--model=xs', '--out=cls.py')
    train('cls', [*project.CLASSIFIER, 'train_cfg.max_iters=20'])
    interrupt_pyramid()
    convert()
    interrupt_reproduce()
    # Logs describe the machine, and no later command reads them.
    for folder in list(Path().rglob('20??????_??????')):
        shutil.rmtree(folder)
    for log in list(Path().rglob('*.log')):
        log.unlink()
    # In an archive, no formatter or renaming can touch the stored configs.
    shutil.make_archive(f'{out}/project', 'xztar')


def results():
    """Measure the stored files with the release that wrote them."""
    found = {'converted': project.features('work_dirs/converted/config.py')}
    for name in 'generated classifier', 'generated pyramid':
        found[f'{name} scores'] = project.scores(*project.TRAINED[name])
        found[name] = project.features(*project.TRAINED[name])
    found['onnx labels'] = project.labels('pyramid.onnx')
    cli(*project.PYRAMID)
    last = project.PYRAMID_FOLDER / 'iter_120.pth'
    found['resumed pyramid'] = project.features('pyramid.py', last)

    begun = project.FINAL / 'run.py', project.FINAL / 'epoch_1.pth'
    found['interrupted scores'] = project.scores(*begun)
    cli(*project.REPRODUCE)
    final = project.FINAL / 'run.py', project.FINAL / 'epoch_2.pth'
    found['reproduced'] = project.features(*final)
    found['reproduced scores'] = project.scores(*final)
    return found


if __name__ == '__main__':
    torch.manual_seed(0)
    out = project.FOLDER.resolve() / sys.argv[1]
    out.mkdir()
    pin_pickles(out)
    os.mkdir(project.HOME)
    os.chdir(project.HOME)
    pin_project(out)
    lines = (f' "{k}": {json.dumps(x)}' for k, x in results().items())
    (out / 'expected.json').write_text('{\n' + ',\n'.join(lines) + '\n}\n')
    shutil.rmtree(project.HOME)
