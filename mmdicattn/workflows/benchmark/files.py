"""Timing ``predict`` on large generated files, each in a new process."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope

from mmdicattn.compat.config_text import config_text
from mmdicattn.inference.configs import SEGMENTATION
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.io.reader import gdal, spans
from mmdicattn.io.tiles import chunks, shape_of
from mmdicattn.runtime.errors import exit_on_mistake
from mmdicattn.workflows.predict import predict

from . import report
from .measure import FAILED, Record

_STATUS = Path('/proc/self/status')
_CHILD = f'import sys, {__name__} as files; files.run(*sys.argv[1:])'
_TEXTURE = 2048  # The side of the pattern that fills a file.


def check_files(cfg: Config, names: Sequence[str]) -> None:
    for name in names:
        if not re.fullmatch(r'[1-9]\d*\.(tif|png)', name):
            raise ValueError(
                '--files takes a side and a format, such as 6144.tif or '
                f'16384.png, got {name!r}.'
            )
    spec = ModelSpec.from_config(cfg)
    if spec.task != SEGMENTATION or spec.bands.dtype or spec.bands.bands:
        raise ValueError('--files needs a segmenter of colour pictures.')


def measure_files(
    cfg: Config, names: Sequence[str], device: str, folder: Path
) -> Iterator[Record]:
    """Label each file at scale 1, with random weights."""
    init_default_scope(cfg.default_scope)
    weights = MODELS.build(cfg.model).state_dict()
    for name in names:
        side = int(Path(name).stem)
        record = Record(name, 'file', (side, side), 'inference')
        with TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, 'config.py').write_text(config_text(cfg), 'utf-8')
            torch.save(weights, Path(scratch, 'weights.pth'))
            _write_image(path := Path(scratch, name).absolute(), side)
            child = subprocess.run(
                [sys.executable, '-c', _CHILD, path, device],
                capture_output=True,
                text=True,
            )
        if child.returncode:
            last_line = child.stderr.strip().rpartition('\n')[2]
            record.status, record.reason = FAILED, last_line or 'killed'
        else:
            seconds, record.peak_bytes = json.loads(
                child.stdout.split('\n')[-2]
            )
            record.samples_ms = [1e3 * seconds]
        yield record


def files_table(records: Sequence[Record]) -> str:
    rows = [['File', 'Seconds', 'Megapixels a second', 'Peak MiB']]
    for record in records:
        if (ms := record.median_ms) is None:
            rows.append([record.name, f'{record.reason}', '', ''])
            continue
        speed = record.shape[0] * record.shape[1] / ms
        figures = (ms, 1e3), (speed, 1e3), (record.peak_bytes, 2**20)
        rows.append([record.name, *(report.number(*x) for x in figures)])
    return report.markdown(rows)


def _write_image(path: Path, side: int) -> None:
    """Write smooth blobs, as a PNG or as a tiled TIFF with JPEG inside."""
    coarse = np.random.default_rng(0).integers(256, size=(32, 32, 3))
    texture = cv2.resize(coarse.astype(np.uint8), (_TEXTURE, _TEXTURE))
    if path.suffix == '.png':
        index = np.arange(side) % _TEXTURE
        cv2.imwrite(str(path), texture[index][:, index])
        return
    import rasterio

    layout = dict(tiled=True, compress='jpeg', photometric='ycbcr')
    size = dict(height=side, width=side, count=3, dtype='uint8')
    with (
        gdal(),
        rasterio.open(path, 'w', bigtiff='yes', **size, **layout) as f,
    ):
        for window in chunks((side, side), square=True):
            H, W = shape_of(window)
            f.write(texture[:H, :W].transpose(2, 0, 1), window=spans(window))


@exit_on_mistake()
def run(image: str, device: str) -> None:
    """Print the seconds of ``predict``, and the process's peak memory."""
    folder = Path(image).parent
    cfg = Config.fromfile(folder / 'config.py')  # This imports mmseg.
    start = time.perf_counter()
    predict(
        folder / 'weights.pth',
        image,
        config=cfg,
        out_dir=folder / 'out',
        scale=1,
        device=device,
    )
    seconds = time.perf_counter() - start
    # getrusage would include the parent's peak. Only Linux has this one.
    status = _STATUS.read_text() if _STATUS.exists() else ''
    peak = re.search(r'VmHWM:\s*(\d+)', status)
    print(json.dumps([seconds, peak and 1024 * int(peak[1])]))
