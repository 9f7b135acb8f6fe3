"""Hooks for the stock Runner."""

from ._class_count import ClassCountHook
from ._code_error import CodeErrorHook
from ._dictionary_fit import DictionaryFitHook
from ._distill import DistillHook
from ._incoherence import IncoherenceHook
from ._inspect import InspectHook
from ._mean_pixel_accuracy import MeanPixelAccuracyHook
from ._resume_schedule import ResumeScheduleHook

__all__ = [
    'ClassCountHook',
    'CodeErrorHook',
    'DictionaryFitHook',
    'DistillHook',
    'IncoherenceHook',
    'InspectHook',
    'MeanPixelAccuracyHook',
    'ResumeScheduleHook',
]
