"""The ONNX operators around the network, by which a file gives labels alone.

They do what ``Predictor`` does around its backend: resize, pad, slide, and
enlarge the logits again. torch cannot trace that for a dynamic size.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnxscript import ir

from mmdicattn.inference.configs import SEGMENTATION, type_name
from mmdicattn.inference.onnx_backend import (
    COARSE_LOGITS,
    NETWORK_INPUT,
    NETWORK_OUTPUT,
)
from mmdicattn.inference.spec import ModelSpec

_TYPES = ir.DataType
_MODES = dict(bilinear='linear', bicubic='cubic', area='linear')
# The settings that the graph follows, for each kind of step.
_RESIZING = {'type', 'scale', 'interpolation'}
_SETTINGS = dict(
    Resize={*_RESIZING, 'scale_factor', 'keep_ratio'},
    ResizeEdge=_RESIZING,
    CenterCrop={'type', 'crop_size'},
    Letterbox={'type', 'size', 'fill'},
)


def can_wrap(spec: ModelSpec) -> bool:
    """Whether ONNX has operators that equal each of the model's steps."""
    return all(
        step.keys() <= _SETTINGS.get(type_name(step), set())
        and step.get('interpolation', 'bilinear') in _MODES
        for step in spec.steps
    )


class Wrapper:
    """Adds to a graph. ``self.Name(...)`` adds an operator of that name."""

    def __init__(self, model: ir.Model, spec: ModelSpec) -> None:
        self._graph, self._spec = model.graph, spec
        self._tape: Any = ir.tape.Tape(model.graph)

    def __getattr__(self, name: str) -> Callable[..., ir.Value]:
        def add(*inputs: Any, **attributes: Any) -> ir.Value:
            values = [*map(self._as_value, inputs)]
            output = self._tape.op(name, values, attributes)
            output.name = f'wrapper_{len(self._tape.nodes)}'
            return output

        return add

    def wrap(
        self, is_whole: bool, sides: Any, classes: int, fill: list[float]
    ) -> None:
        """Give the graph its inputs and outputs.

        Args:
            is_whole: Whether to add the model's steps and windows too.
            sides: The input's batch, height and width.
            classes: The network's number of outputs.
            fill: The pixel that a segmenter pads with.
        """
        graph, spec = self._graph, self._spec
        (inner,), (logits, *coarse) = graph.inputs, graph.outputs
        name, dtype, bands = 'rgb', _TYPES.UINT8, spec.bands.channels
        if spec.bands.dtype:
            name, dtype = 'bands', _TYPES.FLOAT
        image = ir.Value(name=name, type=ir.TensorType(dtype))
        image.shape = ir.Shape([*sides, bands])
        graph.inputs[0] = image

        x = self.Cast(image, to=_TYPES.FLOAT)
        for step in spec.steps if is_whole else ():
            x = self._step(x, step)
        slides = is_whole and spec.task == SEGMENTATION and spec.context.window
        x, average = self._windows(x, fill) if slides else (x, lambda y: y)
        x, result = self.Identity(x), self.Identity(logits)
        ir.convenience.replace_all_uses_with(inner, x)
        per_pixel = sides[1:] if spec.task == SEGMENTATION else ()
        if is_whole:
            _describe(x, NETWORK_INPUT, _TYPES.FLOAT, [None] * 3 + [bands])
            shape = [None, classes, *(None for _ in per_pixel)]
            _describe(result, NETWORK_OUTPUT, _TYPES.FLOAT, shape)
            for value in coarse:
                _describe(value, COARSE_LOGITS, _TYPES.FLOAT, shape)

        logits = average(result)
        if is_whole and per_pixel:
            mode = 'align_corners' if spec.align_corners else 'half_pixel'
            logits = self._interpolated(
                logits,
                self._size(image),
                mode='linear',
                coordinate_transformation_mode=mode,
            )
        logits = self.Identity(logits)
        _describe(
            logits, 'logits', _TYPES.FLOAT, [sides[0], classes, *per_pixel]
        )
        labels = self._labels(logits)
        _describe(labels, 'labels', _TYPES.INT64, [sides[0], *per_pixel])
        graph.outputs[:] = [logits, labels]
        graph.sort()

    def _labels(self, logits: ir.Value) -> ir.Value:
        if not (threshold := self._spec.threshold):
            return self.ArgMax(logits, axis=1, keepdims=0)
        limit = np.float32(math.log(threshold / (1 - threshold)))
        is_second = self.Greater(self.Squeeze(logits, [1]), limit)
        return self.Cast(is_second, to=_TYPES.INT64)

    def _step(self, x: ir.Value, step: Mapping[str, Any]) -> ir.Value:
        """Apply a step to (B, H, W, bands) pixels, rounding as mmcv does."""
        kind, size = type_name(step), self._size(x)
        exact = self.Cast(size, to=_TYPES.DOUBLE)
        if kind == 'CenterCrop':
            crop = np.broadcast_to(step['crop_size'], 2)[::-1]
            start = self.Round(self.Div(self.Sub(exact, crop * 1.0), 2.0))
            start = self.Max(self.Cast(start, to=_TYPES.INT64), 0)
            return self.Slice(x, start, self.Add(start, crop), [1, 2])
        target = np.broadcast_to(step.get('scale') or step.get('size', 1), 2)
        short, long = self.ReduceMin(exact), self.ReduceMax(exact)
        new: Any
        if kind == 'ResizeEdge':
            new = self.Div(self.Mul(exact, float(target[0])), short)
        elif factor := step.get('scale_factor'):
            factors = np.broadcast_to(factor, 2)[::-1] * 1.0
            new = self.Add(self.Mul(exact, factors), 0.5)
        elif step.get('keep_ratio') or kind == 'Letterbox':
            limits = float(max(target)), float(min(target))
            ratio = self.Min(*map(self.Div, limits, (long, short)))
            new = self.Add(self.Mul(exact, ratio), 0.5)
        else:
            new = target[::-1]
        new = self.Max(self.Cast(new, to=_TYPES.INT64), 1)
        x = self._resized(x, new, step.get('interpolation', 'bilinear'))
        if kind != 'Letterbox':
            return x
        before = self.Div(room := self.Sub(target, new), 2)
        fill = step.get('fill', 128)
        return self._padded(x, before, self.Sub(room, before), fill)

    def _resized(self, x: ir.Value, size: ir.Value, how: str) -> ir.Value:
        x = self.Transpose(x, perm=[0, 3, 1, 2])
        if how == 'area':
            old = self.Shape(x, start=2)
            down, across = (
                self._area_matrix(self.Gather(old, i), self.Gather(size, i))
                for i in (0, 1)
            )
            x = self.MatMul(self.MatMul(down, x), self.Transpose(across))
        else:
            x = self._interpolated(x, size, mode=_MODES[how])
        if not self._spec.bands.dtype:
            x = self.Floor(self.Add(x, np.float32(0.5)))
            x = self.Clip(x, np.float32(0), np.float32(255))
        return self.Transpose(x, perm=[0, 2, 3, 1])

    def _area_matrix(self, old: ir.Value, new: ir.Value) -> ir.Value:
        """Return the share that each old pixel has of each new one."""
        starts = self.Unsqueeze(self.Mul(self.Range(0, new, 1), old), [1])
        others = self.Mul(self.Range(0, old, 1), new)
        ends = self.Min(self.Add(starts, old), self.Add(others, new))
        overlap = self.Max(self.Sub(ends, self.Max(starts, others)), 0)
        return self.Div(
            *(self.Cast(x, to=_TYPES.FLOAT) for x in (overlap, old))
        )

    def _interpolated(self, x: ir.Value, size: Any, **how: Any) -> ir.Value:
        sizes = self.Concat(self.Shape(x, end=2), size, axis=0)
        return self.Resize(x, None, None, sizes, **how)

    def _padded(self, x: ir.Value, before: Any, after: Any, fill: Any) -> Any:
        margins = self.Concat([0], before, [0, 0], after, [0], axis=0)
        fill = np.float32(fill)
        return self.Add(self.Pad(self.Sub(x, fill), margins), fill)

    def _windows(
        self, x: ir.Value, fill: list[float]
    ) -> tuple[ir.Value, Callable[[ir.Value], ir.Value]]:
        """Return a batch of windows, and a function to join their logits."""
        spec, size = self._spec, self._size(x)
        step = spec.padding.get('size_divisor') or 1
        padded = self.Max(size, [*(spec.padding.get('size') or (0, 0))])
        padded = self.Mul(self.Div(self.Add(padded, step - 1), step), step)
        x = self._padded(x, [0, 0], self.Sub(padded, size), fill)
        window = self.Min(padded, [*spec.context.window])
        last, stride = self.Sub(padded, window), np.array(spec.context.stride)
        count = self.Add(self.Div(self.Add(last, stride - 1), stride), 1)
        axes = [
            [self.Gather(v, axis) for v in (size, window, last, count)]
            for axis in (0, 1)
        ]
        for axis in 1, 0:  # This gives (B, rows, H, columns, W, bands).
            _, length, end, number = axes[axis]
            starts = self.Min(
                self.Mul(self.Range(0, number, 1), stride[axis]), end
            )
            index = self.Add(
                self.Unsqueeze(starts, [1]), self.Range(0, length, 1)
            )
            x = self.Gather(x, index, axis=axis + 1)
        x = self.Transpose(x, perm=[0, 1, 3, 2, 4, 5])
        batch = self.Shape(x, end=1)

        def average(y: ir.Value) -> ir.Value:
            y = self.Reshape(
                y, self.Concat(batch, count, [-1], window, axis=0)
            )
            y = self.Transpose(y, perm=[0, 3, 1, 4, 2, 5])
            joined = self.Concat([0, 0], self.Mul(count, window), axis=0)
            y = self.Reshape(y, joined)
            for axis in 0, 1:
                y = self._averaged(y, axis, *axes[axis])
            return y

        shape = self.Concat([-1], window, [len(fill)], axis=0)
        return self.Reshape(x, shape), average

    def _averaged(
        self, y: ir.Value, axis: int, *lengths: ir.Value
    ) -> ir.Value:
        """Along one axis, average the windows that may cover each pixel."""
        (size, window, last, count), context = lengths, self._spec.context
        stride, pixels = context.stride[axis], self.Range(0, size, 1)
        total: Any = np.float32(0)
        weights: Any = np.float32(0)
        for back in range(-1, math.ceil(context.window[axis] / stride)):
            number = self.Sub(self.Div(pixels, stride), back)
            inside = self.Sub(pixels, self.Min(self.Mul(number, stride), last))
            depth = self.Min(inside, self.Sub(self.Sub(window, 1), inside))
            room = self.Min(
                depth, number, self.Sub(self.Sub(count, 1), number)
            )
            covers = self.Cast(self.GreaterOrEqual(room, 0), to=_TYPES.INT64)
            weight = covers
            if context.blend:
                weight = self.Mul(covers, self.Add(self.Mul(depth, 2), 1))
            weight = self.Cast(weight, to=_TYPES.FLOAT)
            weight = weight if axis else self.Unsqueeze(weight, [1])
            index = self.Mul(
                self.Add(self.Mul(number, window), inside), covers
            )
            part = self.Mul(self.Gather(y, index, axis=axis + 2), weight)
            total, weights = self.Add(total, part), self.Add(weights, weight)
        return self.Div(total, weights)

    def _size(self, x: ir.Value) -> ir.Value:
        return self.Shape(x, start=1, end=3)

    def _as_value(self, x: Any) -> ir.Value | None:
        if x is None or isinstance(x, ir.Value):
            return x
        return self.Constant(value=ir.tensor(np.array(x)))


def _describe(value: ir.Value, name: str, dtype: Any, shape: Any) -> None:
    value.name, value.dtype, value.shape = name, dtype, ir.Shape(shape)
