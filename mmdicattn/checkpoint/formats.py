"""A checkpoint's format version, and whether it matches a model."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from mmdicattn.io.problems import abbreviate
from mmdicattn.layers import DicAttn, coder_settings

# Raise it when an earlier release would misread a checkpoint, and add one of
# the new format to tests/checkpoint/stored. One without a stamp is format 0.
FORMAT = 2
USE_SAVED_CONFIG = 'Use the config that training wrote beside the checkpoint.'


def stamp(model: nn.Module | None = None) -> dict[str, Any]:
    """Return our entry of ``meta``, with the heads that no shape shows."""
    heads = {} if model is None else _heads(model)
    return dict(mmdicattn=dict(format=FORMAT, num_heads=heads))


def check_format(checkpoint: Mapping[str, Any], name: str) -> None:
    if (found := _stamp_of(checkpoint).get('format', 0)) > FORMAT:
        raise ValueError(
            f'{name} has format {found}, and this mmdicattn reads up to '
            f'{FORMAT}. Upgrade mmdicattn.'
        )


def load_strictly(
    model: nn.Module,
    checkpoint: Mapping[str, Any],
    name: str,
    advice: str = USE_SAVED_CONFIG,
) -> None:
    """Load every weight of the model, or name the first difference."""
    saved = checkpoint.get('state_dict', checkpoint)
    nn.modules.utils.consume_prefix_in_state_dict_if_present(saved, 'module.')
    problem = (
        next(_mixer_mismatches(model, saved), None)
        or next(_head_mismatches(model, checkpoint), None)
        or _load_state_dict(model, saved)
    )
    if problem:
        raise ValueError(
            f'{name} does not fit the config: {problem}. {advice}'
        )


def _stamp_of(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    return (checkpoint.get('meta') or {}).get('mmdicattn', {})


def _heads(model: nn.Module) -> dict[str, int]:
    return {
        name: heads
        for name, module in model.named_modules()
        if type(heads := getattr(module, 'num_heads', None)) is int
    }


def _head_mismatches(
    model: nn.Module, checkpoint: Mapping[str, Any]
) -> Iterator[str]:
    saved = _stamp_of(checkpoint).get('num_heads', {})
    for name, heads in _heads(model).items():
        if saved.get(name, heads) != heads:
            yield (
                f'{name} has num_heads={saved[name]} in the checkpoint, '
                f'{heads} here'
            )


def _mixer_mismatches(
    model: nn.Module, saved: Mapping[str, Any]
) -> Iterator[str]:
    modules = dict(model.named_modules())
    for key in saved:
        name, _, weight = key.rpartition('.')
        layer = modules.get(name)
        is_other = weight == 'atom_weights' and not isinstance(layer, DicAttn)
        if is_other and name.rpartition('.')[0] in modules:
            here = 'absent' if layer is None else type(layer).__name__
            yield f'{name} is DicAttn in the checkpoint, and {here} here'
    for name, layer in modules.items():
        if isinstance(layer, DicAttn):
            yield from _layer_mismatches(name, layer, saved)


def _layer_mismatches(
    name: str, layer: DicAttn, saved: Mapping[str, Any]
) -> Iterator[str]:
    if (atoms := saved.get(f'{name}.dictionary')) is None:
        if any(key.startswith(f'{name}.') for key in saved):
            yield f'{name} is another attention there, and DicAttn here'
        return
    record = saved.get(f'{name}._extra_state')
    theirs = {} if record is None else coder_settings.unpack(record)
    theirs.update(zip(('embed_dims', 'num_atoms'), atoms.shape, strict=False))
    ours = dict(embed_dims=layer.embed_dims, num_atoms=layer.num_atoms)
    changed = coder_settings.differences(
        theirs, ours | layer._coder_settings()
    )
    # Other steps solve the same problem: the layer only warns.
    changed.pop('steps', None)
    if changed:
        yield f'{name} has {"; ".join(changed.values())}'


def _load_state_dict(model: nn.Module, saved: Mapping[str, Any]) -> str | None:
    try:
        missing, unexpected = model.load_state_dict(saved, strict=False)
    except RuntimeError as error:  # Its second line names a wrong shape.
        return str(error).splitlines()[:2][-1].strip(' \t.')
    if missing:
        return f'it lacks {abbreviate(missing, 1)}'
    # A spare head does no harm, but a dropped part of the backbone does.
    if dropped := [key for key in unexpected if key.startswith('backbone.')]:
        return f'the model has no place for {abbreviate(dropped, 1)}'
    return None


def check_class_order(
    checkpoint: Mapping[str, Any], dataset: Any, name: str
) -> None:
    meta = (checkpoint.get('meta') or {}).get('dataset_meta') or {}
    theirs, ours = (
        list(metainfo.get('classes') or [])
        for metainfo in (meta, getattr(dataset, 'metainfo', {}))
    )
    if theirs == ours or sorted(map(str, theirs)) != sorted(map(str, ours)):
        return
    at = next(i for i, label in enumerate(ours) if label != theirs[i])
    raise ValueError(
        f'{name} has the same classes as the data, in another order: class '
        f'{at} is {theirs[at]!r} there, and {ours[at]!r} here. '
        f'{USE_SAVED_CONFIG}'
    )
