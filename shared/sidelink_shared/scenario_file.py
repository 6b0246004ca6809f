"""Reading, changing and writing scenarios, with errors that name the file, the key and the cause."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sidelink_shared import limits
from sidelink_shared import scenario as schema
from sidelink_shared.errors import InputError
from sidelink_shared.scenario import FORMAT, Scenario

Tree = dict[str, Any]
Overrides = Mapping[str, Any]

_PATHS = {"data": ("root",), "edge": ("network",), "app": ("path",), "devices": ("uplink_trace", "data")}
_SECTIONS: dict[str, type[BaseModel]] = {
    **{section.__name__.lower(): section for section in schema.Section.__subclasses__()},
    "": Scenario,
    "devices": schema.Group,
    "changes": schema.Change,
}
_SHOWN_ERRORS = 5


def read(path: Path, overrides: Overrides) -> Scenario:
    """Paths in the file are relative to the file; paths in `overrides` to the working directory."""
    try:
        if path.stat().st_size > limits.SCENARIO_BYTES:
            raise InputError(f"{path}: a scenario may hold at most {limits.SCENARIO_BYTES >> 20} MiB")
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    return build(tree, overrides, path.absolute().parent, str(path))


def build(tree: Tree, overrides: Overrides, folder: Path, origin: str) -> Scenario:
    """A scenario from nested tables, which it takes over. `origin` names them in errors."""
    try:
        if isinstance(tree.get("format"), int) and tree["format"] > FORMAT:
            raise InputError(f"format: {tree['format']} is newer than this Sidelink's {FORMAT}; upgrade Sidelink")
        _anchor(tree, folder)
        for key, value in overrides.items():
            _assign(tree, key.replace("[", ".").replace("]", "").split("."), value, key)
        _anchor(tree, Path.cwd())
        if "app" in tree:
            tree.setdefault("d2d", {"policy": "off"})
        scenario = Scenario.model_validate(tree)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except ValidationError as error:
        lines = [f"{origin}: {_explain(detail)}" for detail in _causes(error)[:_SHOWN_ERRORS]]
        raise InputError("\n".join(lines)) from None
    if not scenario.python_path and _names_own_code(scenario):
        return scenario.model_copy(update={"python_path": tuple(dict.fromkeys([folder, Path.cwd()]))})
    return scenario


def change(scenario: Scenario, overrides: Overrides) -> Scenario:
    """A copy with some keys replaced, such as {"edge.policy": "exact", "devices.slow.clock_hz": 1e9}."""
    return build(_tree(scenario), overrides, Path.cwd(), "scenario")


def dumps(scenario: Scenario) -> str:
    return tomli_w.dumps(_tree(scenario))


def parse_value(text: str) -> Any:
    """A value as typed on the command line: TOML if it is that, `none` to unset a key, or else a bare string."""
    try:
        return None if text == "none" else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Overrides from `section.key=value` strings."""
    pairs = [setting.partition("=") for setting in settings]
    for key, equals, _ in pairs:
        if not equals:
            raise InputError(f"--set {key}: should be section.key=value")
    return {key.strip(): parse_value(value.strip()) for key, _, value in pairs}


def _tree(scenario: Scenario) -> Tree:
    return scenario.model_dump(mode="json", exclude_none=True)


def _names_own_code(scenario: Scenario) -> bool:
    names = (scenario.model.kind, scenario.d2d.policy, scenario.edge.policy, scenario.strategy.name)
    return any(":" in name for name in names)


def _assign(node: Any, parts: list[str], value: Any, key: str) -> None:
    """In a list of tables, a part is a position, a name, or `*` for all."""
    head, *rest = parts
    if isinstance(node, list) and rest:
        chosen = [t for n, t in enumerate(node) if isinstance(t, dict) and head in ("*", str(n), t.get("name"))]
        if not chosen:
            raise InputError(f"{key}: nothing is named or numbered {head!r}")
        for table in chosen:
            _assign(table, rest, value, key)
    elif not isinstance(node, dict):
        raise InputError(f"{key}: not a key of the scenario")
    elif rest:
        _assign(node.setdefault(head, {}), rest, value, key)
    elif value is None:
        node.pop(head, None)
    else:
        node[head] = value


def _anchor(tree: Tree, folder: Path) -> None:
    """Make every path absolute, and read the fleet's table if there is one."""

    def absolute(value: Any) -> Any:
        return str(folder / Path(value).expanduser()) if isinstance(value, str | Path) else value

    for section, keys in _PATHS.items():
        tables = tree.get(section)
        for table in tables if isinstance(tables, list) else [tables]:
            if isinstance(table, dict):
                table |= {key: absolute(table[key]) for key in keys if key in table}
    data = tree.get("data")
    source = str(data.get("source", "mnist")) if isinstance(data, dict) else "mnist"
    if source != "mnist" and not source.startswith("torchvision:"):
        tree["data"]["source"] = absolute(tree["data"]["source"])
    if isinstance(tree.get("python_path"), list):
        tree["python_path"] = [absolute(entry) for entry in tree["python_path"]]


def _causes(error: ValidationError) -> list[ErrorDetails]:
    """Misspelt keys first, without the echo that a list gives when one of its entries is wrong."""
    details = error.errors()
    causes = [d for d in details if d["type"] != "too_short" or len(details) == 1] or details
    return sorted(causes, key=lambda detail: detail["type"] != "extra_forbidden")


def _explain(detail: ErrorDetails) -> str:
    parts = [part for part in detail["loc"] if not str(part).startswith("(")]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    if detail["type"] == "extra_forbidden":
        section = next((part for part in reversed(parts[:-1]) if isinstance(part, str)), "")
        known = _SECTIONS.get(section, schema.Distribution).model_fields
        guesses = difflib.get_close_matches(str(parts[-1]).lower(), known, n=1)
        return f"{key}: unknown key; " + (f"did you mean {guesses[0]}?" if guesses else f"known: {', '.join(known)}")
    if detail["type"] == "missing":
        return f"{key}: required"
    cause = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] == "string_pattern_mismatch":
        cause = "should be at most 64 letters, digits, spaces or . + - _, starting with a letter or digit"
    given = "" if isinstance(detail["input"], dict | list) else f", not {repr(detail['input'])[:60]}"
    return f"{key}: {cause}{given}" if key else cause
