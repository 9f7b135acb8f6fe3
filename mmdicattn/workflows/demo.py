"""``mmdicattn demo``: train a small Segmenter on generated scenes."""

from collections.abc import Iterator, Mapping
from contextlib import (
    ExitStack,
)
from itertools import chain
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch.nn.functional as F
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mmengine.runner import find_latest_checkpoint
from PIL import Image, ImageDraw
from torch import Tensor

from mmdicattn.inference.predictor import Predictor
from mmdicattn.io.writer import Writer
from mmdicattn.layers import DicAttn
from mmdicattn.runtime.config import load_config
from mmdicattn.runtime.device import choose_device
from mmdicattn.runtime.load import load
from mmdicattn.runtime.progress import ProgressHook, progress_instead_of_log
from mmdicattn.runtime.runner import running
from mmdicattn.shipped import SHIPPED

__all__ = ['demo']

_SCENES = dict(train=600, val=40)
SIZE = 64
CLASSES = ('sky', 'ground', 'sun', 'tree', 'house')
PALETTE = [
    [110, 170, 230],
    [170, 150, 90],
    [250, 215, 80],
    [50, 130, 70],
    [190, 80, 70],
]
_SKY, _GROUND, _SUN, _TREE, _HOUSE = range(len(CLASSES))
_ROWS = 4
_SHOWN_CLASSES = ('sun', 'tree', 'house')
_LEGEND = "Atom maps are the last block's weights: brighter is more."


def demo(
    work_dir: str | Path | None = None,
    *,
    overwrite: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, float]:
    """Generate small landscapes, train on them, and draw the predictions.

    Args:
        work_dir: The folder for the scenes, the checkpoint, ``demo.log`` and
            ``demo.png``. Defaults to 'work_dirs/demo', with a number if that
            is taken.
        overwrite: Whether to replace files that this call did not write.
        device: Such as 'cpu' or 'cuda:1'. Defaults to a GPU if there is one.
        cfg_options: Overrides, such as ``{'train_cfg.max_iters': 100}``.

    Returns:
        The 'mIoU' and the 'mPA' on the validation scenes.
    """
    device = choose_device(device)
    cfg = load_config(SHIPPED / '_demo.py', cfg_options)
    writer = Writer('demo', [], dict(cfg_options or {}), overwrite)
    work_dir = work_dir or writer.default_folder('work_dirs/demo', _outputs)
    writer.root = work_dir = Path(work_dir)
    writer.claim(*_outputs(work_dir))
    scenes = work_dir / 'scenes'
    for seed, split in enumerate(_SCENES):
        _write_scenes(writer, _scene_paths(work_dir, split), seed)

    cfg.work_dir, cfg.launcher = str(work_dir), 'none'
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.update(
            data_root=str(scenes / ('train' if split == 'train' else 'val')),
            metainfo=dict(classes=CLASSES, palette=PALETTE),
        )
    log, figure = work_dir / 'demo.log', work_dir / 'demo.png'
    with progress_instead_of_log(writer, log) as progress:
        with running(cfg, 'train', device) as runner:
            runner.register_hook(ProgressHook(progress))
            runner.train()
        checkpoint = find_latest_checkpoint(cfg.work_dir)
        predictor = load(checkpoint, cfg, device=device)
        with writer.file(figure) as path:
            _draw_figure(predictor, scenes / 'val', path)

    miou, mpa = (
        runner.message_hub.get_scalar(f'val/{name}').current()
        for name in ('mIoU', 'mPA')
    )
    print(
        f'\nOn {_SCENES["val"]} generated scenes that it has not seen:\n'
        f'  mIoU {miou:.2f}\n'
        f"  mPA  {mpa:.2f} (mmseg's mAcc)\n"
        f'Picture:    {figure}\n'
        f'Checkpoint: {checkpoint}\n'
        f'Log:        {log}'
    )
    return dict(mIoU=miou, mPA=mpa)


def _draw_labels(rng: np.random.Generator) -> np.ndarray:
    canvas = Image.new('L', (SIZE, SIZE), _SKY)
    pen = ImageDraw.Draw(canvas)
    x, y, r = rng.integers([6, 6, 5], [58, 16, 9]).tolist()
    pen.ellipse([x - r, y - r, x + r, y + r], _SUN)
    left, right = rng.integers(28, 44, size=2).tolist()
    pen.polygon([(0, left), (SIZE, right), (SIZE, SIZE), (0, SIZE)], _GROUND)
    for label in rng.choice([_TREE, _HOUSE], size=3).tolist():
        x, y, r = rng.integers([6, 44, 6], [58, 62, 11]).tolist()
        if label == _TREE:
            pen.polygon([(x - r, y), (x + r, y), (x, y - 3 * r)], label)
        else:
            eaves = y - 1.3 * r
            walls = [(x - r, eaves), (x - r, y), (x + r, y), (x + r, eaves)]
            pen.polygon([*walls, (x, eaves - r)], label)
    return np.array(canvas)


def _paint(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary the colours and the light, so that colour alone is not enough."""
    colours = np.array(PALETTE) + rng.normal(0, 22, (len(PALETTE), 3))
    image = colours[labels] * rng.uniform(0.55, 1.15)
    image += rng.normal(0, 10, image.shape)
    return image.clip(0, 255).astype(np.uint8)


def _scene_paths(work_dir: Path, split: str) -> list[list[Path]]:
    """List each scene's image and labels."""
    folder = work_dir / 'scenes' / split
    return [
        [folder / kind / f'{index:04}.png' for kind in ('images', 'labels')]
        for index in range(_SCENES[split])
    ]


def _outputs(work_dir: Path) -> Iterator[Path]:
    yield from (work_dir / 'demo.log', work_dir / 'demo.png')
    for split in _SCENES:
        yield from chain(*_scene_paths(work_dir, split))


def _write_scenes(writer: Writer, scenes: list[list[Path]], seed: int) -> None:
    rng = np.random.default_rng(seed)
    for paths in scenes:
        labels = _draw_labels(rng)
        for path, array in zip(
            paths, (_paint(labels, rng), labels), strict=True
        ):
            if not writer.is_own(path):
                with writer.file(path) as partial:
                    Image.fromarray(array).save(partial, 'PNG')


def _predict(
    predictor: Predictor, image: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the labels, and any (K, SIZE, SIZE) maps of the last block."""
    maps = []

    def keep_maps(layer: DicAttn, args: tuple[Tensor, Any]) -> None:
        weights = layer.attention_map(*args).mT.unflatten(2, args[1])
        maps.append(F.interpolate(weights, SIZE)[0].cpu().numpy())

    backend: Any = predictor.backend
    layer = backend.model.backbone.layers[-1].attn
    with ExitStack() as hooks:
        if isinstance(layer, DicAttn):
            hooks.enter_context(layer.register_forward_pre_hook(keep_maps))
        labels = predictor(image)
    return labels, maps[:1]


def _closest_atom(maps: np.ndarray, region: np.ndarray) -> int:
    """Find the atom whose (B, K, H, W) maps correlate best with a region."""
    rows = maps.swapaxes(0, 1).reshape(maps.shape[1], -1)
    centred = region.ravel() - region.mean()
    return int(np.argmax(rows @ centred / (rows.std(axis=1) + 1e-9)))


def _draw_figure(predictor: Predictor, scenes: Path, path: Path) -> None:
    """Draw the inputs, labels, predictions and atom maps of a few scenes."""
    files = sorted((scenes / 'images').glob('*.png'))
    images = [mmcv.imread(file, channel_order='rgb') for file in files]
    truth = np.stack(
        [mmcv.imread(scenes / 'labels' / f.name, 'unchanged') for f in files]
    )
    outputs = [_predict(predictor, image) for image in images]
    predictions = np.stack([labels for labels, _ in outputs])
    maps = np.array([one for _, found in outputs for one in found])

    colours = np.array(PALETTE, np.uint8)
    columns = {
        'input': np.stack(images),
        'labels': colours[truth],
        'prediction': colours[predictions],
    }
    for name in _SHOWN_CLASSES if maps.size else ():
        atom = _closest_atom(maps, truth == CLASSES.index(name))
        columns[f'atom {atom}\n(most like "{name}")'] = maps[:, atom]

    figure = Figure((1.6 * len(columns), 1.8 * _ROWS), layout='constrained')
    grid = figure.subplots(_ROWS, len(columns))
    for axes, (title, panels) in zip(grid.T, columns.items(), strict=True):
        axes[0].set_title(title, fontsize=10)
        for ax, panel in zip(axes, panels, strict=False):
            ax.imshow(panel, cmap='magma', vmin=0 if panel.ndim == 2 else None)
            ax.set_axis_off()
    figure.legend(
        handles=[
            Patch(color=tuple(colour / 255), label=name)
            for name, colour in zip(CLASSES, colours, strict=True)
        ],
        title=_LEGEND if maps.size else None,
        loc='outside lower center',
        ncols=len(CLASSES),
        frameon=False,
    )
    figure.savefig(path, format='png', dpi=100)
