"""TimingHook, on a clock that the test moves."""

from types import SimpleNamespace

import pytest
import torch

from mmdicattn.engine import TimingHook, timing


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(
        timing, 'time', SimpleNamespace(process_time=lambda: now[0])
    )
    return now


def start(step, saved_seconds):
    runner = SimpleNamespace(model=torch.nn.Linear(1, 1), iter=step)
    hook = TimingHook()
    hook.before_run(runner)
    hook.after_load_checkpoint(
        runner, dict(meta=dict(train_seconds=saved_seconds))
    )
    return hook, runner


@pytest.mark.parametrize(
    'step, total', [(5, 43), (0, 3)], ids=['resumed', 'fine-tuned']
)
def test_training_time_leaves_out_validation(clock, step, total):
    hook, runner = start(step, saved_seconds=40)
    for seconds, event in [
        (9, hook.before_train_epoch),
        (1, hook.after_train_iter),
        (9, hook.after_val),
        (2, hook.after_train_iter),
    ]:
        clock[0] += seconds
        event(runner)
    hook.before_save_checkpoint(runner, checkpoint := dict(meta={}))
    assert checkpoint['meta'] == dict(train_seconds=total)


def test_inference_time_is_the_models_mean(clock):
    hook, runner = start(0, saved_seconds=40)
    runner.model.forward = lambda seconds: clock.append(clock.pop() + seconds)
    hook.before_test_epoch(runner)
    for seconds in 1, 3:
        runner.model(seconds)
        clock[0] += 9
    hook.after_test_epoch(runner, metrics := {})
    assert metrics == dict(inference_ms=2000, train_seconds=40)
    assert not runner.model._forward_hooks
