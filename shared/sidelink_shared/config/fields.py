"""The kinds of value that a scenario's keys hold."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Strict, Tag, model_validator

from sidelink_shared.config import limits
from sidelink_shared.config.plugins import REFERENCE

Number = Annotated[float, Strict()]
Whole = Annotated[int, Strict()]
Positive = Annotated[Number, Field(gt=0, le=1e18)]
NonNegative = Annotated[Number, Field(ge=0, le=1e18)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=1)]
Metres = Annotated[Number, Field(ge=-1e7, le=1e7)]
# Names become those of files and folders, so they hold no slash.
Name = Annotated[str, Field(pattern=r"^\w[\w .,+#&'\"()\[\]\u2019\u201d\u2013\u2122\u00ae\uff08\uff09-]{0,63}$")]


def named_or_own(*names: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in names and not re.fullmatch(REFERENCE, value):
            raise ValueError(f"should be {', '.join(names)} or your own module:attr")
        return value

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Distribution(Section):
    """Where each device of a group draws its own value from."""

    uniform: tuple[NonNegative, NonNegative] | None = None
    lognormal: tuple[Positive, Annotated[Number, Field(ge=0, le=5)]] | None = None  # median, sigma
    choice: Annotated[tuple[NonNegative, ...], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.uniform, self.lognormal, self.choice].count(None) != 2:
            raise ValueError("should hold exactly one of uniform, lognormal and choice")
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise ValueError("uniform should be [low, high]")
        return self


def _fixed_or_drawn(value: Any) -> str:
    return "(drawn)" if isinstance(value, dict | Distribution) else "(fixed)"


_Drawn = Annotated[Distribution, Tag("(drawn)")]
_either = Discriminator(_fixed_or_drawn)
PositiveOrDrawn = Annotated[Annotated[Positive, Tag("(fixed)")] | _Drawn, _either]
NonNegativeOrDrawn = Annotated[Annotated[NonNegative, Tag("(fixed)")] | _Drawn, _either]
ShareOrDrawn = Annotated[Annotated[Share, Tag("(fixed)")] | _Drawn, _either]
SamplesOrDrawn = Annotated[Annotated[Whole, Field(ge=0, le=limits.SAMPLES), Tag("(fixed)")] | _Drawn, _either]
