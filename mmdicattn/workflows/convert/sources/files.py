"""Reading a model's files from a local folder or the Hugging Face hub."""

import json
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor

from mmdicattn.checkpoint.reading import read_checkpoint

from .source import Tensors

# These are in order of preference. An index lists the shards of a large model.
_WEIGHT_FILES = (
    'model.safetensors',
    'model.safetensors.index.json',
    'pytorch_model.bin',
    'pytorch_model.bin.index.json',
)
_LFS_POINTER = b'version https://git-lfs'


class Folder:
    """A local folder with a config.json and weights."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read_json(self, name: str) -> dict[str, Any]:
        path = self._require(name)
        try:
            data = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(
                f'{path} is truncated or damaged ({error}).'
            ) from error
        if not isinstance(data, dict):
            raise ValueError(f'{path} holds no JSON object.')
        return data

    def read_tensors(self) -> Tensors:
        first = next(filter(self.find, _WEIGHT_FILES), None)
        if first is None:
            raise self._missing_error('model.safetensors or pytorch_model.bin')
        names = [first]
        if first.endswith('.json'):
            shards = self.read_json(first).get('weight_map')
            if not isinstance(shards, dict):
                raise ValueError(f'{first} has no weight_map.')
            names = sorted({str(name) for name in shards.values()})
        tensors: Tensors = {}
        for path in [self._require(name) for name in names]:
            tensors.update(read_weights(path)[0])
        return tensors

    def _require(self, name: str) -> Path:
        if Path(name).name != name or (path := self.find(name)) is None:
            raise self._missing_error(name)
        return path

    def find(self, name: str) -> Path | None:
        path = Path(self.name, name)
        return path if path.is_file() else None

    def find_optional(self, name: str) -> Path | None:
        """Return None only if the model is known to lack the file."""
        return self.find(name)

    def _missing_error(self, name: str) -> Exception:
        return FileNotFoundError(f'The folder {self.name} has no {name}.')


class HubFolder(Folder):
    """One commit of a model on the hub, whose files come as they are needed.

    If the hub does not answer the first request, only the cache is used.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._hub = import_optional('huggingface_hub')
        self._errors = import_optional('huggingface_hub.utils')
        self._repo = name.partition('@')[0]
        self._failure: Exception | None = None

    @cached_property
    def _revision(self) -> str | None:
        """Return the commit, or without the hub the name that was given."""
        hub, errors = self._hub, self._errors
        file = self._repo, 'config.json'
        revision = self.name.partition('@')[2] or None
        try:
            # This asks once, where a download would retry for minutes.
            hub.get_hf_file_metadata(hub.hf_hub_url(*file, revision=revision))
            path = hub.hf_hub_download(*file, revision=revision)
            return Path(path).parent.name
        except errors.EntryNotFoundError:
            raise self._missing_error('config.json') from None
        except errors.RevisionNotFoundError:
            raise FileNotFoundError(
                f'{self._repo} has no revision {revision!r} on the hub.'
            ) from None
        except Exception as error:  # The error types vary with the version.
            self._failure = error
        return revision

    def find(self, name: str) -> Path | None:
        revision = self._revision
        try:
            return Path(
                self._hub.hf_hub_download(
                    self._repo,
                    name,
                    revision=revision,
                    local_files_only=self._failure is not None,
                )
            )
        except self._errors.LocalEntryNotFoundError as error:
            if self._failure is not None:  # The cache may hold another format.
                return None
            self._failure = error
        except self._errors.EntryNotFoundError:
            return None
        except Exception as error:
            self._failure = error
        raise self._missing_error(name) from self._failure

    def find_optional(self, name: str) -> Path | None:
        path = self.find(name)
        if path is None and self._failure is not None:
            # The cache remembers the files that the hub said it lacks.
            cached = self._hub.try_to_load_from_cache
            if cached(self._repo, name, revision=self._revision) is None:
                raise self._missing_error(name)
        return path

    def _missing_error(self, name: str) -> Exception:
        errors, failure = self._errors, self._failure
        if failure is None:
            return FileNotFoundError(f'{self.name} on the hub has no {name}.')
        if isinstance(failure, errors.GatedRepoError):
            return ValueError(
                'The model is gated. Ask for access on its page of the '
                'Hugging Face hub, and log in with `hf auth login`.'
            )
        unknown = errors.RepositoryNotFoundError, errors.HFValidationError
        if isinstance(failure, unknown):
            return FileNotFoundError(
                f'{self.name} is not a file, a folder or a model on the '
                'Hugging Face hub. Check the spelling, or log in with '
                '`hf auth login` if the model is private.'
            )
        cause = str(failure.__cause__ or failure).strip().partition('\n')[0]
        return FileNotFoundError(
            f'{self.name} is not a file or a folder, and its {name} is not '
            f'cached and cannot be fetched from the Hugging Face hub ({cause})'
            '. Check the name and the connection, or give a local folder.'
        )


def import_optional(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(
            f'Reading it needs {module.split(".")[0]} ({error}). Install it '
            'with: pip install huggingface_hub safetensors timm'
        ) from error


def read_weights(path: Path) -> tuple[Tensors, Mapping[str, Any]]:
    """Return a file's tensors, and the meta that mmengine saved with them."""
    with path.open('rb') as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(
                f'{path} is a git-lfs pointer, not the weights. Run '
                '`git lfs pull` in its folder.'
            )
    if path.suffix == '.safetensors':
        return _read_safetensors(path), {}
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


def _read_safetensors(path: Path) -> Tensors:
    try:
        return import_optional('safetensors.torch').load_file(path)
    except import_optional('safetensors').SafetensorError as error:
        raise ValueError(
            f'{path} is truncated or damaged ({error}). Delete it, and copy '
            'or download it again.'
        ) from error
