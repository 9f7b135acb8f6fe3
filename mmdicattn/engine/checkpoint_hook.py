"""Keeping an intact last and best checkpoint, whenever a run is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmdicattn.checkpoint.formats import load_strictly
from mmdicattn.checkpoint.reading import load_safely, read_checkpoint
from mmdicattn.compat.patching import replaced
from mmdicattn.ranks import on_first_rank

from .helpers import unwrap_model
from .mean_pixel_accuracy import MeanPixelAccuracyHook
from .run_identity import validation_digest

# The message hub's key for the validation that gave the best scores.
_SCORED_ON = 'best_scored_on'


class _Best(NamedTuple):
    path: str
    score: float
    scored_on: str | None


class SafeCheckpointHook(CheckpointHook):
    """What ``mmdicattn.Runner`` makes of a config's ``CheckpointHook``.

    mmengine deletes the old file before it writes the new one. Here the old
    one goes last, and a new best takes the place of the old one, so that there
    are never two. If the validation has changed since a resumed run found its
    best, that file is scored again.
    """

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if not self.save_best or runner.val_loop is None:
            return
        validation = on_first_rank(lambda: validation_digest(runner))
        for metric in self.key_indicators:
            self._restore_best(runner, metric, validation)
        runner.message_hub.update_info(_SCORED_ON, validation)

    def _save_checkpoint_with_step(self, *args: Any, **kwargs: Any) -> None:
        with self._removing_afterwards():
            super()._save_checkpoint_with_step(*args, **kwargs)

    def _save_best_checkpoint(self, runner: Runner, metrics: Any) -> None:
        def save(out_dir: str, filename: str, *args: Any, **kw: Any) -> None:
            # mmengine has just asked to remove the best that this supersedes.
            old = Path(outdated[-1]) if outdated else None
            if filename.startswith('best_') and old and old.is_file():
                save_checkpoint(out_dir, old.name, *args, **kw)
                old.replace(Path(out_dir, filename))
            else:
                save_checkpoint(out_dir, filename, *args, **kw)

        save_checkpoint = runner.save_checkpoint
        with (
            self._removing_afterwards() as outdated,
            replaced(runner, save_checkpoint=save),
        ):
            super()._save_best_checkpoint(runner, metrics)

    @contextmanager
    def _removing_afterwards(self) -> Iterator[list[str]]:
        """Yield the files that mmengine has meanwhile asked to remove."""
        backend = self.file_backend
        with replaced(self, file_backend=(postponing := _Postponing(backend))):
            yield postponing.outdated
        # A run that went back to an earlier step writes some names again.
        current = {
            self.last_ckpt,
            getattr(self, 'best_ckpt_path', None),
            *getattr(self, 'best_ckpt_path_dict', {}).values(),
        }
        for path in {*postponing.outdated} - current:
            if backend.isfile(path):
                backend.remove(path)

    def _restore_best(
        self, runner: Runner, metric: str, validation: str
    ) -> None:
        # mmengine's keys name the metric only if it follows several.
        suffix = f'_{metric}' if self.key_indicators[1:] else ''
        keys = f'best_ckpt{suffix}', f'best_score{suffix}'
        best = on_first_rank(partial(self._find_best, runner, *keys))
        if best and best.scored_on != validation:
            best = best._replace(score=_score(runner, best.path, metric))
        for index, key in enumerate(keys):
            if best:
                runner.message_hub.update_info(key, best[index])
            else:  # A score without its file would stop the next best's save.
                runner.message_hub.pop_info(key)
        if suffix:
            self.best_ckpt_path_dict[metric] = best and best.path
        else:
            self.best_ckpt_path = best and best.path

    def _find_best(
        self, runner: Runner, file_key: str, score_key: str
    ) -> _Best | None:
        """Return this run's best file in this folder.

        A resumed checkpoint names the best file of its time. Since then the
        folder may have been copied, or a better file saved just before a kill.
        """
        if runner.iter == 0:
            return None
        info, step = runner.message_hub.runtime_info, runner.iter
        # The hook will delete this file, so it must be a best one.
        name = Path(info.get(file_key, '')).name
        name = name if name.startswith('best_') else ''
        for path in sorted(Path(self.out_dir).glob('best_*')):
            if path.name == name or not path.exists():
                continue
            saved_at, saved = _step_and_state(path)
            is_successor = (
                saved_at >= step
                and saved.get('experiment_name') == info.get('experiment_name')
                and Path(saved.get(file_key, '')).name == path.name
            )
            if is_successor:
                if name:
                    path.with_name(name).unlink(missing_ok=True)
                name, step, info = path.name, saved_at, saved
        file = self.file_backend.join_path(self.out_dir, name)
        if name and score_key in info and self.file_backend.isfile(file):
            return _Best(file, info[score_key], info.get(_SCORED_ON))
        return None


class _Postponing:
    """A file backend that only notes what it is asked to remove."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.outdated: list[str] = []

    def remove(self, path: str) -> None:
        self.outdated.append(path)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _step_and_state(path: Path) -> tuple[int, dict[str, Any]]:
    """Return the step at which a file was saved, and its run's state."""
    try:
        saved = load_safely(path)
        return saved['meta']['iter'], saved['message_hub']['runtime_info']
    except Exception:  # It is damaged, or someone else's file.
        return -1, {}


def _score(runner: Runner, path: str, metric: str) -> float:
    """Validate a checkpoint, unseen by the hooks that log and save."""
    model = unwrap_model(runner)
    own = {name: x.clone() for name, x in model.state_dict().items()}
    load_strictly(model, on_first_rank(lambda: read_checkpoint(path)), path)
    hooks = [x for x in runner.hooks if isinstance(x, MeanPixelAccuracyHook)]
    with replaced(runner, _hooks=hooks):
        metrics = runner.val_loop.run()
    model.load_state_dict(own)
    name = next(iter(metrics)) if metric == 'auto' else metric
    runner.logger.warning(
        f'{Path(path).name} may have been scored on another validation set. '
        f'On this one its {name} is {metrics[name]:.2f}, the score to beat.'
    )
    return metrics[name]
