"""The keys that name users' files of samples and bandwidths."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from sidelink_shared.config.fields import Count, Number, Positive, Section


class Data(Section):
    source: str = "mnist"
    root: Path | None = None
    task: Literal["parity", "classes"] = "classes"
    partition: Literal["labels", "dirichlet", "iid"] = "iid"
    labels_per_device: Count = 2
    dirichlet_alpha: Positive = 0.5
    label_column: str = "label"
    ignore_columns: tuple[str, ...] = ()
    scale: Literal["auto", "standard", "off"] = "auto"
    test_fraction: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    bits_per_sample: Positive | None = None


TraceSource = Path
