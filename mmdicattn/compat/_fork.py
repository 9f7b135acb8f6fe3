"""Telling the maintained onedl fork from the last OpenMMLab releases."""

from importlib import metadata


def is_forked(project: str) -> bool:
    """The two share their import names, so ask for the package's name."""
    return any(metadata.distributions(name=f'onedl-{project}'))
