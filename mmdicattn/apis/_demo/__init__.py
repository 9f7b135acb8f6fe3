"""``mmdicattn demo``: train a small Segmenter on generated scenes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.runner import Runner, find_latest_checkpoint

from .._config import SHIPPED, load_config
from .._predictor import Predictor
from ._picture import draw_picture
from ._scenes import CLASSES, PALETTE, write_scenes

_SCENES = dict(train=600, val=40)


def demo(work_dir: Path, options: Mapping[str, Any] | None) -> None:
    scenes = work_dir / 'scenes'
    for seed, (split, count) in enumerate(_SCENES.items()):
        write_scenes(scenes / split, count, seed)

    cfg = load_config(str(SHIPPED / '_demo.py'), options)
    cfg.work_dir = str(work_dir)
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.update(
            data_root=str(scenes / ('train' if split == 'train' else 'val')),
            metainfo=dict(classes=CLASSES, palette=PALETTE),
        )
    runner = Runner.from_cfg(cfg)
    runner.train()

    miou, mpa = (
        runner.message_hub.get_scalar(f'val/{name}').current()
        for name in ('mIoU', 'mPA')
    )
    checkpoint = find_latest_checkpoint(cfg.work_dir)
    picture = work_dir / 'demo.png'
    draw_picture(Predictor(cfg, checkpoint), scenes / 'val', picture)
    print(
        f'\nOn {_SCENES["val"]} generated scenes that it has not seen:\n'
        f'  mIoU {miou:.2f}\n'
        f"  mPA  {mpa:.2f} (mmseg's mAcc)\n"
        f'Picture:    {picture}\n'
        f'Checkpoint: {checkpoint}'
    )
