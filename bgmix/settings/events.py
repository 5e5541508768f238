"""Settings for regions, events, counting lines and zones."""

from dataclasses import dataclass

from bgmix.settings.declare import Settings, setting
from bgmix.settings.regions import Line, Region, Zone, parse_lines, parse_regions, parse_zones


@dataclass(frozen=True, kw_only=True)
class EventSettings(Settings):
    region: tuple[Region, ...] = setting(
        (),
        "Watch only here: X,Y,WIDTH,HEIGHT or 'X,Y X,Y X,Y', in pixels or %, or a mask image. Repeatable.",
        metavar="AREA",
    )
    ignore: tuple[Region, ...] = setting((), "Ignore motion here; as for --region. Repeatable.", metavar="AREA")
    line: tuple[Line, ...] = setting(
        (), "Count crossings in each direction: 'gate=X,Y X,Y', in pixels or %. Repeatable.", metavar="NAME=LINE"
    )
    zone: tuple[Zone, ...] = setting(
        (), "Count entries and dwell time in an area; as for --region. Repeatable.", metavar="NAME=AREA"
    )
    event_trigger: str = setting(
        "objects",
        "What starts an event: tracked objects, or any blob, including snow and parked cars.",
        choices=("objects", "blobs"),
    )
    min_event_size: float = setting(
        0.0005, "The part of the frame that an object must cover to start an event.", low=0, high=1, unit="fraction"
    )
    min_event_duration: float = setting(
        0.3, "How long motion must last to be an event.", low=0, high=600, unit="seconds"
    )
    max_event_duration: float = setting(
        300.0, "A longer event is split; 0 for never.", low=0, high=10**9, unit="seconds"
    )
    stationary_timeout: float = setting(
        30.0,
        "An object that is still for this long holds no event open; 0 for never.",
        low=0,
        high=10**9,
        unit="seconds",
    )
    event_gap: float = setting(
        2.0, "A pause of this length ends an event; a shorter one joins two.", low=0, high=600, unit="seconds"
    )
    pad_before: float = setting(2.0, "How much a clip shows before its event.", low=0, high=600, unit="seconds")
    pad_after: float = setting(2.0, "How much a clip shows after its event.", low=0, high=600, unit="seconds")

    def __post_init__(self) -> None:
        for name in ("region", "ignore"):
            object.__setattr__(self, name, parse_regions(name, getattr(self, name)))
        object.__setattr__(self, "line", parse_lines(self.line))
        object.__setattr__(self, "zone", parse_zones(self.zone))
        super().__post_init__()
