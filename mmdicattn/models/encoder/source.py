"""Finding a timm model's architecture and weights, by its name or folder."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mmdicattn.validation import require_packages

_ON_HUB = re.compile(r'hf[-_]hub:([\w.-]+/[\w.-]+)(?:@(.+))?')
_WEIGHTS = 'model.safetensors', 'pytorch_model.bin'
_TIMEOUT = 8  # Seconds


class Source(NamedTuple):
    """The arguments of ``TimmEncoder`` that say which model it is."""

    model_name: str  # An architecture, which timm builds without any file.
    model_args: dict[str, Any]
    pretrained: str  # A folder, or a hub's name with its commit.


def is_architecture(name: str) -> bool:
    """Whether it is a name of timm's, and so needs no file to be built."""
    require_packages('A pretrained encoder', 'timm')
    import timm  # It is slow to import.

    if not (re.fullmatch(r'\w[\w.-]*', name) and timm.is_model(name)):
        return False
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # The tag is unknown.
        raise ValueError(f'{name} is not a model of timm. {error}') from None
    return True


def find_source(name: str) -> Source:
    """Read the ``config.json`` of a timm name, ``hf-hub:`` name or folder."""
    is_known = is_architecture(name)
    import timm
    from timm.models._hub import load_model_config_from_path

    if is_known:
        known = timm.get_pretrained_cfg(name)
        if not (known and known.has_weights):
            raise ValueError(
                f'timm has no weights for {name}. Choose another model, or '
                'set pretrained=False for random ones.'
            )
        if not known.hf_hub_id:  # timm downloads these from their authors.
            return Source(name, {}, name)
        _, pinned = fetch_config(known.hf_hub_id, None)
        return Source(name, {}, pinned)
    if match := _ON_HUB.fullmatch(name):
        folder, pinned = fetch_config(*match.groups())
    else:
        folder = Path(name.removeprefix('local-dir:')).expanduser().absolute()
        pinned = f'local-dir:{folder}'
        if not (folder / 'config.json').is_file():
            raise ValueError(
                f"{name} is neither a model of timm, such as 'resnet18', nor "
                "a name such as 'hf-hub:timm/resnet18.a1_in1k', nor a folder "
                'with a config.json.'
            )
    try:
        settings, architecture, args = load_model_config_from_path(folder)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The config.json of {name} is not one of timm's. Hugging Face "
            "has timm's copy of most models, under timm/."
        ) from error
    if not is_architecture(architecture):
        raise ValueError(
            f'{name} is a {architecture}, which timm {timm.__version__} '
            'lacks. Upgrade timm.'
        )
    channels, *size = settings.get('input_size') or (3,)
    if channels != 3:
        args.setdefault('in_chans', channels)
    if size and settings.get('fixed_input_size'):
        args.setdefault('img_size', tuple(size))
    args.pop('num_classes', None)
    return Source(architecture, args, pinned)


def fetch_weights(source: Source) -> None:
    """Download them ahead of timm, which then finds them in the cache."""
    import huggingface_hub as hub

    if match := _ON_HUB.fullmatch(source.pretrained):
        # timm tries the other formats, and reports any failure.
        with suppress(Exception):
            hub.hf_hub_download(match[1], _WEIGHTS[0], revision=match[2])


def fetch_config(repo: str, revision: str | None) -> tuple[Path, str]:
    """Return its folder and the pinned name. A cached model needs no hub."""
    import huggingface_hub as hub

    def cached(file: str) -> str | None:
        path = hub.try_to_load_from_cache(repo, file, revision=revision)
        return path if isinstance(path, str) else None

    path = cached('config.json')
    if not (path and any(map(cached, _WEIGHTS))):
        try:
            # A download would retry for half a minute before it gave up.
            url = hub.hf_hub_url(repo, 'config.json', revision=revision)
            hub.get_hf_file_metadata(url, timeout=_TIMEOUT)
            path = hub.hf_hub_download(repo, 'config.json', revision=revision)
        except Exception as error:  # Its HTTP library's have no other base.
            cause = str(error).strip().partition('\n')[0].rstrip('.')
            raise ValueError(
                f'Cannot download {repo} from Hugging Face '
                f'({cause or type(error).__name__}). Check the name and the '
                'network. Or copy its config.json and model.safetensors to a '
                'local folder, and give that as --encoder or as the '
                "backbone's `pretrained`. Or train from scratch, with "
                '--backbone pyramid.'
            ) from error
    folder = Path(path).parent  # The cache names it after the commit.
    return folder, f'hf-hub:{repo}@{folder.name}'
