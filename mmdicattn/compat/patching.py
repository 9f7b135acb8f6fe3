"""The ways in which we change a library's functions and objects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import metadata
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


@contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Set these attributes, and restore them afterwards."""
    former = {name: vars(owner)[name] for name in values.keys() & vars(owner)}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name in values:
            if name in former:
                setattr(owner, name, former[name])
            else:
                delattr(owner, name)


def combined(ours: type, theirs: type) -> Any:
    """Return a subclass of both. ``theirs`` may be a user's own subclass."""
    if issubclass(theirs, ours):
        return theirs
    if issubclass(ours, theirs):
        return ours
    return type(theirs.__name__, (theirs, ours), {})


def extend(instance: object, ours: type) -> None:
    """Give an object that a library has built the methods of our subclass."""
    object.__setattr__(instance, '__class__', combined(ours, type(instance)))


def is_forked(project: str) -> bool:
    """Whether the onedl fork is installed, which has the same import names."""
    return any(metadata.distributions(name=f'onedl-{project}'))
