"""Hooks that check the model against its checkpoint and its data."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from mmdicattn.checkpoint.formats import (
    USE_SAVED_CONFIG,
    check_class_order,
    check_format,
    load_strictly,
    stamp,
)
from mmdicattn.compat.pretrained import require_shared_weights
from mmdicattn.registry import HOOKS

from .helpers import checkpointed_model, unwrap_model
from .param_groups import split_groups


@HOOKS.register_module()
class CheckpointFitHook(Hook):
    """Stamp checkpoints, and refuse to test or resume one that does not fit.

    The Runner alone would list the keys, and go on with random weights in
    their place. Fine-tuning with ``load_from`` may still load a part, but
    not nothing.
    """

    def before_save_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.setdefault('meta', {}).update(stamp(unwrap_model(runner)))

    def after_load_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        name = runner._load_from or 'The latest checkpoint'
        check_format(checkpoint, name)
        split_groups(checkpoint)  # The config may lack MergeParamGroupsHook.
        # Only a loop that is about to run has been built.
        loops = runner._train_loop, runner._val_loop, runner._test_loop
        running = next((x for x in loops if isinstance(x, BaseLoop)), None)
        fine_tunes = running is runner._train_loop and not runner._resume
        if running is None or not isinstance(runner, Runner):
            return
        if fine_tunes:
            saved = checkpoint.get('state_dict', checkpoint)
            saved = {k.removeprefix('module.'): x for k, x in saved.items()}
            advice = 'Remove {!r} from the start of its keys.'
            return require_shared_weights(
                unwrap_model(runner), saved, name, advice
            )
        advice = USE_SAVED_CONFIG
        if running is runner._train_loop:
            advice += ' To start a new run, drop --resume.'
        load_strictly(checkpointed_model(runner), checkpoint, name, advice)
        check_class_order(checkpoint, running.dataloader.dataset, name)


@HOOKS.register_module()
class ClassCountHook(Hook):
    """Stop at the start if the head has other classes than the data.

    It also stops a training whose ``drop_last`` leaves it no batch.
    """

    def before_train(self, runner: Runner) -> None:
        loader = runner.train_dataloader
        classes = getattr(loader.dataset, 'metainfo', {}).get('classes')
        head = getattr(unwrap_model(runner), 'head', None)
        outputs = getattr(head, 'num_classes', None)
        if classes and outputs and len(classes) != outputs:
            raise ValueError(
                f'The data has {len(classes)} classes, and the head '
                f'{outputs}. Set model.head.num_classes={len(classes)}.'
            )
        if not len(loader):
            raise ValueError(
                f'The {len(loader.dataset)} training samples do not fill one '
                f'batch of {loader.batch_size} in each process. Lower '
                'train_dataloader.batch_size.'
            )
