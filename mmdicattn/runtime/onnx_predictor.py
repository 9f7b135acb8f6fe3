"""A model that ``export`` has written, ready to be called on images."""

import json
import math
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope

from mmdicattn.compat.plain_config import check_plain
from mmdicattn.io.rasters import Reading
from mmdicattn.io.tiles import MEMORY, Tiling, check_scale
from mmdicattn.ops.sliding import window_starts

from .predictor import bounded_size, enlarge_labels


def onnx_session(model: Path | bytes, gpu: int | None = None) -> Any:
    if not find_spec('onnxruntime'):
        raise ValueError('ONNX files need: pip install onnxruntime')
    import onnxruntime

    providers: list[Any] = ['CPUExecutionProvider']
    if gpu is not None:
        providers.insert(0, ('CUDAExecutionProvider', dict(device_id=gpu)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Its errors arrive as exceptions too.
    # Idle threads would otherwise spin, and slow down whatever runs next.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    return onnxruntime.InferenceSession(model, options, providers)


def onnx_device(device: str | None) -> str | None:
    """Default to the CPU if this onnxruntime is built without CUDA."""
    runtime = find_spec('onnxruntime') and import_module('onnxruntime')
    known = runtime.get_available_providers() if runtime else []
    if 'CUDAExecutionProvider' in known and device != 'mps':
        return device
    if device not in (None, 'cpu'):
        raise ValueError(
            f'This onnxruntime cannot use {device}. Pass --device cpu, or for '
            'CUDA run: pip install onnxruntime-gpu'
        )
    return 'cpu'


class OnnxPredictor:
    """Does around the graph what ``Predictor`` does around the network."""

    def __init__(
        self,
        path: Path,
        device: str = 'cpu',
        scale: float | None = None,
        memory: int | None = None,
    ) -> None:
        self._path, self._memory = path, memory
        self._session, meta = _open(path, device)
        self.is_segmenter = meta['task'] == 'segmentation'
        self._outputs = self._session.get_outputs()[0].shape[1]
        self.num_classes = max(self._outputs, 2)
        self.metainfo: dict[str, Any] = meta
        self.reading = Reading.of(meta.get('reading', {}))
        self.steps = [_with_tuples(step) for step in meta['preprocess']]
        self._window: Any = meta.get('window')
        self._stride: Any = meta.get('stride')
        self._scale = meta.get('scale') if scale is None else scale
        if self._scale is not None:
            self._set_scale(self._scale)
        elif memory is not None:
            raise ValueError('--memory sizes the tiles, and so needs --scale.')
        scope = 'mmseg' if self.is_segmenter else 'mmpretrain'
        import_module(f'mmdicattn.{"seg" if self.is_segmenter else "cls"}')
        check_plain(dict(steps=self.steps), str(path))
        init_default_scope(scope)
        self._pipeline = Compose(self.steps)

    def tiling(self) -> Tiling | None:
        if self._scale is None:
            return None
        meta = self.metainfo
        test_cfg = dict(mode='whole', box=meta.get('box'))
        if self._window:
            test_cfg = dict(
                mode='slide', crop_size=self._window, stride=self._stride
            )
        # The graph gives full-size logits, and makes them in two steps.
        needed = max(meta.get('model_bytes', 0), 8 * self._outputs)
        memory = MEMORY if self._memory is None else self._memory
        bands = self.reading.channels
        return Tiling.plan(test_cfg, self._scale, memory, bands, needed)

    def scores(self, image: np.ndarray) -> np.ndarray:
        return self._run(self._prepare(image)).softmax(0).numpy()

    def labels(self, image: np.ndarray) -> np.ndarray:
        # mmseg is slow to import, and a classifier does not need it.
        from mmdicattn.seg.maps import enlarged_labels, resize_matrix

        meta, shape = self.metainfo, image.shape[:2]
        pixels = self._prepare(image)
        logits = self._slide(pixels) if self._window else self._run(pixels)
        if self._outputs == 1:  # The first class wins below the threshold.
            cut = torch.tensor(meta['threshold']).logit()
            logits = torch.cat([cut.expand_as(logits), logits])
        size = bounded_size(shape, 1 if self._scale else self._outputs)
        down, across = (
            resize_matrix(*sides, meta['align_corners'], logits)
            for sides in zip(logits.shape[1:], size, strict=True)
        )
        return enlarge_labels(enlarged_labels(logits, down, across)[0], shape)

    def _set_scale(self, scale: float) -> None:
        check_scale(scale)
        if not self.is_segmenter:
            raise ValueError('--scale is for segmenters.')
        if not (self._window or self.metainfo.get('box')):
            raise ValueError(
                f'{self._path} attends over all of its input, so its tiles '
                'would have seams. Export it again with --scale.'
            )
        resize = dict(type='mmdicattn.Resize', scale_factor=float(scale))
        others = (x for x in self.steps if 'Resize' not in x['type'])
        self.steps = [resize, *others]

    def _prepare(self, image: np.ndarray) -> np.ndarray:
        pixels = np.atleast_3d(self._pipeline(dict(img=image))['img'])
        return pixels if self.reading.dtype else pixels[..., ::-1]

    def _slide(self, pixels: np.ndarray) -> torch.Tensor:
        """Average windows, placed as on the padded image."""
        shape, divisor = pixels.shape[:2], self.metainfo['size_divisor']
        padded = [math.ceil(side / divisor) * divisor for side in shape]
        H, W = window = [*map(min, padded, self._window)]
        total, count = torch.zeros(self._outputs, *shape), torch.zeros(shape)
        for y, x in product(*map(window_starts, padded, window, self._stride)):
            rows, columns = slice(y, y + H), slice(x, x + W)
            total[:, rows, columns] += self._run(pixels[rows, columns])
            count[rows, columns] += 1
        return total.div_(count)

    def _run(self, pixels: np.ndarray) -> torch.Tensor:
        (entry,) = self._session.get_inputs()
        sides = entry.shape[1:3]
        if all(isinstance(x, int) for x in sides) and sides != [
            *pixels.shape[:2]
        ]:
            raise ValueError(
                '{} was exported with --size {}x{}, and cannot take the {}x{} '
                'that an image needs. Export it without that flag, or use the '
                'checkpoint.'.format(self._path, *sides, *pixels.shape[:2])
            )
        feed = {entry.name: np.ascontiguousarray(pixels)[None]}
        return torch.from_numpy(self._session.run(None, feed)[0][0])


def _open(path: Path, device: str) -> tuple[Any, dict[str, Any]]:
    if not path.is_file():
        raise FileNotFoundError(f'There is no model {path}.')
    gpu = None if device == 'cpu' else torch.device(device).index or 0
    try:
        session = onnx_session(path, gpu)
    except ValueError:
        raise
    except Exception as error:  # onnxruntime's have no other base class.
        raise ValueError(f'{path} cannot be read as ONNX: {error}') from error
    stored = session.get_modelmeta().custom_metadata_map
    if not {'task', 'preprocess'} <= stored.keys():
        raise ValueError(
            f'{path} does not say how to prepare an image, as a file from '
            '`mmdicattn export` does.'
        )
    return session, {key: json.loads(text) for key, text in stored.items()}


def _with_tuples(step: dict[str, Any]) -> dict[str, Any]:
    """JSON has only lists, and mmcv wants its sizes as tuples."""
    return {k: tuple(v) if isinstance(v, list) else v for k, v in step.items()}
