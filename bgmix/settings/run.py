"""All settings of a run as one typed object."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from bgmix.errors import emit_warning
from bgmix.settings.declare import Settings, get_setting_names, validate_names
from bgmix.settings.events import EventSettings
from bgmix.settings.model import ModelSettings
from bgmix.settings.outputs import OutputSettings
from bgmix.settings.source import SourceSettings
from bgmix.settings.training import TrainingSettings

WATCH_GROUPS: tuple[type[Settings], ...] = (SourceSettings, TrainingSettings, EventSettings, ModelSettings)
"""The groups that determine masks and events."""
RUN_GROUPS: tuple[type[Settings], ...] = (OutputSettings, *WATCH_GROUPS)

# Settings that have an effect only together with one of these outputs.
_REQUIRED_OUTPUTS = {
    "pad_before": ("clips", "concat"),
    "pad_after": ("clips", "concat"),
    "audio": ("clips", "concat"),
    "max_storage": ("clips",),
    "max_age": ("clips",),
}


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    source: SourceSettings
    training: TrainingSettings
    events: EventSettings
    model: ModelSettings
    outputs: OutputSettings
    explicit_names: frozenset[str]
    """The settings that the user gave; the others have their defaults."""

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Parse and validate options of `bgmix run`, given by name. Raises `SettingsError`."""
        validate_names(values, get_setting_names(*RUN_GROUPS))
        return cls(
            source=SourceSettings.from_mapping(values),
            training=TrainingSettings.from_mapping(values),
            events=EventSettings.from_mapping(values),
            model=ModelSettings.from_mapping(values),
            outputs=OutputSettings.from_mapping(values),
            explicit_names=frozenset(values),
        )

    def warn_about_unused(self) -> None:
        for name, outputs in _REQUIRED_OUTPUTS.items():
            if name in self.explicit_names and not any(getattr(self.outputs, output) for output in outputs):
                emit_warning(f"{name} has no effect without the output {' or '.join(outputs)}")

    def get_model_overrides(self) -> dict[str, Any]:
        """Return the explicit model settings, which take precedence over those of a saved model."""
        return {name: value for name, value in vars(self.model).items() if name in self.explicit_names}
