"""The one way in which a host's function is replaced."""

from collections.abc import Callable
from functools import wraps
from inspect import getattr_static
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route ``owner.name(...)`` to ``wrapper(original, ...)``, once."""
    original = getattr(owner, name)
    if getattr(original, '_wrapped_by_mmdicattn', False):
        return

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.__dict__['_wrapped_by_mmdicattn'] = True
    # An instance must not pass itself to what took no instance before.
    static = isinstance(
        getattr_static(owner, name), classmethod | staticmethod
    )
    setattr(owner, name, staticmethod(wrapped) if static else wrapped)
