"""librdkafka's TLS and SASL properties as Faust's credentials."""

import os
import ssl
from collections.abc import Mapping

from faust.auth import Credentials, SASLCredentials, SSLCredentials

from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import PREFIX

_PROTOCOLS = ("plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SECURITY = ("security.", "ssl.", "sasl.", "enable.ssl.", "enable.sasl.")
_TRANSLATED = {
    *("security.protocol", "sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"),
    *("ssl.ca.location", "ssl.ca.pem", "ssl.certificate.location", "ssl.key.location", "ssl.key.password"),
    *("ssl.endpoint.identification.algorithm", "enable.ssl.certificate.verification"),
}


def credentials(properties: Mapping[str, str]) -> Credentials | None:
    """None for a plain connection. Properties that only tune librdkafka mean nothing to Faust's client."""
    for name in properties:
        if name.startswith(_SECURITY) and name not in _TRANSLATED:
            raise _refusal(name, "has no equivalent in Faust")
    protocol = properties.get("security.protocol", "plaintext").lower()
    if protocol not in _PROTOCOLS:
        raise _refusal("security.protocol", f"isn't one of {', '.join(_PROTOCOLS)}")
    context = _tls(properties) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return None if context is None else SSLCredentials(context)
    mechanism = properties.get("sasl.mechanism") or properties.get("sasl.mechanisms")
    if mechanism not in _MECHANISMS:
        raise _refusal("sasl.mechanism", f"isn't one of {', '.join(_MECHANISMS)}")
    for name in ("sasl.username", "sasl.password"):
        if name not in properties:
            raise _refusal(name, "isn't set")
    username, password = properties["sasl.username"], properties["sasl.password"]
    return SASLCredentials(username=username, password=password, ssl_context=context, mechanism=mechanism)


def _tls(properties: Mapping[str, str]) -> ssl.SSLContext:
    location = properties.get("ssl.ca.location", "probe")  # librdkafka's word for the system's own
    places = {} if location == "probe" else {"capath" if os.path.isdir(location) else "cafile": location}
    try:
        context = ssl.create_default_context(cadata=properties.get("ssl.ca.pem"), **places)  # type: ignore[arg-type]
    except OSError as error:
        raise _refusal("ssl.ca.location" if places else "ssl.ca.pem", f"can't be loaded ({error})") from None
    if certificate := properties.get("ssl.certificate.location"):
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = properties.get("ssl.key.password", "")
            context.load_cert_chain(certificate, properties.get("ssl.key.location"), password)
        except OSError as error:
            raise _refusal("ssl.certificate.location", f"or its key can't be loaded ({error})") from None
    verify = properties.get("enable.ssl.certificate.verification", "true").lower() not in ("false", "f", "0")
    context.check_hostname = verify and properties.get("ssl.endpoint.identification.algorithm", "").lower() != "none"
    if not verify:
        context.verify_mode = ssl.CERT_NONE
    return context


def _refusal(name: str, problem: str) -> UsageError:
    return UsageError(
        f"the agents can't connect, since {PREFIX}KAFKA_{name.upper().replace('.', '_')} {problem}. Use the properties "
        "in docs/faust.md, or set app.faust().conf.broker_credentials yourself"
    )
