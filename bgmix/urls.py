"""Parsing camera URLs, and redacting their credentials."""

import re
from collections.abc import Iterable
from urllib.parse import quote

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_CREDENTIALS = re.compile(r":.*@|[?&_]p(ass(word)?|wd|as)=", re.IGNORECASE)
_USER_INFO = re.compile(r"(\w+://[^:/?#@\[]+:)(?!\d+[/?])(.*)(@[^@]*)")
# `pathlib` reduces "://" to ":/". Closing quotes and punctuation belong to the surrounding sentence.
_URL_IN_TEXT = re.compile(r"([A-Za-z][A-Za-z0-9+]+://?)(\S*[^\s'\"`.,:;)\]])")


def is_url(source: str) -> bool:
    return bool(_SCHEME.match(source))


def redact_url(source: str) -> str:
    """Return a URL's scheme, host and plain path. A file path is returned unchanged.

    Cameras accept credentials before an @, in the query, and as `name=value` within the path.
    """
    match = _SCHEME.match(source)
    if not match and not _CREDENTIALS.search(source):
        return source
    scheme = match.group() if match else ""
    user_info, _, address = source.removeprefix(scheme).rpartition("@")
    if re.search(r"[/?].*=", user_info):  # the @ may be part of a password in the query
        return scheme + "..."
    return scheme + re.split(r"[?#&;=]", address)[0]


def redact_text(text: str, sources: Iterable[str] = ()) -> str:
    """Remove the credentials of every URL in `text`.

    `sources` are strings that `text` may quote, such as the command-line arguments. They are matched literally,
    which also covers a password that contains spaces and a URL without its scheme.
    """
    for source in sources:
        if source.startswith("--"):
            source = source.partition("=")[2]
        redacted = redact_url(source)
        if redacted != source:
            as_path = re.sub("/+", "/", source).rstrip("/")
            for spelling in (source, repr(source)[1:-1], as_path, repr(as_path)[1:-1]):
                text = text.replace(spelling, redacted)
    return _URL_IN_TEXT.sub(_redact_match, text)


def _redact_match(match: re.Match[str]) -> str:
    scheme, remainder = match.groups()
    return scheme + redact_url(f"url://{remainder}").removeprefix("url://")


def list_url_encodings(url: str) -> list[str]:
    """Return `url` with its password percent-encoded, since a /, ? or # in it would terminate the host.

    A password such as `Xy%41z` is ambiguous. The first result treats it as already encoded, the second as literal.
    """
    match = _USER_INFO.fullmatch(url)
    if not match:
        return [url]
    prefix, password, suffix = match.groups()
    encodings = [prefix + quote(password, safe="%", errors="surrogateescape") + suffix]
    if re.search("%[0-9A-Fa-f]{2}", password):
        encodings.append(prefix + quote(password, safe="", errors="surrogateescape") + suffix)
    return encodings
