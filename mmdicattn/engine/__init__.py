"""Hooks and loops for the stock Runner."""

from .data_check import DataCheckHook
from .dictionary import CodeErrorHook, DictionaryFitHook, IncoherenceHook
from .distill import DistillHook
from .exact_resume import ExactResumeHook
from .finite_loss import FiniteLossHook
from .inspect import InspectHook
from .mean_pixel_accuracy import MeanPixelAccuracyHook
from .model_checks import CheckpointFitHook, ClassCountHook
from .param_groups import MergeParamGroupsHook
from .resume import ResumeCheckHook, ResumeScheduleHook
from .safe_stop import SafeStopHook
from .tiled_loops import TiledTestLoop, TiledValLoop
from .timing import TimingHook
from .work_dir import WorkDirHook

__all__ = [
    'CheckpointFitHook',
    'ClassCountHook',
    'CodeErrorHook',
    'DataCheckHook',
    'DictionaryFitHook',
    'DistillHook',
    'ExactResumeHook',
    'FiniteLossHook',
    'IncoherenceHook',
    'InspectHook',
    'MeanPixelAccuracyHook',
    'MergeParamGroupsHook',
    'ResumeCheckHook',
    'ResumeScheduleHook',
    'SafeStopHook',
    'TiledTestLoop',
    'TiledValLoop',
    'TimingHook',
    'WorkDirHook',
]
