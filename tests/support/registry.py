"""A stand-in, on loopback, for the part of Schema Registry's documented HTTP API that Confluent's client calls.

Its answers follow `SchemasResource`, `Errors` and `AvroSchema.isBackwardCompatible` in the registry's source.
"""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

USER, PASSWORD = "shop", "s3cret/horse"
_PROMOTIONS = {"int": ("long", "float", "double"), "long": ("float", "double"), "float": ("double",)}


class Registry(ThreadingHTTPServer):
    """It demands basic auth and backward compatibility. While `outage` is a status, it answers with that, as a
    proxy would. `refusals` has the registry's own status and error code for a path.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schemas, self.subjects, self.refusals = [], {}, {}
        self.outage, self.turned_away = None, 0
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{USER}:{PASSWORD.replace('/', '%2F')}@{self.address}"
        self.client = SchemaRegistryClient(
            {"url": f"http://{self.address}", "basic.auth.user.info": f"{USER}:{PASSWORD}"}
        )
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.client.close()
        self.shutdown()
        self.server_close()

    def encode(self, topic, schema, record):
        serializer = AvroSerializer(self.client, schema if not isinstance(schema, dict) else json.dumps(schema))
        return serializer(record, SerializationContext(topic, MessageField.VALUE))

    def decode(self, topic, data, reader_schema=None):
        return AvroDeserializer(self.client, reader_schema)(data, SerializationContext(topic, MessageField.VALUE))

    def latest(self, subject):
        return self.subjects[subject][-1]["schema"]

    def answer(self, path, body):
        if path in self.refusals:
            status, code = self.refusals[path]
            return status, {"error_code": code, "message": "User is denied operation"}
        # A path whose id is no Java int matches no resource.
        if (found := re.fullmatch(r"/schemas/ids/(-?\d+)", path)) and -(2**31) <= int(found[1]) < 2**31:
            if 0 < int(found[1]) <= len(self.schemas):
                return 200, self.schemas[int(found[1]) - 1]
            return 404, {"error_code": 40403, "message": f"Schema {found[1]} not found"}
        if (found := re.fullmatch(r"/subjects/([^/]+)/versions", path)) and body:
            return self._register(unquote(found[1]), body)
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            subject, version = unquote(found[1]), int(found[2])
            schema = self.subjects[subject][version - 1]
            return 200, {**schema, "subject": subject, "version": version, "id": self.schemas.index(schema) + 1}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _register(self, subject, schema):
        versions = self.subjects.setdefault(subject, [])
        if schema not in versions:
            if versions and not _can_read(schema, versions[-1]):
                return 409, {"error_code": 40901, "message": "Schema being registered is incompatible"}
            versions.append(schema)
        if schema not in self.schemas:
            self.schemas.append(schema)
        return 200, {"id": self.schemas.index(schema) + 1}


def _can_read(new, old):
    """Avro's rules of resolution, for flat records."""
    written = {field["name"]: field["type"] for field in json.loads(old["schema"])["fields"]}
    return all(
        _resolves(field["type"], written[field["name"]]) if field["name"] in written else "default" in field
        for field in json.loads(new["schema"])["fields"]
    )


def _resolves(reader, writer):
    if isinstance(writer, list):
        return all(_resolves(reader, branch) for branch in writer)
    if isinstance(reader, list):
        return any(_resolves(branch, writer) for branch in reader)
    reader, writer = (
        it["type"] if isinstance(it, dict) else it for it in (reader, writer)
    )  # logical types don't count
    return reader == writer or reader in _PROMOTIONS.get(writer, ())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.server.outage:
            self.server.turned_away += 1
            status, answer = self.server.outage, "no upstream"
        elif self.headers["Authorization"] != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            status, answer = self.server.answer(urlsplit(self.path).path, body)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
