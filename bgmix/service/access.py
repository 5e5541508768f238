"""The checks that every request passes: its Host header, then its token."""

import hashlib
import secrets
import socket

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bgmix.settings.server import ServerSettings, is_loopback, parse_ip_address

_COOKIE_SECONDS = 365 * 86400
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
_TOKEN_FORM = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>bgmix</title>
<form><p>A valid token is required.</p>
<label>Token <input name="token" type="password" autofocus></label> <button>Open</button></form></html>
"""


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._token = settings.token
        self._is_local = is_loopback(settings.host)
        self._host_names = {settings.host.lower(), *settings.allow_host}
        if not self._is_local:
            machine_name = socket.gethostname().lower()
            self._host_names |= {machine_name, f"{machine_name}.local"}
        # A browser shares cookies among the ports of a host, so each server has its own name.
        self._cookie_name = f"bgmix-{settings.port}"
        self._cookie_value = hashlib.sha256(f"bgmix {self._token}".encode()).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        respond = self._check_request(Request(scope)) or self._app
        await respond(scope, receive, send_with_headers)

    def is_allowed_host(self, host_header: str) -> bool:
        """This stops DNS rebinding, in which another site points its own name at this server."""
        host, _, port = host_header.lower().rpartition(":")
        if not port.isdecimal():
            host = host_header.lower()
        is_address = parse_ip_address(host) is not None
        return is_loopback(host) or host.strip("[]") in self._host_names or (is_address and not self._is_local)

    def _check_request(self, request: Request) -> Response | None:
        """Return None if the request may proceed, or else its response."""
        if not self.is_allowed_host(request.headers.get("host", "")):
            return PlainTextResponse("Unknown host name; start bgmix serve with --allow-host NAME.\n", 400)
        if self._token is None:
            return None
        has_query_token = _is_equal(request.query_params.get("token", ""), self._token)
        if has_query_token and request.scope["path"] == "/":  # move it from the address bar to a cookie
            response = RedirectResponse("./", 303)
            is_https = request.scope["scheme"] == "https"
            response.set_cookie(self._cookie_name, self._cookie_value, _COOKIE_SECONDS, httponly=True, secure=is_https)
            return response
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        has_bearer_token = scheme.lower() == "bearer" and _is_equal(credentials, self._token)
        has_cookie = _is_equal(request.cookies.get(self._cookie_name, ""), self._cookie_value)
        if has_query_token or has_bearer_token or has_cookie:
            return None
        return HTMLResponse(_TOKEN_FORM, 401, {"WWW-Authenticate": "Bearer"})


def _is_equal(actual: str, expected: str) -> bool:
    """Compare in constant time."""
    return secrets.compare_digest(actual.encode(errors="replace"), expected.encode())
