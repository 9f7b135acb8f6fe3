"""Point-cloud classification on mmpretrain, which importing this imports."""

from ._benchmarks import ModelNet40, ScanObjectNN
from ._files import read_cloud
from ._folder import PointFolder
from ._head import PCTHead
from ._pretraining import MaskedPointModel
from ._transforms import (
    NormalizePoints,
    RandomPointDropout,
    RandomScaleShift,
    SamplePoints,
)

__all__ = [
    'MaskedPointModel',
    'ModelNet40',
    'NormalizePoints',
    'PCTHead',
    'PointFolder',
    'RandomPointDropout',
    'RandomScaleShift',
    'SamplePoints',
    'ScanObjectNN',
    'read_cloud',
]
