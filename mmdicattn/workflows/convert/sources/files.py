"""Reading a model's files from a local folder or the Hugging Face hub."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from mmdicattn.checkpoint.reading import read_checkpoint
from mmdicattn.models.encoder.source import fetch_config

from .source import Tensors

# These are in order of preference. An index lists the shards of a large model.
_WEIGHT_FILES = [
    name + suffix
    for name in ('model.safetensors', 'pytorch_model.bin')
    for suffix in ('', '.index.json')
]
_LFS_POINTER = b'version https://git-lfs'


class Folder:
    """A model's files. With a ``repo``, they are downloaded as needed."""

    def __init__(self, path: Path, repo: str | None = None) -> None:
        self.path, self.repo = path, repo

    @classmethod
    def on_hub(cls, name: str) -> 'Folder':
        repo, _, revision = name.partition('@')
        try:
            return cls(fetch_config(repo, revision or None)[0], repo)
        except ValueError as error:
            raise not_fetched(name, error.__cause__ or error) from error

    def find(self, *names: str) -> Path | None:
        """Return the first that exists, preferring those already here."""
        for name in sorted(names, key=lambda x: not (self.path / x).is_file()):
            if self.repo:
                self._download(self.repo, name)
            if Path(name).name == name and (self.path / name).is_file():
                return self.path / name
        return None

    def require(self, *names: str) -> Path:
        if path := self.find(*names):
            return path
        raise FileNotFoundError(f'{self.repo or self.path} has no {names[0]}.')

    def read_tensors(self) -> Tensors:
        paths = [self.require(*_WEIGHT_FILES)]
        if paths[0].suffix == '.json':
            shards = set(read_json(paths[0])['weight_map'].values())
            paths = [self.require(name) for name in sorted(shards)]
        return {k: v for x in paths for k, v in read_weights(x)[0].items()}

    def _download(self, repo: str, name: str) -> None:
        import huggingface_hub as hub

        commit = self.path.name
        # The cache also remembers the files that the hub lacks.
        if hub.try_to_load_from_cache(repo, name, revision=commit) is not None:
            return
        try:
            hub.hf_hub_download(repo, name, revision=commit)
        except Exception as error:  # The error types vary with the version.
            cause = error if hasattr(error, 'response') else error.__cause__
            response = getattr(cause, 'response', None)
            if getattr(response, 'status_code', None) != 404:
                raise not_fetched(f'{repo}/{name}', error) from error


def not_fetched(name: str, error: BaseException) -> FileNotFoundError:
    cause = str(error).strip().partition('\n')[0]
    return FileNotFoundError(
        f'{name} is not a file or a folder, and cannot be fetched from '
        f'Hugging Face ({cause}). Check the name and the connection, log in '
        'with `hf auth login` if the model is gated, or give a local folder.'
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise _damaged(path, error) from error


def read_weights(path: Path) -> tuple[Tensors, Mapping[str, Any]]:
    """Return a file's tensors, and the meta that mmengine saved with them."""
    import safetensors.torch

    with path.open('rb') as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(
                f'{path} is a git-lfs pointer, not the weights. Run '
                '`git lfs pull` in its folder.'
            )
    if path.suffix == '.safetensors':
        try:
            return safetensors.torch.load_file(path), {}
        except safetensors.SafetensorError as error:
            raise _damaged(path, error) from error
    checkpoint = read_checkpoint(str(path.absolute()))
    nested = (checkpoint.get(key) for key in ('state_dict', 'model'))
    saved = next((x for x in nested if isinstance(x, Mapping)), checkpoint)
    tensors = {
        str(key).removeprefix('module.'): value.detach()
        for key, value in saved.items()
        if isinstance(value, Tensor)
    }
    if not tensors:
        raise ValueError(f'{path} holds no weights.')
    meta = checkpoint.get('meta')
    return tensors, meta if isinstance(meta, Mapping) else {}


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f'{path} is truncated or damaged ({error}).')
