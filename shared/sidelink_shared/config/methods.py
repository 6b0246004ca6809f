"""`[[methods]]`: the named rows of a comparison."""

from typing import Any

from sidelink_shared.config.fields import Section


class Method(Section):
    name: str
    set: dict[str, Any] = {}
    tune: dict[str, list[Any]] = {}
