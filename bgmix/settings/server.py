"""Where `bgmix serve` listens, and who may use it."""

import ipaddress
import re
from dataclasses import dataclass

from bgmix.errors import SettingsError
from bgmix.settings.declare import Settings, setting

type HostName = str

_HOST_NAME = re.compile(r"[\w.-]+", re.ASCII)
_TOKEN = re.compile(r"[!-~]{1,1000}")


def parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return None if `host` is a name."""
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = parse_ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


@dataclass(frozen=True, kw_only=True)
class ServerSettings(Settings):
    host: str = setting("127.0.0.1", "Listen on this address. Any but loopback requires --token.", metavar="ADDRESS")
    port: int = setting(8080, "Listen on this port; 0 takes a free one.", low=0, high=65535)
    token: str | None = setting(
        None, "Require this secret from every client. Default: $BGMIX_TOKEN, which `ps` does not show.", metavar="TEXT"
    )
    allow_host: tuple[HostName, ...] = setting(
        (), "Also answer to this host name, such as that of a reverse proxy. Repeatable.", metavar="NAME"
    )

    def __post_init__(self) -> None:
        if self.token is not None and not (isinstance(self.token, str) and _TOKEN.fullmatch(self.token)):
            raise SettingsError("token must be a string of 1 to 1,000 printable ASCII characters, without spaces")
        super().__post_init__()
        names = self.allow_host if isinstance(self.allow_host, list | tuple) else [self.allow_host]
        for setting_name, hosts in (("host", [self.host]), ("allow_host", names)):
            for host in hosts:
                if not (isinstance(host, str) and (parse_ip_address(host) or _HOST_NAME.fullmatch(host))):
                    raise SettingsError(f"{setting_name} must be an IP address or a name, without a port; got {host!r}")
        object.__setattr__(self, "host", self.host.strip("[]"))
        object.__setattr__(self, "allow_host", tuple(name.lower() for name in names))
