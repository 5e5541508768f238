"""Declaration and validation of settings."""

import dataclasses
import difflib
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self, get_args

from bgmix.errors import SettingsError, emit_warning

# For each field type: the type of the values that it accepts, and its description in error messages.
_VALUE_TYPES: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: tuple[str, ...] = (),
    metavar: str | None = None,
    unit: str | None = None,
    methods: tuple[str, ...] = (),
) -> Any:
    """Declare a field of a `Settings` dataclass.

    `low` and `high` are inclusive. `choices` restricts a string, or lists keywords that a number also accepts.
    With `metavar`, the option passes its text unparsed, for the group's `__post_init__` to parse. `unit` is shown in
    `--help`. `methods` lists the subtraction methods that use the setting, if not all do.
    """
    metadata = {
        "help": help,
        "low": low,
        "high": high,
        "choices": choices,
        "metavar": metavar,
        "unit": unit,
        "methods": methods,
    }
    return dataclasses.field(default=default, metadata=metadata)


def validate_names(names: Iterable[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names:
            matches = difflib.get_close_matches(name, valid_names, n=1)
            hint = f"did you mean {matches[0]}?" if matches else f"the settings are {', '.join(valid_names)}"
            raise SettingsError(f"there is no setting {name!r}; {hint}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings that validates its values on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _validate_value(field, getattr(self, field.name)))

    @classmethod
    def get_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Create this group from a mapping that may also hold the settings of other groups."""
        return cls(**{name: values[name] for name in cls.get_names() if name in values})

    def warn_about_unused(self, method: str) -> None:
        """Emit a warning for each setting that differs from its default although `method` does not use it."""
        for field in dataclasses.fields(self):
            methods = field.metadata["methods"]
            if methods and method not in methods and getattr(self, field.name) != field.default:
                emit_warning(f"{field.name} has no effect with method {method}; it applies to {' and '.join(methods)}")


def get_setting_names(*groups: type[Settings]) -> list[str]:
    return [name for group in groups for name in group.get_names()]


def get_value_type(field: dataclasses.Field[Any]) -> Any:
    """Return `int` for a field of type `int` or `int | None`."""
    return (get_args(field.type) or (field.type,))[0]


def _validate_value(field: dataclasses.Field[Any], value: Any) -> Any:
    value_type = get_value_type(field)
    if (value is None and field.default is None) or value_type not in _VALUE_TYPES:
        return value
    choices = field.metadata["choices"]
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    if choices and value_type is str:
        raise SettingsError(f"{field.name} must be one of {', '.join(choices)}, not {value!r}")

    accepted_type, description = _VALUE_TYPES[value_type]
    is_misplaced_bool = isinstance(value, bool) and value_type is not bool
    if not isinstance(value, accepted_type) or is_misplaced_bool or value != value:
        raise SettingsError(f"{field.name} must be {' or '.join((description, *choices))}, not {value!r}")
    low, high = field.metadata["low"], field.metadata["high"]
    if low is not None and value < low:
        raise SettingsError(f"{field.name} must be at least {low}, not {value}")
    if high is not None and value > high:
        raise SettingsError(f"{field.name} must be at most {high}, not {value}")
    return value_type(value)
