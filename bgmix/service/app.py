"""The routes. All are read-only."""

import asyncio
import heapq
import json
import time
from collections.abc import Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bgmix.formatting import format_timecode
from bgmix.service.camera import Camera
from bgmix.service.history import HistoryEntry
from bgmix.service.live_view import LiveView

EVENTS_PER_PAGE = 24
MAX_IMAGE_CPU_FRACTION = 0.15
"""Of one core, for all viewers together. More viewers get fewer images each, and detection keeps its time."""
_SMALL_WIDTH, _LARGE_WIDTH = 640, 1280
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".mp4": "video/mp4", ".jpg": "image/jpeg"}


def create_app(cameras: Sequence[Camera]) -> Starlette:
    endpoints = _Endpoints(cameras)
    return Starlette(
        routes=[
            Route("/health", endpoints.get_health),
            Route("/image", endpoints.get_image),
            Route("/shapes", endpoints.get_shapes),
            Route("/events", endpoints.get_events),
            Route("/media", endpoints.get_media),
            Mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True)),
        ]
    )


def _create_json_response(content: Any, status_code: int = 200) -> Response:
    """Unlike `JSONResponse`, this escapes a file name that is not valid Unicode."""
    return Response(json.dumps(content), status_code, media_type="application/json")


class _Endpoints:
    """Those that are not `async` may block on the disk, and Starlette runs them in its thread pool."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        self._cameras = {camera.config.name: camera for camera in cameras}
        self._image_lock = asyncio.Lock()
        self._next_image_time = 0.0

    async def get_health(self, request: Request) -> Response:
        statuses = {name: camera.get_status() for name, camera in self._cameras.items()}
        is_healthy = all(status["online"] for status in statuses.values())
        return _create_json_response({"cameras": statuses}, 200 if is_healthy else 503)

    async def get_image(self, request: Request) -> Response:
        """The client pulls each image, so a slow one gets fewer and nothing queues up for it."""
        view = self._get_camera(request).view
        if not (view and view.result):
            raise HTTPException(404, "This camera has sent no frame yet.")
        max_width = _LARGE_WIDTH if request.query_params.get("size") == "large" else _SMALL_WIDTH
        async with self._image_lock:
            await asyncio.sleep(self._next_image_time - time.monotonic())
            jpeg = await run_in_threadpool(self._encode_image, view, max_width)
        return Response(jpeg, media_type="image/jpeg")

    async def get_shapes(self, request: Request) -> Response:
        camera = self._get_camera(request)
        settings = camera.config.settings.events
        shapes = {kind: list(map(str, getattr(settings, kind))) for kind in ("region", "ignore", "zone", "line")}
        return _create_json_response({"shapes": shapes, "size": camera.view and camera.view.video.source_size})

    def get_events(self, request: Request) -> Response:
        cameras = [self._get_camera(request)] if request.query_params.get("camera") else self._cameras.values()
        page = request.query_params.get("page", "0")
        if not (page.isdecimal() and len(page) < 10):
            raise HTTPException(400, "page must be an integer from 0.")
        newest_first = heapq.merge(
            *(zip(reversed(camera.history.entries), repeat(camera)) for camera in cameras),
            key=lambda pair: pair[0][:2],
            reverse=True,
        )
        offset = int(page) * EVENTS_PER_PAGE
        events = [_describe_event(*pair) for pair in islice(newest_first, offset, offset + EVENTS_PER_PAGE)]
        return _create_json_response({"events": events, "has_older": next(newest_first, None) is not None})

    def get_media(self, request: Request) -> Response:
        path = self._get_camera(request).history.locate_file(request.query_params.get("file", ""))
        if path is None:
            raise HTTPException(404, "This camera has no such clip.")
        media_type = _MEDIA_TYPES[path.suffix]
        return FileResponse(path, media_type=media_type, filename=path.name, content_disposition_type="inline")

    def _get_camera(self, request: Request) -> Camera:
        if camera := self._cameras.get(request.query_params.get("camera", "")):
            return camera
        raise HTTPException(404, "There is no such camera.")

    def _encode_image(self, view: LiveView, max_width: int) -> bytes:
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        jpeg = view.encode_jpeg(max_width)
        self._next_image_time = start_time + min((time.thread_time() - start_cpu_time) / MAX_IMAGE_CPU_FRACTION, 1)
        return jpeg


def _describe_event(entry: HistoryEntry, camera: Camera) -> dict[str, Any]:
    """Files that were deleted are left out, and so is a clip that is still being written."""
    has_clip = entry.duration is not None and camera.history.get_existing_path(entry.clip)
    return {
        "camera": camera.config.name,
        "event": entry.number,
        "kind": entry.kind,
        "timestamp": entry.timestamp or None,
        "timecode": format_timecode(entry.start),
        "duration": entry.duration,
        "clip": entry.clip if has_clip else None,
        "thumbnail": entry.thumbnail if camera.history.get_existing_path(entry.thumbnail) else None,
    }
