"""Reading a checkpoint, and refusing one that does not fit the model."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.runner import CheckpointLoader
from torch import nn

from ..layers import DicAttn, _settings

_CURE = 'Use the config that training wrote beside the checkpoint.'


def read_checkpoint(path: str) -> dict[str, Any]:
    try:
        checkpoint = CheckpointLoader.load_checkpoint(path, map_location='cpu')
    except FileNotFoundError:
        raise FileNotFoundError(f'There is no checkpoint {path}.') from None
    except (pickle.UnpicklingError, EOFError, OSError, RuntimeError) as error:
        lines = str(error).splitlines() or ['it is empty']
        # torch buries the cause under advice to turn safe loading off.
        cause = next((x for x in lines if 'Unsupported' in x), lines[0])
        raise ValueError(
            f'{path} is damaged, or holds more than weights and plain data: '
            f'{cause.split(". ")[0].strip()}. Copy or save it again.'
        ) from error
    if not isinstance(checkpoint, dict):
        raise ValueError(f'{path} holds no state dict. {_CURE}')
    return checkpoint


def load_weights(model: nn.Module, path: str) -> dict[str, Any]:
    """Load every weight of the model, and return the checkpoint's meta."""
    checkpoint = read_checkpoint(path)
    saved = checkpoint.get('state_dict', checkpoint)
    nn.modules.utils.consume_prefix_in_state_dict_if_present(saved, 'module.')
    if problem := _other_coder(model, saved) or _load(model, saved):
        raise ValueError(f'{path} does not fit the config: {problem}. {_CURE}')
    return checkpoint.get('meta', {})


def _other_coder(model: nn.Module, saved: Mapping[str, Any]) -> str | None:
    for name, layer in model.named_modules():
        record = saved.get(f'{name}._extra_state')
        if isinstance(layer, DicAttn) and record is not None:
            changed = _settings.differences(
                _settings.unpack(record), layer._coder_settings()
            )
            # Other steps solve the same problem: the layer only warns.
            changed.pop('steps', None)
            if changed:
                return f'{name} has {"; ".join(changed.values())}'
    return None


def _load(model: nn.Module, saved: Mapping[str, Any]) -> str | None:
    try:
        missing, unexpected = model.load_state_dict(saved, strict=False)
    except RuntimeError as error:  # A heading, then a line for each shape.
        return str(error).splitlines()[:2][-1].strip(' \t.')
    if missing:
        return f'it lacks {_some(missing)}'
    # A spare head does no harm, but a dropped part of the backbone does.
    if dropped := [key for key in unexpected if key.startswith('backbone.')]:
        return f'the model has no place for {_some(dropped)}'
    return None


def _some(keys: Sequence[str]) -> str:
    return keys[0] + (f' and {len(keys) - 1} more' if keys[1:] else '')
