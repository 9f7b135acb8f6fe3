"""Keep text as text in the config that a run writes to its work folder.

mmengine expands ``{{ ... }}`` anywhere in a config that it reads, even in a
class's name. This can go when it escapes what it dumps.
"""

from mmengine.config import Config


def escape(code: str) -> str:
    """In a dump, two braces only ever meet inside a string."""
    return code.replace('{{', r'{\x7b')


def patch() -> None:
    dump = Config.pretty_text.fget
    Config.pretty_text = property(lambda cfg: escape(dump(cfg)))
