"""`[[methods]]`: the named rows of a comparison."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import to_jsonable_python

from sidelink_shared.config.fields import Section
from sidelink_shared.config.plugins import REFERENCE

UNSET = "none"  # TOML has no null, so this word unsets a key, as it does on the command line

_SHARED_KEYS = {
    "seed": "all methods run under the same seeds",
    "methods": "a method holds no others",
    "app": "a Flower project can't be compared; use sweep",
    "training.target_accuracy": "all methods are timed to one target",
    "training.target_rounds": "all methods are timed to one target",
}


def plain(value: Any) -> Any:
    """As plain Python values, though they came as NumPy's or as paths."""
    return to_jsonable_python(value, fallback=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))


def _by_dotted_key(table: Any) -> Any:
    """TOML reads an unquoted `d2d.policy` as a table in a table, which would replace the whole section."""
    if not isinstance(table, dict):
        return table
    pairs = (_leaves(key, value) if "." not in key else [(key, value)] for key, value in plain(table).items())
    return {key: _storable(value) for each in pairs for key, value in each}


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _leaves(f"{key}.{name}", inner)
    else:
        yield key, value


def _storable(value: Any) -> Any:
    return UNSET if value is None else list(map(_storable, value)) if isinstance(value, list) else value


class Method(Section):
    """The scenario with the keys in `set` replaced, and those in `tune` at the best combination of their values."""

    name: Annotated[str, Field(min_length=1, max_length=120)]
    set: Annotated[dict[str, Any], BeforeValidator(_by_dotted_key)] = {}
    tune: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_by_dotted_key)] = {}

    @model_validator(mode="after")
    def _own_keys_only(self) -> Self:
        for key in (*self.set, *self.tune):
            if reason := _SHARED_KEYS.get(key) or _SHARED_KEYS.get(key.partition(".")[0]):
                raise ValueError(f"{self.name} can't have its own {key}: {reason}")
        return self

    @property
    def names_own_code(self) -> bool:
        values = [*self.set.values(), *(value for each in self.tune.values() for value in each)]
        return any(isinstance(value, str) and re.fullmatch(REFERENCE, value) for value in values)


def anchor(methods: Any, absolute: Callable[[str, Any], Any]) -> None:
    """Pass each key and value of `[[methods]]`, not yet validated, through `absolute`."""
    for method in methods if isinstance(methods, list) else ():
        for part in ("set", "tune") if isinstance(method, dict) else ():
            if isinstance(table := _by_dotted_key(method.get(part)), dict):
                method[part] = {key: _each(key, value, absolute) for key, value in table.items()}


def _each(key: str, value: Any, absolute: Callable[[str, Any], Any]) -> Any:
    if isinstance(value, list):
        return [_each(key, item, absolute) for item in value]
    return value if value == UNSET else absolute(key, value)
