"""Scenes larger than a model's crop, and GeoTIFFs of them."""

import warnings

import cv2
import numpy as np
import rasterio
from rasterio.transform import Affine

PLACE = dict(crs='EPSG:32640', transform=Affine(2, 0, 3e5, 0, -2, 2.8e6))


def patches(shape, seed=0, classes=3, size=24):
    """Irregular regions, about ``size`` pixels across."""
    coarse = [max(side // size, 2) for side in shape]
    noise = np.random.default_rng(seed).random((*coarse, classes), np.float32)
    smooth = cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return smooth.argmax(2).astype(np.uint8)


def save_tiff(path, values, colormap=None, **profile):
    values = np.atleast_3d(values)
    H, W, count = values.shape
    size = dict(height=H, width=W, count=count, dtype=values.dtype)
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        with rasterio.open(path, 'w', 'GTiff', **size, **profile) as file:
            file.write(values.transpose(2, 0, 1))
            if colormap:
                file.write_colormap(1, colormap)
    return path


def read_tiff(path):
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        with rasterio.open(path) as file:
            return file.read().transpose(1, 2, 0).squeeze()
