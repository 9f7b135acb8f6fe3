"""Finding and reading point clouds, without importing mmpretrain."""

import re
import warnings
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mmdicattn.validation import check_counts

from .folders import walk
from .point_tables import read_table
from .problems import BadData

MIN_POINTS, MAX_POINTS = 16, 2048
SUFFIXES = '.csv', '.npy', '.off', '.ply', '.pts', '.txt', '.xyz'
_NOTES = 'readme', 'license', 'licence'


class MissingExtra(ValueError):
    """An optional library is missing, which is not the fault of a file."""


def find_clouds(folder: Path) -> list[Path]:
    """List the cloud files, except hidden ones and notes like README.txt."""
    return sorted(
        folder / name
        for name in map(Path, walk(folder))
        if name.suffix.lower() in SUFFIXES and name.stem.lower() not in _NOTES
    )


def points_to_read(pipeline: Any) -> int:
    """Return enough points that no step of the pipeline has to repeat any."""
    needs = (getattr(x, 'points_needed', 0) for x in pipeline.transforms)
    return max([MAX_POINTS, *needs])


def read_cloud(
    path: str | PathLike[str], max_points: int = MAX_POINTS
) -> np.ndarray:
    """Return a file's cloud as (N, 3) float32, centred on the origin.

    A mesh gives ``max_points`` spread by area. Other clouds keep that many
    at most, shuffled in a way that does not depend on the file's order.
    Points that are not finite are dropped, with a warning.

    Raises:
        ValueError: It names the file and the cause.
    """
    check_counts(max_points=max_points)
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'There is no cloud file {path}.')
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise BadData(
            f'{path} is no kind of cloud that is read: {", ".join(SUFFIXES)}.'
        )
    try:
        if not path.stat().st_size:
            raise ValueError('it is empty')
        if suffix == '.npy':
            points = _read_npy(path)
        elif suffix in ('.off', '.ply'):
            points = _read_mesh(path, max_points)
        else:
            points = read_table(path)
        points = _finite_points(points, path)
    except MissingExtra:
        raise
    except Exception as error:  # A mesh library can raise anything.
        cause = str(error).rstrip('.') or type(error).__name__
        raise BadData(f'{path} is not a usable cloud: {cause}.') from error
    points = points[np.lexsort(points.T)]
    points = shuffled(points - points.mean(0))  # Still in float64.
    return points[:max_points].astype(np.float32)


def shuffled(points: np.ndarray) -> np.ndarray:
    """Reorder (..., N, 3) in a fixed way, so any prefix is a fair sample."""
    # RandomState is the one generator whose stream numpy promises to keep.
    order = np.random.RandomState(0).permutation(points.shape[-2])
    return points[..., order, :]


def _finite_points(points: np.ndarray, path: Path) -> np.ndarray:
    finite = np.isfinite(points).all(1)
    points, dropped = points[finite], int((~finite).sum())
    if len(points) < MIN_POINTS:
        raise ValueError(
            f'it has {len(points)} finite points, and {MIN_POINTS} are needed'
        )
    if (points == points[0]).all():
        raise ValueError('all its points are the same')
    if dropped:
        warnings.warn(
            f'{path}: dropped {dropped} of {len(finite)} points, which are '
            'NaN or infinite.',
            stacklevel=3,
        )
    return points


def _read_npy(path: Path) -> np.ndarray:
    with path.open('rb') as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names:
        array = np.stack([array[axis] for axis in 'xyz'], -1)
    array = array.squeeze().astype(np.float64, casting='same_kind')
    if array.ndim == 2 and 3 <= len(array) < MIN_POINTS <= array.shape[1]:
        array = array.T  # Too few rows to be points.
    if array.ndim != 2 or array.shape[1] < 3:
        raise ValueError(f'its shape is {array.shape}, and not (N, 3 or more)')
    return array[:, :3]


def _read_mesh(path: Path, count: int) -> np.ndarray:
    trimesh = import_extra('trimesh')
    kind = path.suffix[1:].lower()
    _check_not_truncated(path.read_bytes())
    with path.open('rb') as file:
        shape: Any = trimesh.load(
            file, kind, process=False, skip_materials=True
        )
    if not len(getattr(shape, 'faces', ())):
        return np.asarray(getattr(shape, 'vertices', np.empty((0, 3))), float)
    if not np.isfinite(shape.area):
        raise ValueError('a corner of its mesh is NaN or infinite')
    if not shape.area:
        raise ValueError('its faces have no area')
    return np.asarray(trimesh.sample.sample_surface(shape, count, seed=0)[0])


def _check_not_truncated(data: bytes) -> None:
    """trimesh would read a text mesh that was truncated as a smaller one."""
    header, _, body = data.partition(b'end_header')
    if body and b'format ascii' in header:
        counts = re.findall(rb'^element\s+\S+\s+(\d+)', header, re.M)
    elif off := re.match(rb'\W*C?OFF\s*(\d+)\s+(\d+).*', data):
        counts, body = list(off.groups()), data[off.end() :]
    else:
        return
    promised = sum(map(int, counts))
    found = sum(not line.isspace() for line in body.splitlines(True))
    if found < promised:
        raise ValueError(f'it ends after {found} of its {promised} rows')


def read_hdf5(path: Path, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a benchmark file's (M, N, 3) clouds and their M labels."""
    h5py = import_extra('h5py')
    try:
        with h5py.File(path, 'r') as file:
            if not {'data', 'label'} <= set(file):
                raise ValueError(
                    f"it holds {sorted(file)}, and not 'data' and 'label'"
                )
            clouds = np.asarray(file['data'], np.float32)
            labels = np.asarray(file['label']).reshape(-1)
        _check_hdf5(clouds, labels, num_classes)
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(
            f'{path} is not a usable set of clouds: {error}.'
        ) from error
    return clouds[..., :3], labels


def _check_hdf5(
    clouds: np.ndarray, labels: np.ndarray, num_classes: int
) -> None:
    M, shape = len(labels), clouds.shape
    if len(shape) != 3 or shape[0] != M or shape[2] < 3:
        raise ValueError(f'its data is {shape}, and not ({M}, N, 3)')
    if not M:
        raise ValueError('it is empty')
    if shape[1] < MIN_POINTS:
        raise ValueError(
            f'its clouds have {shape[1]} points, and {MIN_POINTS} are needed'
        )
    clouds = clouds[..., :3]
    for row in np.flatnonzero(~np.isin(labels, range(num_classes))):
        raise ValueError(
            f'cloud {row} has the label {labels[row]}, outside 0 to '
            f'{num_classes - 1}'
        )
    for row in np.flatnonzero(~np.isfinite(clouds).all((1, 2))):
        raise ValueError(f'cloud {row} holds NaN or an infinity')
    for row in np.flatnonzero((clouds == clouds[:, :1]).all((1, 2))):
        raise ValueError(f'all points of cloud {row} are the same')


def import_extra(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f'Reading these clouds needs {error.name}, which is not '
            'installed. Run: pip install h5py trimesh'
        ) from None
