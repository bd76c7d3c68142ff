"""TLS, SASL and access rules, on a broker that enforces them."""

import ipaddress
import itertools
import subprocess
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, ConfigResource
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from priorwatch.runtime.daemon.kafka.topics import reach
from priorwatch.settings.kafka import KafkaSettings
from tests import support
from tests.support.broker import Broker, classpath
from tests.support.deployment import Deployment
from tests.support.kafka import Topics, until
from tests.support.registry import Registry, unsigned_token

PASSWORD = "correct-horse"
PEM = serialization.Encoding.PEM
MODULES = "org.apache.kafka.common.security"


def certify(folder, name, password=None):
    """Write a key and a self-signed certificate for the loopback address."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    lock = serialization.NoEncryption()
    if password:
        lock = serialization.BestAvailableEncryption(password.encode())
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock)
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(PEM))
    (folder / f"{name}.key").write_bytes(private + certificate.public_bytes(PEM))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    certify(folder, "broker")
    certify(folder, "client", PASSWORD)
    return folder


@pytest.fixture(scope="module")
def guarded(java, keys):
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "broker.key",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "client.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{MODULES}.plain.PlainLoginModule required user_guest="{PASSWORD}";'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            f"{MODULES}.scram.ScramLoginModule required;"
        ),
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f"{MODULES}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        # So that a session ends with its token.
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 600_000,
        "create.topic.policy.class.name": "ManagedPolicy",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:oauth",
    }
    user = ["--add-scram", f"SCRAM-SHA-512=[name=watcher,password={PASSWORD}]"]
    policy = Path(next(iter(support.__path__)), "ManagedPolicy.java")
    subprocess.run(["javac", "-proc:none", "-cp", classpath(), "-d", keys, policy], check=True)
    options = {"settings": settings, "storage_options": user, "plugins": [keys]}
    with Broker(listeners=["SSL", "SASL_SSL"], **options) as broker:
        yield broker


def allow(broker, user, rules):
    bindings = [
        AclBinding(kind, name, "PREFIXED", f"User:{user}", "*", operation, "ALLOW")
        for kind, name, operations in rules
        for operation in operations.split()
    ]
    admin = Topics(broker.address).admin
    for future in admin.create_acls(bindings).values():
        future.result()


@pytest.fixture
def secured(guarded, keys, topic, tmp_path, baseline, client):
    def make(listener, **kafka):
        options = {"brokers": guarded.address_for(listener), "ca_file": str(keys / "broker.crt")}
        app = Deployment(
            guarded.address, topic, tmp_path, baseline, client=client, **options | kafka
        )
        name = "PRIORWATCH_KAFKA_PASSWORD" if "sasl" in kafka else "PRIORWATCH_KAFKA_KEY_PASSWORD"
        app.environment[name] = PASSWORD
        app.write([{"id": 1, "score": 0.5}])
        return app

    return make


def assert_works(app):
    with app:
        worker = app.ready(app.start())
        assert [event["id"] for event in until(lambda: app.records("corrected"))] == [1]
        app.stop(worker)
        assert PASSWORD not in worker.log.read_text()


def test_a_client_certificate_with_a_locked_key_gets_in(secured, keys):
    files = {"cert_file": str(keys / "client.crt"), "key_file": str(keys / "client.key")}
    assert_works(secured("SSL", **files))


def test_scram_gets_in_and_the_documented_rights_are_enough(secured, guarded, topic):
    rules = [
        ("TOPIC", topic, "READ"),
        ("TOPIC", f"{topic}.", "WRITE CREATE DESCRIBE_CONFIGS"),
        ("GROUP", f"priorwatch.{topic}", "READ"),
        ("TRANSACTIONAL_ID", f"priorwatch.{topic}.", "WRITE"),
    ]
    allow(guarded, "watcher", rules)
    assert_works(secured("SASL_SSL", sasl="SCRAM-SHA-512", username="watcher"))


def test_a_managed_cluster_with_short_tokens_and_a_registry_costs_no_event(
    guarded, keys, topic, tmp_path, baseline, client
):
    topic, trusted = f"managed-{topic}", keys / "broker.crt"
    with Registry(keys / "broker.key", trusted) as registry:
        options = {"brokers": guarded.address_for("SASL_SSL"), "ca_file": str(trusted)}
        options |= {"sasl": "OAUTHBEARER", "token_url": registry.bare_url + "/token"}
        options |= {"username": "me", "sasl_extensions": {"logicalCluster": "lkc-1"}}
        options |= {"client": client, "format": "avro", "extra": 'input.score = "out.p"'}
        options |= {"properties": {"client.id": "ours", "compression": {"type": "zstd"}}}
        app = Deployment(guarded.address, topic, tmp_path, baseline, **options)
        app.environment["PRIORWATCH_KAFKA_PASSWORD"] = "hush@1"
        app.environment["PRIORWATCH_KAFKA_REGISTRY_URL"] = registry.url
        for number, kind in enumerate(["avro", "protobuf", "json-schema"] * 2):
            value, headers = registry.frame(kind, number, 0.5, header=number > 2)
            app.write([value], headers=[*headers, ("trace", b"t")])
        app.write([b"\0\0\0\1\0datum"])
        registry.failing, registry.token_seconds = {"/subjects": 503}, 6
        with app:
            worker = app.start()
            until(
                lambda: any("503" in each["cause"] for each in app.logged(worker, "starting over"))
            )
            registry.failing = {}
            app.settle(6)
            time.sleep(registry.token_seconds)
            app.write([value], headers=[*headers, ("trace", b"t")])
            app.settle(7)
            group = f"priorwatch.{topic}"
            members = app.topics.admin.describe_consumer_groups([group])[group].result().members
    assert [member.client_id for member in members] == ["ours"]
    assert [event["id"] for event in app.records("corrected")] == [0, 1, 2, 3, 4, 5, 5]
    assert all(m.headers() == [("trace", b"t")] for m in app.topics.read(f"{topic}.corrected"))
    assert ["no schema 256" in each["reason"] for each in app.records("rejected")] == [True]
    assert "hush" not in worker.log.read_text()
    (state,) = app.topics.admin.describe_configs(
        [ConfigResource("topic", f"{topic}.state")]
    ).values()
    kept = [state.result()[name].value for name in ("cleanup.policy", "delete.retention.ms")]
    assert kept == ["compact", "3600000"]


def test_a_token_in_a_file_gets_in(guarded, keys, tmp_path, client):
    (tmp_path / "token").write_text(unsigned_token(600) + "\n")
    options = {"brokers": guarded.address_for("SASL_SSL"), "ca_file": str(keys / "broker.crt")}
    options |= {"client": client, "sasl": "OAUTHBEARER", "token_file": str(tmp_path / "token")}
    with closing(reach(KafkaSettings(**options))) as cluster:
        cluster.create(tmp_path.name, 1, {})
        until(lambda: tmp_path.name in cluster.partitions())


def test_a_user_who_may_not_create_topics_is_told_which_are_missing(secured, guarded, topic):
    allow(guarded, "guest", [("TOPIC", topic, "READ")])
    refused = secured("SASL_SSL", sasl="PLAIN", username="guest").run("run")
    assert refused.returncode == 2
    assert f"{topic}.policies (partitions=1" in refused.stderr


def test_a_wrong_password_or_an_untrusted_broker_is_named_and_no_secret_shown(
    guarded, keys, tmp_path, baseline
):
    """They are started together, since each keeps trying for ten seconds."""
    with ExitStack() as stack:
        attempts = []
        causes = {"broker.crt": "authentication", "client.crt": "certificate"}
        for client, trusted in itertools.product(["confluent", "kafka-python"], causes):
            options = {"client": client, "ca_file": str(keys / trusted), "sasl": "PLAIN"}
            options |= {"username": "guest", "brokers": guarded.address_for("SASL_SSL")}
            app = Deployment(guarded.address, client + trusted, tmp_path, baseline, 0, **options)
            app.environment["PRIORWATCH_KAFKA_PASSWORD"] = "wrong-horse"
            attempts.append((stack.enter_context(app).start(), causes[trusted]))
        for worker, cause in attempts:
            assert worker.wait(120) == 2
            said = worker.log.read_text()
            assert cause in said.splitlines()[-1].lower()
            assert "horse" not in said
            assert "Traceback" not in said
