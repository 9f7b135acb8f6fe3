"""Running an exported file for the predictor, in ONNX Runtime."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.io.cache import Entry
from mmdicattn.io.tiles import Shape
from mmdicattn.validation import require_packages

from .precision import FLOAT32
from .spec import ModelSpec

# An exported graph resizes and slides for its plain users. The network lies
# between these two values, and the predictor runs it alone.
NETWORK_INPUT, NETWORK_OUTPUT = 'network_input', 'network_output'
COARSE_LOGITS = 'coarse_logits'  # A segmenter's, before it enlarges them.
_CUDA = 'CUDAExecutionProvider'


class OnnxBackend:
    """The ``Backend`` of a file from ``export``.

    With ``coarse``, it stops before a segmenter enlarges its logits, if the
    file marks that place.

    Attributes:
        spec: What the file says that it expects.
    """

    slides_itself, is_reentrant, precision = False, True, FLOAT32

    def __init__(
        self, path: Path, device: str = 'cpu', coarse: bool = True
    ) -> None:
        require_packages('An ONNX file', 'onnx', 'onnxruntime')
        if not path.is_file():
            raise FileNotFoundError(f'There is no model {path}.')
        try:
            network = _network(path, coarse)
            self._session = onnx_session(network or path, device)
        except Exception as error:  # Theirs have no other base class.
            raise ValueError(f'{path} cannot be run: {error}') from error
        stored = self._session.get_modelmeta().custom_metadata_map
        if not {'task', 'preprocess'} <= stored.keys():
            raise ValueError(
                f'{path} does not say how to prepare an image, as a file from '
                '`mmdicattn export` does.'
            )
        self._path, (self._input,) = path, self._session.get_inputs()
        output = self._session.get_outputs()[0]
        self._outputs = output.shape[1]
        self._is_coarse = output.name == COARSE_LOGITS
        self._model_bytes = json.loads(stored.get('model_bytes', '0'))
        self.spec = ModelSpec.from_onnx(stored, self._outputs)

    def logits(self, pixels: np.ndarray, size: Shape) -> Tensor:
        logits, shape = self._run(pixels), (pixels.shape[0], pixels.shape[1])
        # The network pads its own input. Only coarse logits cover the padding.
        if self._is_coarse:
            if (shape := self.spec.padded(shape)) == size:
                return logits
            corners = self.spec.align_corners
            logits = F.interpolate(logits, shape, None, 'bilinear', corners)
        margins = 0, size[1] - shape[1], 0, size[0] - shape[0]
        return F.pad(logits, margins, 'replicate') if any(margins) else logits

    def scores(self, data: Any) -> np.ndarray:
        return self._run(np.atleast_3d(data))[0].softmax(0).numpy()

    def bytes_per_pixel(self, bands: int, scale: float) -> float:
        if self._is_coarse and self._model_bytes:
            return self._model_bytes
        # The network gives full-size logits, and makes them in two steps.
        return max(self._model_bytes, 8 * self._outputs)

    def run(self, batch: np.ndarray) -> Tensor:
        """Return the network's logits for (B, H, W, bands), colours as RGB."""
        dtype = np.uint8 if 'uint8' in self._input.type else np.float32
        feed = {self._input.name: np.ascontiguousarray(batch, dtype)}
        return torch.from_numpy(self._session.run(None, feed)[0])

    def _run(self, pixels: np.ndarray) -> Tensor:
        sides, given = self._input.shape[1:3], [*pixels.shape[:2]]
        if all(isinstance(x, int) for x in sides) and sides != given:
            raise ValueError(
                '{} was exported with --size {}x{}, and cannot take the {}x{} '
                'that an image needs. Export it without that flag, or use the '
                'checkpoint.'.format(self._path, *sides, *given)
            )
        if not (self.spec.bands.dtype or self.spec.is_rgb):
            pixels = pixels[..., ::-1]
        return self.run(pixels[None])


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix == '.onnx'


def onnx_session(model: Path | bytes, device: str = 'cpu') -> Any:
    import onnxruntime

    providers: list[Any] = ['CPUExecutionProvider']
    if device != 'cpu':
        index = torch.device(device).index or 0
        providers.insert(0, (_CUDA, dict(device_id=index)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Its errors arrive as exceptions too.
    # Idle threads would otherwise spin, and slow down whatever runs next.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    session = onnxruntime.InferenceSession(model, options, providers)
    if device != 'cpu' and _CUDA not in session.get_providers():
        raise ValueError(
            f'onnxruntime could not load its CUDA provider for {device}. '
            'Install the CUDA and cuDNN that it needs, or pass --device cpu.'
        )
    return session


def onnx_device(device: str | None) -> str | None:
    """Default to the CPU if this onnxruntime is built without CUDA."""
    require_packages('An ONNX file', 'onnx', 'onnxruntime')
    known = import_module('onnxruntime').get_available_providers()
    if _CUDA in known and device != 'mps':
        return device
    if device not in (None, 'cpu'):
        raise ValueError(
            f'This onnxruntime cannot use {device}. Pass --device cpu, or for '
            'CUDA run: pip install onnxruntime-gpu'
        )
    return 'cpu'


def _network(path: Path, coarse: bool) -> bytes:
    """Return the network with the metadata, or b'' if it is the whole file."""
    # Importing onnx takes half a second, which the cache saves.
    entry = Entry([path], COARSE_LOGITS, 1)
    if coarse and (found := entry.load()):
        return found[0].tobytes()
    import onnx.utils

    model = onnx.load(path, load_external_data=False)
    values = {name for node in model.graph.node for name in node.output}
    if NETWORK_INPUT not in values:
        return b''
    has_other_files = any(x.external_data for x in model.graph.initializer)
    onnx.load_external_data_for_model(model, str(path.parent))
    is_coarse = coarse and COARSE_LOGITS in values
    network = onnx.utils.Extractor(model).extract_model(
        [NETWORK_INPUT], [COARSE_LOGITS if is_coarse else NETWORK_OUTPUT]
    )
    network.metadata_props.extend(model.metadata_props)
    data = network.SerializeToString()
    if coarse and not has_other_files:  # The cache would miss their changes.
        entry.store([np.frombuffer(data, np.uint8)])
    return data
