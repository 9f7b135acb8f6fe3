"""Reading a pretrained ViT, whichever library saved it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmdicattn.models.encoder.source import find_source, is_architecture

from .files import Folder, not_fetched, read_json
from .openmmlab import read_openmmlab
from .source import Source, checked_source, reject, rename, statistics
from .transformers import read_transformers

_HUB_NAME = re.compile(r'(hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*(@.+)?)')
_TIMM_NAME = re.compile(r'\w[\w.-]*')
_SUFFIXES = ('.pth', '.pt', '.bin', '.ckpt', '.safetensors', '.py', '.json')


def read_source(name: str, config: Config | None = None) -> Source:
    """Read a checkpoint, a folder, or a model by its hub or timm name.

    Args:
        name: A path that exists is preferred to a name.
        config: The trusted config of an mmseg or mmpretrain checkpoint.
            Defaults to the one that the checkpoint records.
    """
    try:
        return _read(name, config)
    except ValueError as error:
        raise ValueError(f'Cannot convert {name}. {error}') from error
    except (LookupError, TypeError, AttributeError, AssertionError) as error:
        advice = ' Give its config as --source-config.' * Path(name).is_file()
        raise ValueError(
            f'Cannot convert {name}. Its config cannot be understood, or does '
            f'not match its weights ({error!r}).{advice}'
        ) from error


def _read(name: str, config: Config | None) -> Source:
    if not name or '://' in name:
        raise ValueError('Give a name, or the path of a local file or folder.')
    path = Path(name.removeprefix('local-dir:')).expanduser()
    if path.is_file():
        if path.suffix in ('.py', '.json'):
            raise ValueError(
                'Give the checkpoint or its folder, not a config.'
            )
        return read_openmmlab(path, config)
    on_hub = _HUB_NAME.fullmatch(name)
    is_name = on_hub or _TIMM_NAME.fullmatch(name)
    if not path.is_dir() and (not is_name or name.endswith(_SUFFIXES)):
        raise FileNotFoundError(f'There is no file or folder {path}.')
    if config is not None:
        raise ValueError(
            '--source-config is for a checkpoint file of mmseg or mmpretrain, '
            'and this is not a file.'
        )
    if path.is_dir():
        if not (path / 'config.json').exists() and any(path.glob('*.pth')):
            raise ValueError('Name one of the .pth files in this folder.')
        folder, name = Folder(path), str(path.absolute())
    elif on_hub:
        folder, name = Folder.on_hub(on_hub[2]), f'hf-hub:{on_hub[2]}'
    else:
        return _read_timm(name)
    saved = read_json(folder.require('config.json'))
    if 'architecture' in saved:
        return _read_timm(name)
    if 'model_type' in saved:
        return read_transformers(folder, saved)
    raise ValueError('Its config.json is not one of transformers or timm.')


def _read_timm(name: str) -> Source:
    import timm  # It is slow to import.

    try:
        architecture, args, weights = find_source(name)
    except ValueError as error:
        if error.__cause__ and is_architecture(name):  # The download failed.
            raise not_fetched(name, error.__cause__) from error
        raise
    with torch.device('meta'):  # A refusal need not wait for the download.
        _check_plain(timm.create_model(architecture, **args))
    try:
        model: Any = timm.create_model(weights, pretrained=True, **args)
    except Exception as error:  # Each library has errors of its own.
        cause = ' '.join(str(error).split())
        raise ValueError(f'timm cannot load its weights: {cause}') from error
    stem, card = model.patch_embed, model.pretrained_cfg
    args = dict(
        args,
        img_size=stem.img_size,
        patch_size=stem.patch_size[0],
        in_chans=stem.proj.in_channels,
        embed_dim=model.embed_dim,
        depth=len(model.blocks),
        proj_bias=True,  # The fit adjusts the MLP's.
    )
    state, others = rename(model.state_dict(), '', {})
    return replace(
        checked_source(state, others, args, architecture),
        statistics=statistics(card['mean'], card['std'], 255),
    )


def _check_plain(model: Any) -> None:
    from timm.layers import Attention, PatchEmbed
    from timm.models.vision_transformer import Block, VisionTransformer

    def require(module: Any, kind: type) -> None:
        name = type(module).__name__
        reject({f"timm's {name}": not isinstance(module, kind)})

    require(model, VisionTransformer)
    require(model.patch_embed, PatchEmbed)
    require(model.blocks[0], Block)
    require(model.blocks[0].attn, Attention)
    require(model.blocks[0].norm1, torch.nn.LayerNorm)
    reject({'no learned positions': model.pos_embed is None})
    reject({'oblong patches': len(set(model.patch_embed.patch_size)) > 1})
