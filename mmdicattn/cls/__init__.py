"""What mmdicattn adds to mmpretrain. Importing this imports mmpretrain."""

from .._data.transforms import LoadImage
from ._attack_loop import AttackLoop
from ._cifar import CIFAR10, CIFAR100
from ._folder import ImageFolder
from ._transforms import CIFARAutoAugment, FileToRGB

__all__ = [
    'AttackLoop',
    'CIFAR10',
    'CIFAR100',
    'CIFARAutoAugment',
    'FileToRGB',
    'ImageFolder',
    'LoadImage',
]
