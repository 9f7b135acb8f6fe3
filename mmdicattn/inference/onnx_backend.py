"""Running an exported file for the predictor, in ONNX Runtime."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.io.tiles import Shape
from mmdicattn.validation import require_packages

from .spec import ModelSpec

# An exported graph resizes and slides for its plain users. The network lies
# between these two values, and the predictor runs it alone.
NETWORK_INPUT, NETWORK_OUTPUT = 'network_input', 'network_output'
_CUDA = 'CUDAExecutionProvider'


class OnnxBackend:
    """The ``Backend`` of a file from ``export``.

    Attributes:
        spec: What the file says that it expects.
    """

    slides_itself = False

    def __init__(self, path: Path, device: str = 'cpu') -> None:
        require_packages('An ONNX file', 'onnx', 'onnxruntime')
        if not path.is_file():
            raise FileNotFoundError(f'There is no model {path}.')
        try:
            network, stored = _read(path)
            self._session = onnx_session(network, device)
        except Exception as error:  # Theirs have no other base class.
            raise ValueError(f'{path} cannot be run: {error}') from error
        if not {'task', 'preprocess'} <= stored.keys():
            raise ValueError(
                f'{path} does not say how to prepare an image, as a file from '
                '`mmdicattn export` does.'
            )
        self._path, (self._input,) = path, self._session.get_inputs()
        self._outputs = self._session.get_outputs()[0].shape[1]
        self._model_bytes = json.loads(stored.get('model_bytes', '0'))
        self.spec = ModelSpec.from_onnx(stored, self._outputs)

    def logits(self, pixels: np.ndarray, size: Shape) -> Tensor:
        # The network pads its own input, and drops the padding's logits.
        margins = 0, size[1] - pixels.shape[1], 0, size[0] - pixels.shape[0]
        logits = self._run(pixels)
        return F.pad(logits, margins, 'replicate') if any(margins) else logits

    def scores(self, data: Any) -> np.ndarray:
        return self._run(np.atleast_3d(data))[0].softmax(0).numpy()

    def bytes_per_pixel(self, bands: int, scale: float) -> float:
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


def _read(path: Path) -> tuple[Path | bytes, dict[str, str]]:
    """Return the network, and the file's metadata."""
    import onnx.utils

    model = onnx.load(path, load_external_data=False)
    stored = {entry.key: entry.value for entry in model.metadata_props}
    if not any(NETWORK_INPUT in node.output for node in model.graph.node):
        return path, stored
    onnx.load_external_data_for_model(model, str(path.parent))
    extractor = onnx.utils.Extractor(model)
    network = extractor.extract_model([NETWORK_INPUT], [NETWORK_OUTPUT])
    return network.SerializeToString(), stored
