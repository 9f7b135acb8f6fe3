"""What mmdicattn adds to mmseg. Importing this imports mmseg."""

from ._camvid import CamVidDataset

__all__ = ['CamVidDataset']
