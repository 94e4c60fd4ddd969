"""The Schema Registry, through confluent-kafka's client, with its errors sorted into ours."""

import json
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from sagastream.schemas.errors import InvalidInput, Unavailable, UsageError
from sagastream.schemas.settings import PREFIX

T = TypeVar("T")

SETTING = f"{PREFIX}SCHEMA_REGISTRY"
_TIMEOUT_SECONDS = 5
_NO_SUCH_SCHEMA = (40401, 40402, 40403)
_PASSING = (408, 429)  # a timeout and a rate limit
_BAD_LOGIN = 401
_FIXES = {
    _BAD_LOGIN: f"check the user and password in {SETTING}",
    403: f"grant the user in {SETTING} the right to write it",
    404: f"check the address in {SETTING}",
    409: "use a new column for the new type, or relax the subject's compatibility rule",
}


class Registry:
    def __init__(self, url: str) -> None:
        addresses, logins = zip(*map(_split_login, url.split(",")), strict=True)
        self._address = ",".join(addresses)
        # Callers retry, and a pod's loop mustn't sleep in the client's own backoff.
        config: dict[str, object] = {"url": self._address, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        if logins[0]:
            config["basic.auth.user.info"] = logins[0]
        self._client = SchemaRegistryClient(config)

    def register(self, subject: str, schema: Any) -> int:
        def refusal(error: SchemaRegistryError) -> Exception:
            fix = _FIXES.get(error.http_status_code, "check the subject's mode and rules")
            return UsageError(f"the Schema Registry refused {subject}: {error!s:.500}; {fix}")

        return self._ask(lambda: self._client.register_schema(subject, Schema(json.dumps(schema), "AVRO")), refusal)

    def schemas(self, schema_id: int) -> list[str]:
        """The texts of the schemas that this one refers to, and last its own."""
        unknown = InvalidInput(f"the Schema Registry has no schema with the id {schema_id}")
        if schema_id < 0:  # it gives out none, and a proxy may answer anything to such a path
            raise unknown

        def refusal(error: SchemaRegistryError) -> Exception | None:
            if error.http_status_code == _BAD_LOGIN:  # no fault of this record's
                return None
            if error.error_code in _NO_SUCH_SCHEMA:
                return unknown
            return InvalidInput(
                f"the Schema Registry won't give out the schema with the id {schema_id}: {error!s:.500}"
            )

        schema = self._ask(lambda: self._client.get_schema(schema_id), refusal)
        if schema.schema_type not in (None, "AVRO"):
            raise InvalidInput(f"schema {schema_id} is {schema.schema_type}: send Avro, or JSON with no framing")
        return list(dict.fromkeys(self._ask(lambda: self._texts(schema), refusal)))

    def _texts(self, schema: Schema) -> list[str]:
        referred = [self._client.get_version(str(it.subject), it.version or 1) for it in schema.references or ()]
        return [*(text for it in referred for text in self._texts(it.schema)), schema.schema_str or ""]

    def _ask(self, request: Callable[[], T], refusal: Callable[[SchemaRegistryError], Exception | None]) -> T:
        try:
            return request()
        except Exception as error:  # the client lets out whatever its HTTP library or its parsing raises
            if isinstance(error, SchemaRegistryError) and _is_refusal(error) and (final := refusal(error)):
                raise final from None
            raise Unavailable(f"the Schema Registry at {self._address} can't be used: {error!r:.300}") from None

    def close(self) -> None:
        self._client.close()


def _is_refusal(error: SchemaRegistryError) -> bool:
    """Whether asking again would get the same answer. A proxy whose registry is down may say 404, but with no code."""
    status = error.http_status_code
    from_registry = isinstance(error.error_code, int) and error.error_code > 0
    return status in (_BAD_LOGIN, 403) or (from_registry and 400 <= status < 500 and status not in _PASSING)


def _split_login(url: str) -> tuple[str, str]:
    """The HTTP library logs each URL that it is given, so the login travels apart."""
    try:
        parts = urlsplit(url.strip())
        login, _, host = parts.netloc.rpartition("@")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if valid and not (parts.query or parts.fragment or "@" in parts.path) and (not login or ":" in login):
            return f"{parts.scheme}://{host}{parts.path}", unquote(login)
    except ValueError:
        pass
    raise UsageError(f"{SETTING} must look like https://[user:password@]host:8081, with the password percent-encoded")
