"""``mmdicattn attack``: score a classifier under adversarial attacks."""

from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from rich import box
from rich.console import Console
from rich.table import Column, Table

from mmdicattn.inference.configs import CLASSIFICATION, require_task, task_of
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.data_folders import require_data_folders
from mmdicattn.runtime.launch import launch
from mmdicattn.runtime.runner import running

from .test import check_out, scoring_config
from .test.outputs import Outputs

__all__ = ['attack']


def attack(
    config: ConfigLike,
    checkpoint: str | Path,
    *,
    fgsm_eps: float | str | None = None,
    eps: float | str | None = None,
    steps: int | None = None,
    queries: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, float]:
    """Score a classifier under FGSM, PGD and Square, and print the table.

    A setting left at None is taken from the config's ``test_cfg``, or else
    from ``AttackLoop``.

    Args:
        config: A file, the name of a shipped config, or a ``Config``.
        checkpoint: The weights, which must match the config.
        fgsm_eps: FGSM's largest change to a pixel, such as '4/255'.
        eps: The same for PGD and Square.
        steps: The number of PGD's steps.
        queries: The number of Square's forward passes for an image.
        seed: The seed of PGD's start and Square's search.
        out: A file to write the metrics to, such as ``scores.json``.
        overwrite: Whether to replace a file that this call did not write.
        **options: The arguments of ``train`` from ``work_dir`` on.

    Returns:
        The metrics by name, such as 'accuracy/top1' and 'pgd/top1'.
    """
    arguments = dict(locals(), **options)
    del arguments['options']
    cfg = scoring_config(config, checkpoint, **options)
    require_task(task_of(cfg), 'attack', CLASSIFICATION)
    cfg.test_cfg.type = 'mmdicattn.AttackLoop'
    for name in ('fgsm_eps', 'eps', 'steps', 'queries', 'seed'):
        if arguments[name] is not None:
            cfg.test_cfg[name] = arguments[name]
    if logger := cfg.get('default_hooks', {}).get('logger'):
        logger.interval = 1  # One batch can take minutes.
    out = str(out or '')
    check_out(out, 'metrics')
    require_data_folders(cfg, 'test')
    if out:
        outputs = Outputs('attack', cfg, overwrite)
        outputs.claim(out)
    if options.get('nproc') and cfg.launcher == 'none':
        return launch(attack, arguments)

    with running(cfg, 'test', options.get('device')) as runner:
        metrics = runner.test()
        if is_main_process():
            Console().print(_table(runner.test_loop, metrics))
            if out:
                outputs.dump(metrics, out)
    return metrics


def _table(loop: Any, metrics: dict[str, float]) -> Table:
    table = Table(
        'Attack',
        'Budget',
        Column('Top-1 (%)', justify='right'),
        box=box.MARKDOWN,
        caption=f'{len(loop.dataloader.dataset):,} images',
    )
    eps = f'{loop.eps * 255:g}/255'
    for name, key, budget in [
        ('Clean', 'accuracy', ''),
        ('FGSM', 'fgsm', f'{loop.fgsm_eps * 255:g}/255'),
        ('PGD', 'pgd', f'{eps}, {loop.steps} steps'),
        ('Square', 'square', f'{eps}, {loop.queries} queries'),
    ]:
        table.add_row(name, budget, f'{metrics[f"{key}/top1"]:.2f}')
    return table
