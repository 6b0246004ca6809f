"""Reading, changing and writing scenarios, with errors that name the file, the key and the cause."""

import copy
import difflib
import os.path
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sidelink_shared.config import fields, limits, methods
from sidelink_shared.config import scenario as schema
from sidelink_shared.config.data import TraceFile
from sidelink_shared.config.methods import Method
from sidelink_shared.config.scenario import FORMAT, Scenario
from sidelink_shared.data import fleet_table
from sidelink_shared.data.files import reading
from sidelink_shared.data.sources import BUNDLED, TORCHVISION
from sidelink_shared.errors import InputError

Tree = dict[str, Any]
Overrides = Mapping[str, Any]

_PATHS = {
    "data": ("root",),
    "edge": ("network",),
    "app": ("path",),
    "devices": ("uplink_trace", "downlink_trace", "availability", "data"),
}
_SECTIONS: dict[str, type[BaseModel]] = {
    **{section.__name__.lower(): section for section in fields.Section.__subclasses__()},
    "": Scenario,
    "devices": schema.Group,
    "changes": schema.Change,
    "availability": schema.Spells,
    "uplink_trace": TraceFile,
    "downlink_trace": TraceFile,
    "methods": Method,
}
_SHOWN_ERRORS = 5
_PLAIN_CAUSES = {
    "string_pattern_mismatch": "should be a letter or digit, then up to 63 more, spaces, quotes or .,+-_#&()[]",
    "tuple_type": "should be a list in [brackets]",
    "model_type": "should be a [section] of keys",
    "path_type": "should be a path in quotes",
    "int_type": "should be a whole number",
}


def read(path: Path, overrides: Overrides) -> Scenario:
    """Paths in the file are relative to the file; paths in `overrides` to the working directory."""
    with reading(path, "TOML file"):
        if path.stat().st_size > limits.SCENARIO_BYTES:
            raise InputError(f"{path}: a scenario may hold at most {limits.SCENARIO_BYTES >> 20} MiB")
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return build(tree, overrides, path.absolute().parent, str(path))


def build(tree: Tree, overrides: Overrides, folder: Path, origin: str) -> Scenario:
    """A scenario from nested tables, which it takes over. `origin` names them in errors."""
    try:
        if isinstance(tree.get("format"), int) and tree["format"] > FORMAT:
            raise InputError(f"format: {tree['format']} is newer than this Sidelink's {FORMAT}; upgrade Sidelink")
        overrides = dict(overrides)
        if (fleet := overrides.pop("fleet", None)) is not None:  # replaces all the scenario's devices
            tree |= {"devices": [], "fleet": _absolute(fleet, Path.cwd())}
        _anchor(tree, folder)
        _expand_fleet(tree, folder)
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
    if not scenario.python_path and (scenario.own_modules or any(m.names_own_code for m in scenario.methods)):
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
        if head.endswith("_trace") and isinstance(node.get(head), str | Path):  # a path gains a unit or a column
            node[head] = {"path": node[head]}
        _assign(node.setdefault(head, {}), rest, value, key)
    elif value is None:
        node.pop(head, None)
    else:
        node[head] = copy.deepcopy(value)  # later overrides may reach into it


def _absolute(value: Any, folder: Path) -> Any:
    if isinstance(value, dict) and "path" in value:
        return value | {"path": _absolute(value["path"], folder)}
    if not isinstance(value, str | Path):
        return value
    if "\0" in str(value):
        raise InputError(f"{value!r} is not a path")
    return str(folder / os.path.expanduser(value))  # noqa: PTH111 (pathlib's raises on a name like ~draft.csv)


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """The value for a dotted key, made absolute if it is a path."""
    if key == "data.source" and isinstance(value, str | Path):
        if str(value).lower() == BUNDLED:
            return BUNDLED
        return value if str(value).startswith(TORCHVISION) else _absolute(value, folder)
    section, *rest = re.split(r"[.\[]", key.replace("_trace.path", "_trace"))
    is_path = rest[-1] in _PATHS.get(section, ()) if rest else section in ("fleet", "python_path")
    return _absolute(value, folder) if is_path else value


def _anchor(tree: Tree, folder: Path) -> None:
    """Make every path absolute."""
    for section, keys in _PATHS.items():
        tables = tree.get(section)
        for table in tables if isinstance(tables, list) else [tables]:
            if isinstance(table, dict):
                for key in table.keys() & keys:
                    table[key] = _absolute(table[key], folder)
    data = tree.get("data")
    if isinstance(data, dict) and "source" in data:
        data["source"] = _anchored("data.source", data["source"], folder)
    methods.anchor(tree.get("methods"), lambda key, value: _anchored(key, value, folder))
    if isinstance(tree.get("python_path"), list | tuple):
        tree["python_path"] = [_absolute(entry, folder) for entry in tree["python_path"]]


def _expand_fleet(tree: Tree, folder: Path) -> None:
    """Replace the key `fleet` with its table's rows, after any [[devices]]. Their paths are relative to the table."""
    if "fleet" not in tree:
        return
    path = _absolute(tree.pop("fleet"), folder)
    if not isinstance(path, str):
        raise InputError('fleet: should be the path of a CSV file, as in fleet = "phones.csv"')
    groups = []
    for line, group in fleet_table.read_groups(Path(path)):
        if unknown := [key for key in group if key not in (*fleet_table.COLUMNS, "positions_m")]:
            raise InputError(f"{path}: {unknown[0]}: unknown column; {_suggestion(unknown[0], fleet_table.COLUMNS)}")
        try:
            schema.Group.model_validate(group)
        except ValidationError as error:
            raise InputError(f"{path}, line {line}: {_explain(_causes(error)[0])}") from None
        groups.append(group)
    _anchor({"devices": groups}, Path(path).parent)
    if isinstance(listed := tree.get("devices", []), list | tuple):
        tree["devices"] = [*listed, *groups]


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
        known = [*_SECTIONS.get(section, fields.Distribution).model_fields, *([] if section else ["fleet"])]
        if section and parts[-1] in ("fleet", "seed", "python_path"):
            return f"{key}: {parts[-1]} belongs at the top of the file, above the first [section]"
        return f"{key}: unknown key; {_suggestion(str(parts[-1]), known)}"
    if detail["type"] == "missing":
        return f"{key}: required"
    if detail["type"] == "tuple_type" and key in ("devices", "world.changes"):
        return f"{key}: should be a list of tables, each headed [[{key}]]"
    cause = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    cause = _PLAIN_CAUSES.get(detail["type"], cause)
    given = "" if isinstance(detail["input"], dict | list) else f", not {repr(detail['input'])[:60]}"
    return f"{key}: {cause}{given}" if key else cause


def _suggestion(key: str, known: Collection[str]) -> str:
    guesses = difflib.get_close_matches(key.lower(), known, n=1)
    return f"did you mean {guesses[0]}?" if guesses else f"known: {', '.join(known)}"
