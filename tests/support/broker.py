"""A throwaway Apache Kafka broker on loopback, resolved by Maven. Standard library only."""

import argparse
import base64
import contextlib
import fcntl
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

KAFKA_VERSION = "4.4.0"
LOG4J_VERSION = "2.25.5"
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.logging.log4j", "log4j-core", LOG4J_VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", LOG4J_VERSION),
]
START_SECONDS = 120
READY_LINE = "Kafka Server started"
FENCED_LINE = "Performing controller activation.*BrokerRegistrationChangeRecord.*fenced=1"

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # The broker must never run while its partitions have no leader; see Broker.restart.
    "controlled.shutdown.enable": "false",
    "broker.session.timeout.ms": 600_000,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.index.size.max.bytes": 1 << 20,
}

LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.start.name=kafka.server.KafkaRaftServer
logger.start.level=INFO
logger.fence.name=org.apache.kafka.controller.ClusterControlManager
logger.fence.level=INFO
"""


class BrokerError(RuntimeError):
    """The broker could not be fetched or started."""


def missing_tools():
    """Name the programs that the broker needs and this machine lacks."""
    return [tool for tool in ("java", "javac", "mvn") if shutil.which(tool) is None]


def free_port():
    """One below those that the system hands out, so it stays free while its server is down."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def classpath():
    """The broker's jars, asking Maven only when the cached list is absent or stale."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "priorwatch"
    cached = cache / f"kafka-{KAFKA_VERSION}-{LOG4J_VERSION}.classpath"
    if cached.exists() and all(map(os.path.exists, cached.read_text().split(os.pathsep))):
        return cached.read_text()
    cache.mkdir(parents=True, exist_ok=True)
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, name, version in ARTIFACTS
    )
    with (cache / "lock").open("w") as lock, tempfile.TemporaryDirectory(dir=cache) as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two Mavens can spoil each other's downloads.
        Path(folder, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>priorwatch</groupId>"
            "<artifactId>broker</artifactId><version>0</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        command = ["mvn", "-B", "-q", "dependency:build-classpath", "-Dmdep.outputFile=jars"]
        _run(command, f"Maven could not supply Kafka {KAFKA_VERSION}", cwd=folder)
        Path(folder, "jars").replace(cached)
    return cached.read_text()


def _run(command, failure, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=1200)
    if done.returncode:
        raise BrokerError(f"{failure}:\n{(done.stdout + done.stderr)[-4000:]}")


class Broker:
    """One node that is both broker and controller. Its data outlives ``stop`` but not ``close``.

    ``listeners`` names further security protocols to listen with, such as ``SASL_SSL``.
    ``plugins`` are folders of further classes.
    """

    def __init__(self, port=None, *, listeners=(), settings=None, storage_options=(), plugins=()):
        self.ports = {name: free_port() for name in ("CONTROLLER", *listeners)}
        self.ports["PLAINTEXT"] = port or free_port()
        self.address = self.address_for("PLAINTEXT")
        self._settings = settings or {}
        self._storage_options = storage_options
        self._plugins = plugins
        self._heap = "512m"
        self._folder = None
        self._process = None

    def address_for(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def __enter__(self):
        if missing := missing_tools():
            raise BrokerError(f"the Kafka broker needs {' and '.join(missing)} on the PATH")
        try:
            socket.create_server(("127.0.0.1", self.ports["PLAINTEXT"])).close()
        except (OSError, OverflowError) as error:
            raise BrokerError(f"cannot listen on {self.address}: {error}") from None
        self._folder = Path(tempfile.mkdtemp(prefix="priorwatch-kafka-"))
        try:
            self._format()
            self._launch(READY_LINE)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def restart(self):
        """Start again on the data that ``stop`` left, and wait until it serves.

        Kafka 4.4.0 takes a partition without a leader for a deleted one, and writes no marker to
        it when a transaction ends. A lone node would be in that state as its last life's session
        runs out. So the controller runs alone first and sees to that, as it would in a cluster.
        """
        listener = f"CONTROLLER://{self.address_for('CONTROLLER')}"
        self._launch(
            FENCED_LINE,
            "process.roles=controller",
            f"listeners={listener}",
            f"advertised.listeners={listener}",
            "broker.session.timeout.ms=200",
            "metadata.max.idle.interval.ms=50",
        )
        # The line is logged before the change is stored. Records that come after it show that.
        for _ in range(3):
            size = self._metadata_bytes()
            self._await(lambda size=size: self._metadata_bytes() > size)
        self.stop()
        self._launch(READY_LINE)

    def _metadata_bytes(self):
        segments = self._folder.glob("data/__cluster_metadata-0/*.log")
        return sum(segment.stat().st_size for segment in segments)

    def _launch(self, awaited, *overrides):
        log = self._folder / "broker.log"
        options = [word for each in overrides for word in ("--override", each)]
        with log.open("w") as output:
            command = self._java("kafka.Kafka", self._folder / "server.properties", *options)
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )
        self._await(lambda: re.search(awaited, log.read_text(), re.DOTALL))

    def _await(self, condition):
        deadline = time.monotonic() + START_SECONDS
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "broker.log").read_text()
                raise BrokerError(f"the broker did not start:\n{log[-4000:]}")
            time.sleep(0.1)

    def stop(self, *, kill=False):
        if self._process is not None:
            self._process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
            self._process.wait(START_SECONDS)
            self._process = None

    @contextlib.contextmanager
    def frozen(self):
        """Answer nothing for the length of a ``with`` block."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(self._process.pid, os.WUNTRACED)
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def wait(self):
        return self._process.wait()

    def close(self):
        self.stop(kill=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _java(self, *arguments):
        # The quick compiler alone starts sooner and leaves the cores to what is being tested.
        options = [f"-Xmx{self._heap}", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        logging = f"-Dlog4j2.configurationFile={self._folder / 'log4j2.properties'}"
        path = os.pathsep.join([classpath(), *map(str, self._plugins)])
        return ["java", *options, logging, "-cp", path, *map(str, arguments)]

    def _format(self):
        listeners = ",".join(f"{name}://{self.address_for(name)}" for name in self.ports)
        settings = SETTINGS | {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.bootstrap.servers": self.address_for("CONTROLLER"),
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self.ports
            ),
            "log.dirs": self._folder / "data",
            **self._settings,
        }
        properties = self._folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        (self._folder / "log4j2.properties").write_text(LOGGING)
        options = [*self._quorum(), "--config", properties]
        command = self._java("kafka.tools.StorageTool", "format", *options, *self._storage_options)
        _run(command, "the broker's storage could not be formatted")

    def _quorum(self):
        return ["--standalone", f"--cluster-id={cluster_id()}"]


def cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    try:
        with contextlib.suppress(KeyboardInterrupt), Broker(port) as broker:
            print(
                f"Kafka {KAFKA_VERSION} is ready on {broker.address}; Ctrl-C stops it.", flush=True
            )
            raise BrokerError(f"the broker exited with status {broker.wait()}")
    except BrokerError as error:
        sys.exit(str(error))


def _leave(*_):
    """Stop once: a second signal must not cut the clean-up short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
