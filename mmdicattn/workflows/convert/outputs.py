"""The files that a conversion writes, and the text of its report."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import torch
from mmengine.config import Config
from torch import Tensor

from mmdicattn.checkpoint.config import CONFIG, WEIGHTS
from mmdicattn.checkpoint.formats import stamp
from mmdicattn.layers import DicAttn

TEACHER, REPORT, _WORK_DIR = 'teacher.pth', 'report.txt', 'train'


def paths(folder: Path) -> list[Path]:
    return [folder / name for name in (CONFIG, WEIGHTS, TEACHER, REPORT)]


def save_weights(
    path: Path, backbone: Mapping[str, Tensor], heads: Mapping[str, Tensor]
) -> None:
    """Save tensors alone, under the names that they have in the model."""
    state = {f'backbone.{key}': value for key, value in backbone.items()}
    # Tensors are copied, as saving a view would save its entire storage.
    state = {k: v.to('cpu', copy=True) for k, v in {**state, **heads}.items()}
    torch.save(dict(state_dict=state, meta=stamp()), path)


def set_initial_weights(cfg: Config, folder: Path, with_heads: bool) -> None:
    """Use ``init_cfg``, as ``--resume`` would resume from ``load_from``."""
    weights = dict(type='Pretrained', checkpoint=(folder / WEIGHTS).as_posix())
    if with_heads:
        cfg.model.init_cfg = weights
    else:
        cfg.model.backbone.init_cfg = dict(weights, prefix='backbone.')
    cfg.work_dir = (folder / _WORK_DIR).as_posix()


def summary(
    grids: Sequence[Sequence[int]],
    heads: Iterable[str],
    left_out: Iterable[str],
    layer: DicAttn,
    keep: Collection[int],
    depth: int,
) -> list[str]:
    """Say what was copied, replaced and left out."""
    replaced = [index for index in range(depth) if index not in keep]
    modules = {
        key.removesuffix('.weight').removesuffix('.bias') for key in left_out
    }
    if len(modules) > 6:
        modules = {name.split('.')[0] for name in modules}
    parts = ['backbone', *sorted({key.split('.')[0] for key in heads})]
    old, new = ('{}x{}'.format(*grid) for grid in grids)
    lines = [f'Copied: {_listed(parts)}.']
    if old != new:
        lines.append(f'Resized: the positions, from {old} to {new}.')
    if replaced:
        lines.append(
            f'Replaced: the attention of blocks {_listed(replaced)}, with its '
            f'norm and scale, by DicAttn({layer.extra_repr()}, '
            f'local={layer.local_conv is not None}).'
        )
    if keep:
        kept = _listed(sorted(keep))
        lines.append(f'Kept as self-attention: blocks {kept}.')
    if replaced:
        lines.append(f'Adjusted by the fit: blocks from {replaced[0]} on.')
    return [*lines, f'Left out: {_listed(sorted(modules)) or "nothing"}.']


def error_table(
    keep: Collection[int], alone: Sequence[float], so_far: Sequence[float]
) -> list[str]:
    rows = ['Block  Mixer           Error alone  Error so far']
    for i in range(len(alone)):
        mixer = 'self-attention' if i in keep else 'Dic-Attn'
        rows.append(f'{i:5}  {mixer:14}  {alone[i]:11.1%}  {so_far[i]:12.1%}')
    return rows


def _listed(items: Iterable[object]) -> str:
    return ', '.join(map(str, items))
