"""Certificate verification for https:// and rtsps:// sources."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bgmix.errors import InputError
from bgmix.settings.source import SourceSettings

_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_TIMEOUT_SECONDS = 5.0
# For a Python whose OpenSSL was built for another system: Debian, Red Hat, and macOS or Alpine.
_SYSTEM_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


def uses_tls(url: str) -> bool:
    return url.partition(":")[0].lower() in _TLS_PORTS


def get_tls_options(url: str, settings: SourceSettings) -> dict[str, str]:
    """Return FFmpeg's options. They apply to any URL, since a plain one may redirect to TLS."""
    if settings.insecure:
        return {"tls_verify": "0"}
    # The FFmpeg in PyAV's wheel knows only the trust store of the system on which the wheel was built.
    ca_file = _get_ca_file(settings)
    options = {"tls_verify": "1"}
    if ca_file:
        options["ca_file"] = ca_file
    if settings.ca_file and uses_tls(url) and (host_name := _get_pinned_host_name(url, settings.ca_file)):
        options["verifyhost"] = host_name
    return options


def diagnose_certificate(url: str, settings: SourceSettings) -> str | None:
    """Return why the server's certificate is rejected, if it is. FFmpeg reports only an I/O error."""
    if settings.insecure or not uses_tls(url):
        return None
    try:
        _fetch_certificate(url, _create_context(_get_ca_file(settings)))
    except ssl.SSLCertVerificationError as error:
        reason = error.verify_message.rstrip(".")
        return f"its certificate is not trusted ({reason}); pass that certificate or its issuer's as --ca-file"
    except OSError, ValueError:
        pass
    return None


def create_tls_context(url: str, settings: SourceSettings) -> ssl.SSLContext:
    """Return a context that verifies as `get_tls_options` makes FFmpeg do."""
    options = get_tls_options(url, settings)
    context = _create_context(options.get("ca_file"))
    context.check_hostname = not settings.insecure and "verifyhost" not in options
    if settings.insecure:
        context.verify_mode = ssl.CERT_NONE
    return context


def _get_ca_file(settings: SourceSettings) -> str | None:
    """`get_default_verify_paths` honors SSL_CERT_FILE."""
    system_files = (path for path in _SYSTEM_CA_FILES if Path(path).is_file())
    return settings.ca_file or ssl.get_default_verify_paths().cafile or next(system_files, None)


def _create_context(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            reason = "expected certificates in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"cannot read ca_file {ca_file}: {reason}") from None
    else:
        context.load_default_certs()
    return context


def _get_pinned_host_name(url: str, ca_file: str) -> str | None:
    """If `ca_file` holds the server's own certificate, return the name in it: a camera's rarely names its address."""
    context = _create_context(ca_file)
    context.check_hostname = False
    with suppress(OSError, ValueError):
        fields, der_bytes = _fetch_certificate(url, context)
        pem_lines = ssl.DER_cert_to_PEM_cert(der_bytes).split()
        if "".join(pem_lines) in "".join(Path(ca_file).read_text(errors="replace").split()):
            names = [name for kind, name in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
            names += [value for group in fields["subject"] for key, value in group if key == "commonName"]
            return next(iter(names), None)
    return None


def _fetch_certificate(url: str, context: ssl.SSLContext) -> tuple[Any, bytes]:
    parts = urlsplit(url)
    address = (parts.hostname, parts.port or _TLS_PORTS[parts.scheme])
    with (
        socket.create_connection(address, _TIMEOUT_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=parts.hostname) as tls_connection,
    ):
        return tls_connection.getpeercert(), tls_connection.getpeercert(binary_form=True) or b""
