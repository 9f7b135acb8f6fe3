"""Choosing between the tools for images and those for clouds."""

from collections.abc import Mapping
from typing import Any

from ...models._points._backbone import PointBackbone
from ._clouds import CloudInspector, CloudSurvey
from ._inspector import Inspector
from ._survey import Survey


def inspector_of(model: Any, up: str) -> Inspector:
    if isinstance(getattr(model, 'backbone', None), PointBackbone):
        return CloudInspector(model, up)
    return Inspector(model)


def survey_of(
    inspector: Inspector, metainfo: Mapping[str, Any], count: int
) -> Survey:
    if isinstance(inspector, CloudInspector):
        return CloudSurvey(metainfo)
    return Survey(metainfo, count)
