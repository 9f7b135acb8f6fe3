"""The script that this release's docs gave for running an ONNX file."""

import json

import cv2
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession('model.onnx')
stored = session.get_modelmeta().custom_metadata_map
meta = {key: json.loads(value) for key, value in stored.items()}
classes = session.get_outputs()[0].shape[1]


def run(rgb):
    return session.run(None, {'rgb': rgb[None]})[0][0]


def resize(
    rgb,
    type,
    scale=None,
    scale_factor=None,
    keep_ratio=False,
    interpolation='bilinear',
):
    assert type == 'Resize'
    if keep_ratio or scale_factor:
        sides = rgb.shape[1::-1]
        ratio = scale_factor or min(
            max(scale) / max(sides), min(scale) / min(sides)
        )
        scale = [int(side * ratio + 0.5) for side in sides]
    mode = getattr(cv2, 'INTER_' + interpolation.removeprefix('bi').upper())
    return cv2.resize(rgb, scale, interpolation=mode)


def spans(size, window, stride):
    last = max(size + -size % meta['size_divisor'] - window, 0)
    return [slice(i, i + window) for i in [*range(0, last, stride), last]]


def predict(photo):
    """Return the logits for an RGB image."""
    rgb = photo
    for step in meta['preprocess']:
        rgb = resize(rgb, **step)
    if meta.get('window'):
        size = rgb.shape[:2]
        rows, columns = map(spans, size, meta['window'], meta['stride'])
        total = np.zeros((classes, *size), np.float32)
        count = np.zeros(size, np.float32)
        for y in rows:
            for x in columns:
                total[:, y, x] += run(rgb[y, x])
                count[y, x] += 1
        logits = total / count
    else:
        logits = run(rgb)
    if meta['task'] == 'classification':
        return logits
    return np.stack([cv2.resize(one, photo.shape[1::-1]) for one in logits])


photo = cv2.cvtColor(cv2.imread('photo.jpg'), cv2.COLOR_BGR2RGB)
labels = predict(photo).argmax(0)
print([meta['classes'][label] for label in np.unique(labels)])
