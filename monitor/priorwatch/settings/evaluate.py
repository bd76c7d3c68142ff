"""The choices of one evaluation. They are flags of ``evaluate``, not keys of the configuration."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from priorwatch.settings.base import Section

Share = Annotated[float, Field(ge=0, le=1)]


def _parse_points(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return [[float(part) for part in point.split(":")] for point in value.split(",")]
    except ValueError:
        raise ValueError("expected value:relevance pairs, such as -5:1,0:0,4:1") from None


class ClassificationOptions(Section):
    """How to turn scores into decisions, and how to weigh the classes."""

    threshold: Share | None = None
    """The positive class's probability from which it is chosen. Unset: as the costs say."""
    negatives_kept: Annotated[float, Field(ge=1e-12, le=1e12)] | None = None
    """The share of its negatives that the model was trained with; its scores are repaired."""
    relevance: str | None = None
    """``prevalence``, values such as ``a=1,*=0.2``, or an order: ``c<b<a``, ``c<a,c<b``."""


class RegressionOptions(Section):
    """Which values of a numeric target matter."""

    y_true: Annotated[str, Field(min_length=1)] = "y_true"
    y_pred: Annotated[str, Field(min_length=1)] = "y_pred"
    control_points: Annotated[list[list[float]] | None, BeforeValidator(_parse_points)] = None
    """Value, relevance and optional slope. Unset: from the box plot of the true values."""
    tails: Literal["both", "high", "low"] = "both"
    whisker: Annotated[float, Field(gt=0, le=1000)] = 1.5
    event_relevance: Annotated[float, Field(gt=0, le=1)] = 0.8
    miss_weight: Share = 0.5
    error_tolerance: Annotated[float, Field(gt=0)] | None = None
    """The error at which a forecast is worthless. Unset: from the shape of the relevance."""


class EvaluateOptions(Section):
    """With neither ``classification`` nor ``regression``, the log's columns decide."""

    beta: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    model: str | None = None
    """Only the rows of this model, or ``name@version``."""
    classification: ClassificationOptions | None = None
    regression: RegressionOptions | None = None
