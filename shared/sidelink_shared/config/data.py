"""The keys that name users' files of samples and bandwidths."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from sidelink_shared.config.fields import Count, Number, Positive, Section, Whole


def _column_form(value: Any) -> str:
    return "(position)" if isinstance(value, int) else "(name)"


# A column's name, or its position: 0 is the first and -1 the last.
Column = Annotated[Annotated[str, Tag("(name)")] | Annotated[Whole, Tag("(position)")], Discriminator(_column_form)]


class Data(Section):
    source: str = "mnist"
    root: Path | None = None
    task: Literal["parity", "classes"] = "classes"
    partition: Literal["labels", "dirichlet", "iid", "column"] = "iid"
    partition_column: Column | None = None
    labels_per_device: Count = 2
    dirichlet_alpha: Positive = 0.5
    header: bool = True
    label_column: Column = "label"
    ignore_columns: tuple[Column, ...] = ()
    text_columns: tuple[Column, ...] = ()
    scale: Literal["auto", "standard", "plain", "off"] = "auto"
    test_fraction: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    bits_per_sample: Positive | None = None

    @model_validator(mode="after")
    def _users_are_named(self) -> Self:
        if self.partition == "column" and self.partition_column is None:
            raise ValueError('partition = "column" needs partition_column, the column that says whose each row is')
        return self


class TraceFile(Section):
    """A bandwidth trace, with what the file itself doesn't say."""

    path: Path
    column: Column | None = None
    unit: str | None = None
    time_column: Column | None = None
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = None


def _trace_form(value: Any) -> str:
    return "(table)" if isinstance(value, dict | TraceFile) else "(path)"


TraceSource = Annotated[
    Annotated[Path, Tag("(path)")] | Annotated[TraceFile, Tag("(table)")], Discriminator(_trace_form)
]


def trace_path(source: TraceSource) -> Path:
    return source.path if isinstance(source, TraceFile) else source


def with_trace_path(source: TraceSource, path: Path) -> TraceSource:
    """The same trace in another file. Its name should end as the first one's does, since that tells the format."""
    return source.model_copy(update={"path": path}) if isinstance(source, TraceFile) else path
