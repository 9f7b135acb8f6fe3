"""What mmdicattn adds to mmpretrain. Importing this imports mmpretrain."""

from ._cifar import CIFAR10, CIFAR100
from ._transforms import CIFARAutoAugment, FileToRGB

__all__ = ['CIFAR10', 'CIFAR100', 'CIFARAutoAugment', 'FileToRGB']
