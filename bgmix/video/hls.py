"""Fetching HLS playlists and segments over TLS.

FFmpeg's HLS demuxer does not pass the TLS options on to its own requests, so on most systems they fail verification.
"""

import base64
import http.client
import ssl
import urllib.request
from urllib.parse import unquote, urljoin, urlsplit

_REQUEST_ERRORS = (OSError, ValueError, http.client.HTTPException)


class HlsFetcher:
    """An `io_open` callback for PyAV.

    An exception from it would abort the process inside FFmpeg, so a failed request yields an empty response. That
    shows as missing video, like a request that FFmpeg itself could not complete.
    """

    def __init__(self, context: ssl.SSLContext, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=context), urllib.request.HTTPCookieProcessor()
        )
        self._first_address = ""
        self._redirected_directory = ""

    def __call__(self, url: str, flags: int, options: dict[str, str]) -> _Response:
        try:
            return _Response(self._fetch(url, options))
        except _REQUEST_ERRORS:
            return _Response(None)

    def _fetch(self, url: str, options: dict[str, str]) -> http.client.HTTPResponse | None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            return None
        user_info, _, host = parts.netloc.rpartition("@")
        address = parts._replace(netloc=host).geturl()
        self._first_address = self._first_address or address
        # FFmpeg does not see a redirect here, so it resolves relative URLs against the address that it requested.
        first_directory = urljoin(self._first_address, ".")
        if self._redirected_directory and address != self._first_address and address.startswith(first_directory):
            address = self._redirected_directory + address.removeprefix(first_directory)
        request = urllib.request.Request(address)
        if user_info and urlsplit(address).netloc == host:
            credentials = base64.b64encode(unquote(user_info).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {credentials}")
        if "end_offset" in options:
            request.add_header("Range", f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}")
        response = self._opener.open(request, timeout=self._timeout_seconds)
        if address == self._first_address:
            self._redirected_directory = urljoin(response.url, ".")
        return response


class _Response:
    """Without `seek`, so that FFmpeg reads it as a stream."""

    def __init__(self, response: http.client.HTTPResponse | None) -> None:
        self._response = response

    def read(self, size: int) -> bytes:
        try:
            return self._response.read1(size) if self._response else b""
        except _REQUEST_ERRORS:
            return b""

    def close(self) -> None:
        if self._response:
            self._response.close()
