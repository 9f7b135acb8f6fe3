"""Reading a pretrained ViT, whichever library saved it."""

from pathlib import Path

from mmengine.config import Config

from ._folders import Folder, HubFolder
from ._source import Source
from ._transformers import read_transformers

__all__ = ['Source', 'read_source']


def read_source(name: str, config: Config | None = None) -> Source:
    folder = Folder(name) if Path(name).is_dir() else HubFolder(name)
    return read_transformers(folder, folder.read_json('config.json'))
