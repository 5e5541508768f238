"""`bgmix serve`: several cameras in one process, and a page that shows them."""

import json
import threading
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from bgmix.cli.console import print_message, print_result, print_warning, report_warnings
from bgmix.cli.options import with_settings
from bgmix.cli.signals import stop_on_signals
from bgmix.errors import DeviceError
from bgmix.formatting import format_count
from bgmix.settings.run import RUN_GROUPS
from bgmix.settings.server import ServerSettings

_M_ARENA_MAX = -8  # from <malloc.h>

EXAMPLES = """\b
Examples:
  bgmix serve rtsp://camera/live --clips clips/ --max-storage 50GB
  bgmix serve cameras.toml --port 8080

\b
cameras.toml:
  clips = 'clips'
  [cameras.door]
  source = 'rtsp://admin:PASSWORD@192.168.1.20/stream1'
  ignore = '0,0,40%,8%'
"""


@with_settings(ServerSettings, *RUN_GROUPS, without=("show",))
def serve(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A .toml file of cameras, or one source as for `bgmix run`.")
    ],
    settings: dict[str, Any],
) -> None:
    """Watch several cameras, with a page for their images, regions and events.

    Each [cameras.NAME] table has a source and any settings of `bgmix run`; top-level settings and options apply to
    all cameras. Here --threads is for each camera, and is 1 by default.
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise DeviceError(
            'bgmix serve needs Starlette and uvicorn: run `pip install ".[serve]"` in the source of bgmix'
        )
    console_lock = threading.Lock()  # `print` writes a line and its newline separately

    def print_camera_warning(message: str) -> None:
        with console_lock:
            print_warning(message)

    def print_event(record: dict[str, Any]) -> None:
        with console_lock:
            print_result(json.dumps(record))

    _use_one_malloc_arena()
    with stop_on_signals() as signals, report_warnings():
        from bgmix.pipeline.concurrent_compilation import compile_concurrently
        from bgmix.service.camera import Camera
        from bgmix.service.config import read_service_config
        from bgmix.service.server import Service

        server_settings, configs = read_service_config(source, settings)
        service = Service(server_settings, [Camera(config, print_camera_warning, print_event) for config in configs])
        signals.stop = service.stop
        print_message(f"serving {format_count(len(configs), 'camera')} at {service.url} until Ctrl-C")
        with compile_concurrently():
            if not service.run():
                raise typer.Exit(1)


def _use_one_malloc_arena() -> None:
    """glibc gives each thread an arena, which keeps the frames that it has freed: some tens of MB for each camera."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
