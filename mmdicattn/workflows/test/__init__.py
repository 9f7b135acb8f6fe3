"""``mmdicattn test``: score a checkpoint, and save or draw its predictions."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process

from mmdicattn.engine.distinct_names import DistinctNamesHook
from mmdicattn.inference.configs import (
    CLASSIFICATION,
    DETECTION,
    SEGMENTATION,
    head_of,
    require_task,
    scored_split,
    task_of,
)
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.data_folders import require_data_folders
from mmdicattn.runtime.launch import launch
from mmdicattn.runtime.runner import require_checkpoint, runner_config, running

from .outputs import Outputs, Predictions
from .report import Report
from .setup import checkpoint_config, use_scale

__all__ = ['test']

_SUFFIXES = {
    'pred': ('.pkl', '.pickle'),
    'metrics': ('.json', '.yaml', '.yml', '.pkl', '.pickle'),
}


def test(
    config: ConfigLike | None,
    checkpoint: str | Path,
    images: str | Path | None = None,
    masks: str | Path | None = None,
    *,
    class_property: str | None = None,
    out: str | Path | None = None,
    out_item: str | None = None,
    scale: float | None = None,
    whole: bool = False,
    memory: int | None = None,
    report: str | Path | bool = False,
    note: str = '',
    tta: bool = False,
    show: bool = False,
    show_dir: str | Path | None = None,
    interval: int = 1,
    wait_time: float = 2,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score a checkpoint, as ``mmdicattn test`` does.

    Args:
        config: A file, the name of a shipped config, or a ``Config``. With
            None, it is the one that the checkpoint records.
        checkpoint: The weights, which must match the config.
        images: A folder to score in place of the config's test set. A
            classifier's holds a folder for each class.
        masks: The folder of their masks, if they are not in the first. They
            must be encoded as the training's were. Drawn labels match the
            model's classes by name.
        class_property: As for ``new_config``. Defaults to the training's.
        out: A folder for a segmenter's label maps, or else a file.
        out_item: What ``out`` gets: 'metrics' or, by default, 'pred'.
        scale: Resize a segmenter's images by this factor, and score them in
            tiles. Defaults to what the config does.
        whole: Resize each of ``images`` whole, whatever its size.
        memory: The MiB that a tile may take. Defaults to 512.
        report: Write a page of the model's errors to this file, or if True to
            ``report.html`` in the work folder, with a number if that is taken.
        note: What the page says of the checkpoint, below its name.
        tta: Whether to average over test-time augmentations.
        show: Whether to show the predictions in a window.
        show_dir: A folder to draw the predictions into.
        interval: Draw one image in so many. Defaults to 1.
        wait_time: The seconds that each window stays open. Defaults to 2.
        overwrite: Whether to replace files that this call did not write.
        **options: The arguments of ``train`` from ``work_dir`` on.

    Returns:
        The metrics by name.
    """
    arguments = dict(locals(), **options)
    del arguments['options']
    if show_dir and options.pop('nproc', None):
        print(
            'Only one process can draw, so --show-dir overrides --nproc.',
            file=sys.stderr,
        )
    if config is None or images is not None:
        asks = scale is None and not whole
        config = checkpoint_config(
            config, checkpoint, images, masks, asks, class_property
        )
    cfg = scoring_config(config, checkpoint, **options)
    task, split = task_of(cfg), scored_split(cfg)
    is_tiled = use_scale(cfg, scale, memory)
    is_bgr = (
        bool(report)
        and task != DETECTION
        and not ModelSpec.from_config(cfg).is_rgb
    )
    if scale is not None and tta:
        raise ValueError('--tta has scales of its own, so drop --scale.')
    writes_images = show or show_dir or (out and out_item != 'metrics')
    if writes_images and is_tiled:
        raise ValueError(
            'This config is scored tile by tile. For its label maps and '
            'pictures, use `mmdicattn predict`, which gives the same labels.'
        )
    if out_item and not out:
        raise ValueError('--out-item needs --out, the file to write.')
    if show or show_dir:
        _enable_drawing(
            cfg, tta, show=show, wait_time=wait_time, interval=interval
        )
    if tta:
        _enable_tta(cfg)
    out, out_item = str(out or ''), out_item or 'pred'
    if out and out_item == 'pred' and task == SEGMENTATION:
        _enable_label_maps(cfg, out)
        out = ''
    check_out(out, out_item)
    page = (
        Path(cfg.work_dir, 'report.html')
        if report is True
        else Path(report or '')
    )
    if report and (page.suffix != '.html' or task == DETECTION):
        raise ValueError(
            '--report writes an .html file for a segmenter or a classifier, '
            f'got {page}.'
        )
    require_data_folders(cfg, 'test')

    # A config may ask mmseg's metrics for label maps too.
    mappers = [x for x in _metrics(cfg) if x.get('output_dir')]
    if out or mappers or show_dir or report:
        folders = [Path(metric.pop('output_dir')) for metric in mappers]
        outputs = Outputs('test', cfg, overwrite)
        for folder in folders:
            outputs.claim_label_maps(folder)
        if show_dir:
            outputs.claim_drawings(Path(show_dir), by_stem=bool(mappers))
        if report is True:
            arguments['report'] = page = outputs.default_file(page)
        outputs.claim(*filter(None, [out, page if report else None]))
    if options.get('nproc') and cfg.launcher == 'none':
        return launch(test, arguments)

    with ExitStack() as stack:
        # The hosts write into scratch folders, which are moved on success.
        for index, mapper in enumerate(mappers):
            scratch = stack.enter_context(outputs.files(folders[index]))
            mapper.output_dir = str(scratch)
        if show_dir:
            scratch = stack.enter_context(outputs.files(show_dir))
            stack.enter_context(_drawing_into(cfg, scratch))
        runner = stack.enter_context(
            running(cfg, 'test', options.get('device'))
        )
        if out and out_item == 'pred':
            runner.test_evaluator.metrics.append(Predictions(out, outputs))
        if report:
            metric = Report(
                outputs, page, str(checkpoint), split, is_bgr, note
            )
            metric.dataset_meta = runner.test_evaluator.dataset_meta
            runner.test_evaluator.metrics.append(metric)
        if mappers or show_dir:
            runner.register_hook(DistinctNamesHook(bool(mappers)))
        if show_dir and runner.world_size > 1:
            runner.logger.warning(
                "Only the first process's images are drawn. Test without a "
                'launcher to draw them all.'
            )
        metrics = runner.test()
        if report:
            runner.logger.info(f'The report is {page}')
        if out_item == 'metrics' and is_main_process():
            outputs.dump(metrics, out)
    return metrics


def scoring_config(
    config: ConfigLike, checkpoint: str | Path, **options: Any
) -> Config:
    """Return the config with which ``test`` or ``attack`` starts."""
    cfg = runner_config(config, 'test', **options)
    cfg.load_from, cfg.resume = require_checkpoint(checkpoint), False
    return cfg


def check_out(out: str, item: str) -> None:
    """Refuse an output file whose format cannot hold the item."""
    if item not in _SUFFIXES:
        raise ValueError(
            f"out_item must be 'pred' or 'metrics', got {item!r}."
        )
    if out and not out.endswith(suffixes := _SUFFIXES[item]):
        raise ValueError(f'--out must end in one of {suffixes}, got {out}.')


def _enable_tta(cfg: Config) -> None:
    if 'tta_model' not in cfg or 'tta_pipeline' not in cfg:
        raise ValueError(
            '--tta needs tta_model and tta_pipeline in the config.'
        )
    cfg.model = dict(cfg.tta_model, module=cfg.model)
    cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline


def _enable_label_maps(cfg: Config, folder: str) -> None:
    head = head_of(dict(model=cfg.model.get('module', cfg.model)))
    if head.get('num_classes', 0) > 256:
        raise ValueError(
            "mmseg's label maps hold 256 classes at most. Use `mmdicattn "
            'predict` in place of --out.'
        )
    _metrics(cfg)[0].output_dir = folder


def _metrics(cfg: Config) -> list[Any]:
    metrics = cfg.test_evaluator
    if isinstance(metrics, dict):
        metrics = metrics.get('metrics', metrics)  # An Evaluator's own list.
    return list(metrics) if isinstance(metrics, list | tuple) else [metrics]


def _enable_drawing(cfg: Config, tta: bool, **hook_options: Any) -> None:
    task = task_of(cfg)
    require_task(task, 'Drawing', SEGMENTATION, CLASSIFICATION, DETECTION)
    hook = cfg.get('default_hooks', {}).get('visualization')
    if hook is None:
        raise ValueError(
            '--show and --show-dir need default_hooks.visualization in the '
            'config.'
        )
    hook.update(hook_options)
    if task != CLASSIFICATION:
        hook.draw = True
    elif tta:
        raise ValueError(
            'mmpretrain cannot draw predictions under --tta. Drop one of the '
            'two flags.'
        )
    else:
        hook.enable = True
        # mmpretrain gives a short last batch the numbers of earlier images.
        cfg.test_dataloader.batch_size = 1


@contextmanager
def _drawing_into(cfg: Config, folder: Path) -> Iterator[None]:
    if (task := task_of(cfg)) == DETECTION:
        cfg.default_hooks.visualization.test_out_dir = str(folder)
    elif task == SEGMENTATION:
        cfg.visualizer.save_dir = str(folder)
    else:
        cfg.default_hooks.visualization.out_dir = str(folder)
    yield
    # mmseg's visualizer adds the config and the scores, which the log has.
    for path in *folder.glob('vis_data/*.py'), *folder.glob('vis_data/*.json'):
        path.unlink()
