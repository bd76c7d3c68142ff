from contextlib import ExitStack

import pytest

from tests.support.deployment import Deployment, write_baseline


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    return write_baseline(tmp_path_factory.mktemp("baseline") / "baseline.json")


@pytest.fixture
def deploy(broker, topic, tmp_path, baseline):
    with ExitStack() as stack:

        def make(reference=baseline, **options):
            deployment = Deployment(broker.address, topic, tmp_path, reference, **options)
            return stack.enter_context(deployment)

        yield make
