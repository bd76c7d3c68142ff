"""What can be checked of ``docker/`` without a Docker engine."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests.support.broker import free_port
from tests.support.deployment import predictions, scores_for, write_baseline
from tests.support.following import Following, fetch
from tests.support.kafka import Topics, until
from tests.support.receiver import Receiver, program
from tests.support.streams import steps

DOCKER = Path(__file__).parents[2] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


def test_ports_are_on_loopback_and_mounted_files_exist():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        mounted = [volume.split(":")[0] for volume in service.get("volumes", [])]
        assert all((DOCKER / name).is_file() for name in mounted if name.startswith("."))


def test_promtool_accepts_the_configuration_and_its_rules():
    command = [program("promtool"), "check", "config", DOCKER / "prometheus.yml"]
    assert "4 rules found" in subprocess.check_output(command, text=True)


def test_the_two_commands_work_together_on_a_real_broker(broker, topic, tmp_path):
    def start(name):
        command = SERVICES[name]["command"].replace("kafka:9092", broker.address)
        command = command.replace("scores", topic).replace("0.0.0.0:9464", "0")
        words = [word.replace("/data", str(tmp_path)) for word in command.split()]
        processes.append(subprocess.Popen([sys.executable, "-m", "priorwatch", *words]))

    processes, topics = [], Topics(broker.address)
    try:
        start("producer")
        until((tmp_path / "reference.csv").exists)
        start("priorwatch")
        until(lambda: topics.partitions(f"{topic}.corrected"))
        assert "corrected" in until(lambda: topics.records(f"{topic}.corrected"))[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_every_query_of_the_dashboard_finds_data_in_a_real_prometheus(tmp_path):
    prometheus, address = program("prometheus"), f"127.0.0.1:{free_port()}"
    panels = json.loads((DOCKER / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = yaml.safe_load((DOCKER / "rules.yml").read_text())["groups"][0]["rules"]
    queries += {name for rule in rules for name in re.findall(r"priorwatch_\w+", rule["expr"])}

    def answer(query):
        for name, value in (("$model", "default"), ("$class", "1"), ("$__rate_interval", "1m")):
            query = query.replace(name, value)
        try:
            _, body = fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
            return json.loads(body)["data"]["result"]
        except (OSError, ValueError):
            return None

    with Receiver() as receiver:
        hook = f'[[hooks]]\ntype = "webhook"\nurl = "{receiver.url}"'
        with Following(tmp_path, write_baseline(tmp_path / "b.json"), settings=hook) as daemon:
            daemon.write([*predictions(scores_for(steps((0.06, 10_000)))[0]), b"{"])
            settings = (DOCKER / "prometheus.yml").read_text().replace(" 5s", " 200ms")
            target = daemon.start().url.removeprefix("http://")
            (tmp_path / "prometheus.yml").write_text(settings.replace("priorwatch:9464", target))
            flags = [f"--config.file={tmp_path}/prometheus.yml", f"--web.listen-address={address}"]
            with subprocess.Popen([prometheus, *flags, f"--storage.tsdb.path={tmp_path}/db"]) as db:
                try:
                    daemon.wait_for(lambda: answer("count_over_time(priorwatch_ready[1m]) > 10"))
                    assert [query for query in queries if not answer(query)] == []
                finally:
                    db.kill()
