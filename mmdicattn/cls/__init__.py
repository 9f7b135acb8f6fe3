"""What mmdicattn adds to mmpretrain. Importing this imports mmpretrain."""

from mmdicattn.io.transforms import Letterbox, LoadImage

from .attack_loop import AttackLoop
from .cifar import CIFAR10, CIFAR100, CIFARAutoAugment, FileToRGB
from .folder import ImageFolder

__all__ = [
    'AttackLoop',
    'CIFAR10',
    'CIFAR100',
    'CIFARAutoAugment',
    'FileToRGB',
    'ImageFolder',
    'Letterbox',
    'LoadImage',
]
