"""Options generated from the settings' declarations, so that no default, range or help text is written twice."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from typer.core import TyperCommand

from bgmix.cli.console import print_message
from bgmix.settings.config import read_config
from bgmix.settings.declare import Settings, get_value_type
from bgmix.settings.events import EventSettings
from bgmix.settings.model import ModelSettings
from bgmix.settings.outputs import OutputSettings
from bgmix.settings.source import SourceSettings
from bgmix.settings.training import TrainingSettings

SOURCE_HELP = "A video, a directory of images, a camera's number or URL, or - for standard input."

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace outputs that exist.")]
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
_Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Settings from a TOML file; options take precedence over it.")
]
Command = Callable[..., None]

_HELP_SECTIONS: dict[type[Settings], str] = {
    OutputSettings: "Outputs",
    SourceSettings: "Source",
    TrainingSettings: "Initial background",
    EventSettings: "Regions, events and counts",
    ModelSettings: "Model",
}
_NUMBER_METAVARS = {int: "N", float: "X"}


class SectionedCommand(TyperCommand):
    """Groups `--help` by each option's `rich_help_panel`. Typer does so only through rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            default_title = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = getattr(parameter, "rich_help_panel", None) or default_title
            if record := parameter.get_help_record(ctx):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def with_settings(*groups: type[Settings], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command an option for each setting in `groups`, and `--config`.

    The command's parameter `settings` receives a dict of only the values that the user gave. `from_mapping` of a group
    or of `RunSettings` validates them and fills in the defaults.
    """
    options = {
        field.name: _create_option(field, _get_help_section(group))
        for group in groups
        for field in dataclasses.fields(group)
        if field.name not in without
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call_with_settings(config: Path | None = None, **arguments: Any) -> None:
            config_values = read_config(config, *groups) if config else {}
            settings = {name: value for name, value in config_values.items() if name in options}
            if unused_names := [name for name in config_values if name not in options]:
                print_message(f"note: {config}: this command does not use {', '.join(unused_names)}")
            for name in options:
                if (value := arguments.pop(name)) not in (None, []):
                    settings[name] = value
            command(settings=settings, **arguments)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != "settings"
        ]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in (options | {"config": _Config}).items()
        ]
        call_with_settings.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_with_settings.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call_with_settings

    return decorate


def _get_help_section(group: type[Settings]) -> str | None:
    return next((title for base, title in _HELP_SECTIONS.items() if issubclass(group, base)), None)


def _create_option(field: dataclasses.Field[Any], help_section: str | None) -> Any:
    """Every option defaults to None, which distinguishes "not given" from "given with its default value"."""
    value_type = get_value_type(field)
    flag = "--" + field.name.replace("_", "-")
    metavar = field.metadata["metavar"]
    if metavar:
        value_type = list[str] if get_origin(field.type) is tuple else str
    elif value_type is bool and field.default:
        flag += f"/--no-{flag[2:]}"
    elif field.metadata["unit"]:
        metavar = field.metadata["unit"].upper()
    else:
        metavar = "|".join(field.metadata["choices"]) or _NUMBER_METAVARS.get(value_type)

    help_text = field.metadata["help"]
    if field.default is not None and field.default is not False and field.default != ():
        help_text += f"  [default: {field.default}]"
    option = typer.Option(flag, metavar=metavar, help=help_text, show_default=False, rich_help_panel=help_section)
    return Annotated[value_type | None, option]
