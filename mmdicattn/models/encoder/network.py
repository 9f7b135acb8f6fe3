"""Building timm's model so that it takes any size, and gives its features."""

import inspect
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from mmdicattn.validation import check_indices

# The arguments with which timm's transformers take images of any size.
_ANY_SIZE = dict(dynamic_img_size=True, strict_img_size=False)
_NUM_MAPS = 4


class Layout(NamedTuple):
    """What an architecture takes and gives."""

    args: dict[str, Any]  # For timm.create_model.
    widths: list[int]  # Of all its maps.
    strides: list[int]
    pooled_width: int
    in_channels: int
    fixed_size: Sequence[int] | None  # The only one that it takes.
    has_intermediates: bool

    def indices(self, given: int | Sequence[int] | None) -> list[int]:
        """Default to a ViT's quarters, or else to the last four strides."""
        count = len(self.strides)
        if given is not None:
            return check_indices(given, count, 'feature maps')
        ends = [*{stride: i for i, stride in enumerate(self.strides)}.values()]
        if len(ends) > 1:
            return ends[-_NUM_MAPS:]
        quarters = range(count, count * (_NUM_MAPS + 1), count)
        return sorted({(x - 1) // _NUM_MAPS for x in quarters})


def read_layout(name: str, model_args: Mapping[str, Any]) -> Layout:
    import timm  # It is slow to import.

    args: dict[str, Any] = dict(model_args, num_classes=0)
    with torch.device('meta'):
        model: Any = timm.create_model(name, **args)
    if not hasattr(model, 'feature_info'):
        raise ValueError(f"timm's {name} has no feature maps.")
    accepted = {
        key
        for kind in type(model).__mro__
        for key in inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    }
    any_size = {k: v for k, v in _ANY_SIZE.items() if k in accepted}
    known, maps = model.pretrained_cfg, list(model.feature_info)
    channels, *size = known.get('input_size', (3, 224, 224))
    is_fixed = known.get('fixed_input_size') and not any_size
    return Layout(
        any_size | args,
        [x.get('num_chs_norm', x['num_chs']) for x in maps],
        [x['reduction'] for x in maps],
        getattr(model, 'head_hidden_size', model.num_features),
        args.get('in_chans', channels),
        timm.layers.to_2tuple(args.get('img_size', size))
        if is_fixed
        else None,
        hasattr(model, 'forward_intermediates'),
    )


def build_network(
    name: str, layout: Layout, indices: Sequence[int] | None, pretrained: bool
) -> nn.Module:
    """Without ``indices``, it gives the pooled vector."""
    import timm
    from timm.models._features import FeatureGetterNet

    args: dict[str, Any] = dict(layout.args, pretrained=pretrained)
    if indices is not None and not layout.has_intermediates:
        args.update(features_only=True, out_indices=tuple(indices))
    model: Any = timm.create_model(name, **args)
    if indices is None:
        # The weights get the names that they have beside maps.
        network: Any = nn.Sequential(OrderedDict(model=model))
    elif layout.has_intermediates:
        # features_only would leave out the final norm, without which a few of
        # a ViT's channels drown the others.
        network = FeatureGetterNet(model, tuple(indices), norm=True)
    else:
        return model
    network.pretrained_cfg = model.pretrained_cfg
    return network
