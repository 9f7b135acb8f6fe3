"""``mmdicattn convert``: turn a pretrained ViT into a Dic-Attn model."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmdicattn.compat.config_text import config_text
from mmdicattn.inference.configs import SEGMENTATION, task_of
from mmdicattn.io.folders import find_images
from mmdicattn.io.writer import Writer
from mmdicattn.layers import DicAttn
from mmdicattn.models.isolation import fork_random_states
from mmdicattn.registry import MODELS
from mmdicattn.runtime.config import ConfigLike, load_config
from mmdicattn.runtime.device import choose_device
from mmdicattn.validation import check_counts
from mmdicattn.workflows.config_files import config_files

from . import outputs, recipe
from .crops import draw_crops
from .fit import Keep, convert_blocks, kept_blocks
from .sources import read_source

__all__ = ['convert']

RECIPE = 'segmenter-converted_dicattn_ade20k'
_OUT_DIR = 'work_dirs/converted'
STEPS = 200
_MODEL_FILES = '.json', '.safetensors', '.bin'  # Those of a source's folder.


def convert(
    source: str | Path,
    images: str | Path | None = None,
    *,
    config: ConfigLike = RECIPE,
    out_dir: str | Path | None = None,
    overwrite: bool = False,
    keep: Keep = (),
    keep_worst: int = 0,
    layer_args: Mapping[str, Any] | None = None,
    steps: int = STEPS,
    match_steps: int = 0,
    crops: int | None = None,
    source_config: ConfigLike | None = None,
    device: str | None = None,
) -> Path:
    """Turn a pretrained ViT into a Dic-Attn model that is ready to fine-tune.

    Args:
        source: A ViT, DeiT or DINOv2 by its Hugging Face or timm name or its
            folder, or a checkpoint of mmseg or mmpretrain.
        images: A folder of unlabelled images, to fit the new layers on. It is
            not needed with ``keep='all'``.
        config: The data, head and schedule to fine-tune with: a file, a
            shipped config's name or a ``Config``. Defaults to ADE20K's.
        out_dir: Gets the config, the weights, the teacher and a report.
            Defaults to ``work_dirs/converted``, with a number if it is taken.
        overwrite: Whether to replace files that this call did not write.
        keep: Blocks, from 0, that keep their self-attention, or ``'all'``.
        keep_worst: Keep this many more: those with the largest error alone.
        layer_args: Arguments of ``DicAttn``, over those in the config.
        steps: Gradient steps for each block. Defaults to 200.
        match_steps: Gradient steps for all blocks together, which then match
            the source's final features. Defaults to 0.
        crops: Crops to fit on. Defaults to those that make 100,000 tokens,
            and 128 at least.
        source_config: The config of a checkpoint that does not record one.
        device: Defaults to a GPU if there is one.

    Returns:
        The path of the config, for ``mmdicattn train``.
    """
    cfg = load_config(config)
    recipe.check_task(cfg)
    for name, value in dict(steps=steps, match_steps=match_steps).items():
        if type(value) is not int or value < 0:
            raise ValueError(
                f'{name} must be a number from 0 up, got {value!r}.'
            )
    if crops is not None:
        check_counts(crops=crops)
    device = choose_device(device)
    paths = [] if keep == 'all' else _image_paths(images)
    layer_args = recipe.layer_arguments(cfg, layer_args or {})
    source_cfg = None if source_config is None else load_config(source_config)
    cfgs = [cfg, source_cfg] if source_cfg else [cfg]
    local = Path(source).expanduser()
    writer = Writer(
        'convert',
        [source],
        ([x.to_dict() for x in cfgs], layer_args, keep, keep_worst)
        + (steps, match_steps, crops),
        overwrite,
        data=[
            *paths,
            *(x for x in local.glob('*') if x.suffix in _MODEL_FILES),
        ],
        listed=lambda: config_files(*cfgs),
    )
    if out_dir is None:
        folder = writer.default_folder(_OUT_DIR, outputs.paths)
    else:
        folder = Path(out_dir).expanduser()
    writer.claim(*outputs.paths(folder))

    with writer.files(folder) as scratch, _seeded(cfg):
        original = read_source(str(source), source_cfg)
        vit = original.resized(recipe.training_size(cfg))
        if keep != 'all':
            vit = vit.with_layer_scale()
        width = vit.args['embed_dim']
        layer = MODELS.build(dict(layer_args, type=DicAttn, embed_dims=width))

        recipe.set_backbone(cfg, vit)
        recipe.check_learning_rate(cfg)
        model = recipe.build_model(cfg)
        heads = recipe.matching_heads(model, vit.others)
        backbone = vit.build(out_indices=model.backbone.out_indices)
        depth = len(backbone.vit.blocks)
        kept = kept_blocks(keep, keep_worst, depth)
        state, teacher, table = backbone.state_dict(), None, list[str]()
        if len(kept) < depth:
            inputs = draw_crops(paths, cfg, model, crops)
            teacher = cfg.model.backbone
            backbone, kept, table = convert_blocks(
                backbone,
                layer_args,
                kept,
                keep_worst,
                inputs,
                steps,
                match_steps,
                device,
            )
            outputs.save_weights(scratch / outputs.TEACHER, state, {})
            state = backbone.state_dict()
            cfg.model.backbone = dict(
                teacher, layer_args=layer_args, keep=sorted(kept)
            )

        recipe.set_teacher(cfg, teacher, folder / outputs.TEACHER)
        outputs.set_initial_weights(cfg, folder, with_heads=bool(heads))
        outputs.save_weights(scratch / outputs.WEIGHTS, state, heads)
        (scratch / outputs.CONFIG).write_text(config_text(cfg), 'utf-8')
        grids = original.grid, vit.grid
        left_out = vit.others.keys() - heads.keys()
        lines = outputs.summary(grids, heads, left_out, layer, kept, depth)
        if task_of(cfg) != SEGMENTATION:
            lines.append('The head reads pooled patches, not a class token.')
        report = '\n'.join([f'Source: {source}', *lines, *table]) + '\n'
        (scratch / outputs.REPORT).write_text(report, 'utf-8')
    if teacher is None:  # An earlier conversion's would be stale.
        writer.remove(folder / outputs.TEACHER)
    print(report, end='')
    return folder / outputs.CONFIG


def _image_paths(images: str | Path | None) -> list[Path]:
    if images is None:
        raise ValueError(
            'The fit needs --images, a folder of images like those that the '
            'model will see. They need no labels.'
        )
    root, names = find_images(Path(images).expanduser())
    return [root / name for name in names]


@contextmanager
def _seeded(cfg: Config) -> Iterator[None]:
    """Use the config's seed and scope, and then restore the caller's."""
    seed = (cfg.get('randomness') or {}).get('seed') or 0
    scope = DefaultScope.overwrite_default_scope(cfg.default_scope)
    with fork_random_states(), scope:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        yield
