"""Hooks that check the model against its checkpoint and its data."""

from collections.abc import Iterator
from itertools import chain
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
from mmdicattn.compat.stock_runner import NeedsOurRunner
from mmdicattn.inference.configs import DETECTION, task_of
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.models.encoder import TimmEncoder
from mmdicattn.ranks import on_first_rank
from mmdicattn.registry import HOOKS

from .helpers import checkpointed_model, unwrap_model
from .param_groups import split_groups
from .run_identity import data_identity, differences, was_trained_on

_NEW_RUN = 'To start a new run, drop --resume or give another --work-dir.'


@HOOKS.register_module()
class CheckpointFitHook(NeedsOurRunner):
    """Stamp checkpoints, and refuse to test or resume one that does not fit.

    The Runner alone would list the keys, and continue with random weights in
    their place. Fine-tuning with ``load_from`` may still load a part, but
    not nothing. A resumed checkpoint must also be of the same model, classes
    and data.
    """

    _train_data: dict[str, Any] | None = None

    def before_run(self, runner: Runner) -> None:
        if isinstance(runner._train_loop, BaseLoop):
            dataset = runner.train_dataloader.dataset
            self._train_data = on_first_rank(lambda: data_identity(dataset))
            _check_encoder_input(runner)
            _record_encoder(runner)

    def before_train(self, runner: Runner) -> None:
        _record_encoder(runner)  # Its weights' commit is known by now.

    def before_save_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        meta = checkpoint.setdefault('meta', {})
        meta.update(stamp(unwrap_model(runner)), train_data=self._train_data)
        if spec := _spec_of(runner, meta):
            meta['mmdicattn']['spec'] = spec.to_json()

    def after_load_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        name = runner._load_from or 'The checkpoint'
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
        resumes = running is runner._train_loop
        advice = (
            f'{USE_SAVED_CONFIG} {_NEW_RUN}' if resumes else USE_SAVED_CONFIG
        )
        load_strictly(checkpointed_model(runner), checkpoint, name, advice)
        check_class_order(checkpoint, running.dataloader.dataset, name)
        meta = checkpoint.get('meta') or {}
        spec, trained = _spec_of(runner, meta), ModelSpec.from_checkpoint(meta)
        if spec and not resumes:
            spec.check_same_input(trained, name)
        if not resumes and on_first_rank(
            lambda: was_trained_on(meta, running.dataloader.dataset)
        ):
            runner.logger.warning(
                f'{name} was trained on some of these samples, so its scores '
                'on new data will be lower.'
            )
        if resumes and (data := self._train_data):
            found = chain(
                differences(runner, meta, data), _other_bands(trained, spec)
            )
            if reason := on_first_rank(lambda: next(found, None)):
                raise ValueError(
                    f'{name} is of another run: {reason}. {_NEW_RUN} To start '
                    'from its weights, also set load_from to it.'
                )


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


def _encoder_of(runner: Runner) -> TimmEncoder | None:
    backbone = getattr(unwrap_model(runner), 'backbone', None)
    return backbone if isinstance(backbone, TimmEncoder) else None


def _record_encoder(runner: Runner) -> None:
    """Let the config that checkpoints store be built without any hub."""
    settings = (runner.cfg.get('model') or {}).get('backbone')
    if settings and (encoder := _encoder_of(runner)):
        settings.update(encoder.source)


def _check_encoder_input(runner: Runner) -> None:
    encoder = _encoder_of(runner)
    if not (encoder and encoder.mean and (spec := _spec_of(runner, {}))):
        return
    mean, std, is_rgb = spec.normalisation
    given = [mean or [0] * 3, std or [1] * 3]
    if not is_rgb and not spec.bands.dtype:
        raise ValueError(
            "TimmEncoder takes RGB. Set the data preprocessor's bgr_to_rgb, "
            'or in mmpretrain its to_rgb, to True.'
        )
    if given != [[*encoder.mean], [*(encoder.std or ())]]:
        raise ValueError(
            f'The data preprocessor has mean={given[0]} and std={given[1]}. '
            'Give model.backbone the same, so that it can undo them and apply '
            "its weights' own, or mean=None to take its input as it is."
        )


def _other_bands(*specs: ModelSpec | None) -> Iterator[str]:
    old, new = (x and (x.bands.numbers, x.bands.bits) for x in specs)
    if old and new and old != new:
        yield 'it read other bands, or at another bit depth'


def _spec_of(runner: Runner, meta: dict[str, Any]) -> ModelSpec | None:
    """Return None if the config does not say how to prepare an input."""
    cfg = runner.cfg.to_dict()
    # Test-time augmentation wraps the model.
    cfg['model'] = cfg.get('model', {}).get('module', cfg.get('model'))
    if not cfg['model'] or task_of(cfg) == DETECTION:
        return None
    try:
        return ModelSpec.from_config(cfg, meta.get('dataset_meta'))
    except ValueError:
        return None
