"""Give our Runner's methods to a Runner that a stock script has built.

mmseg's ``test.py`` ignores ``runner_type``, and a stored config may not have
it. So the hooks that need our Runner ask for it. They cannot wait for
``before_run``: by then the stock Runner has written its config over whatever
had that name.
"""

from collections.abc import Callable

from mmengine import RUNNERS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from .patching import extend, wrap


class NeedsOurRunner(Hook):
    """A Runner that is built with such a hook becomes ``mmdicattn.Runner``."""

    def __init__(self) -> None:
        wrap(Runner, 'dump_config', _dump_config)


def _dump_config(original: Callable[[Runner], None], runner: Runner) -> None:
    """This is the last step of building a Runner."""
    if any(isinstance(hook, NeedsOurRunner) for hook in runner.hooks):
        extend(runner, RUNNERS.get('mmdicattn.Runner'))
        runner.dump_config()
    else:
        original(runner)
