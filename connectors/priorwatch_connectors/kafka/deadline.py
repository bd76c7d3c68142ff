"""A deadline that does not depend on the client keeping to it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from priorwatch_connectors.kafka.interface import Interrupted


def within(seconds: float, call: Callable[[], object]) -> None:
    """Make the call in a thread of its own, and leave it behind if it takes too long.

    kafka-python's transactional calls have no timeout, and librdkafka's can outlast theirs for
    good when the broker restarts under them.
    """
    outcome: Future[object] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        outcome.result(seconds)
    except TimeoutError:
        raise Interrupted(f"the broker did not answer within {seconds:g} s") from None
