"""A schema registry and a token endpoint on loopback, and Confluent's own serialisers."""

import base64
import json
import ssl
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.timestamp_pb2 import DESCRIPTOR as TIMESTAMP

LOGIN = "me:hush%401"
BASIC = {"Basic " + base64.b64encode(each.encode()).decode() for each in (LOGIN, unquote(LOGIN))}
OUTPUT = {"type": "record", "name": "ml.Output", "fields": [{"name": "p", "type": "double"}]}
FIELDS = {"id": "long", "out": "ml.Output", "before": ["null", "ml.Output"]}
EVENT = {"type": "record", "name": "Event"}
EVENT["fields"] = [{"name": name, "type": kind} for name, kind in FIELDS.items()]
PROTO_FILES = [
    """name: "ml/output.proto" package: "ml" syntax: "proto3"
    message_type {name: "Output" field {name: "p" number: 1 type: TYPE_DOUBLE}}""",
    """name: "event.proto" package: "shop" syntax: "proto3"
    dependency: ["ml/output.proto", "google/protobuf/timestamp.proto"]
    message_type {name: "Other"}
    message_type {name: "Outer" nested_type {name: "Event"
        field {name: "id" number: 1 type: TYPE_INT64}
        field {name: "out" number: 2 type_name: ".ml.Output"}
        field {name: "made_at" number: 3 type_name: ".google.protobuf.Timestamp"}}}""",
]


def unsigned_token(seconds):
    """A JWT of the kind that a broker takes unless it is given keys to check against."""
    claims = {"sub": "oauth", "iat": int(time.time()), "exp": int(time.time()) + seconds}
    parts = (json.dumps(each).encode() for each in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(each).decode().rstrip("=") + "." for each in parts)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(*self._look_up())

    def _look_up(self):
        url, server = urlsplit(self.path), self.server
        if self.headers["Authorization"] not in BASIC:
            return 401, {"error_code": 401}
        for start, status in server.failing.items():
            if url.path.startswith(start):
                return status, {"error_code": status}
        if (entry := server.entries.get(url.path)) is None:
            return 404, {"error_code": 40403 if url.path.startswith("/schemas") else 40401}
        if entry.get("schemaType") == "PROTOBUF" and "format=serialized" not in url.query:
            return 200, entry | {"schema": 'syntax = "proto3";'}
        return 200, entry

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.headers["Authorization"] not in BASIC:
            self._answer(401, {"error": "invalid_client"})
        elif self.path == "/token":
            server.grants.append(parse_qs(body.decode()))
            seconds = server.token_seconds
            self._answer(200, {"access_token": unsigned_token(seconds), "expires_in": seconds - 1})
        else:
            self._answer(200, server.register(urlsplit(self.path).path.split("/")[2], body))

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """``failing`` maps the start of a path to a status. ``key`` is a PEM file that turns TLS on."""

    def __init__(self, key=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.entries, self.failing, self.grants, self.token_seconds = {}, {}, [], 3600
        self.bare_url = f"http{'s' * bool(key)}://127.0.0.1:{self.server_port}"
        self.url = self.bare_url.replace("//", f"//{LOGIN}@")
        self._trust = {"ssl.ca.location": str(certificate)} if key else {}
        if key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, subject, body):
        number, guid = len(self.entries) + 1, str(uuid.uuid4())
        entry = json.loads(body) | {"id": number, "guid": guid, "version": 1}
        entry |= {"subject": unquote(subject)}
        paths = (
            f"/schemas/ids/{number}",
            f"/schemas/guids/{guid}",
            f"/subjects/{subject}/versions/1",
        )
        self.entries |= dict.fromkeys(paths, entry)
        return entry

    def frame(self, kind, number, score, *, header=False):
        """The value and headers of ``{"id": number, "out": {"p": score}}``."""
        client = SchemaRegistryClient({"url": self.url, "max.retries": 0} | self._trust)
        options = {"subject.name.strategy.type": "TOPIC"}
        options |= {"schema.id.serializer": header_schema_id_serializer} if header else {}
        event = {"id": number, "out": {"p": score}}
        if kind == "avro":
            client.register_schema("output", Schema(json.dumps(OUTPUT)))
            schema = Schema(
                json.dumps(EVENT), references=[SchemaReference("ml.Output", "output", 1)]
            )
            write, event = AvroSerializer(client, schema, conf=options), event | {"before": None}
        elif kind == "protobuf":
            pool = descriptor_pool.DescriptorPool()
            pool.AddSerializedFile(TIMESTAMP.serialized_pb)
            for text in PROTO_FILES:
                pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
            made = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Outer.Event"))
            write = ProtobufSerializer(made, client, options)
            event = made(**event, made_at={"seconds": 1_700_000_000})
        else:
            write = JSONSerializer('{"title": "Event", "type": "object"}', client, conf=options)
        context = SerializationContext(kind, MessageField.VALUE, [])
        return write(event, context), context.headers
