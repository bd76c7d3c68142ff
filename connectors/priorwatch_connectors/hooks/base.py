"""What every hook is given, and how it fails."""

from collections.abc import Callable
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]
"""An alert's JSON object. Hooks read ``id``, ``model``, ``segment``, ``kind``, ``status``,
``update``, ``ts`` and ``message``."""

Hook: TypeAlias = Callable[[Record], None]
"""Delivers one alert, or raises ``DeliveryError``."""


class DeliveryError(Exception):
    """An alert did not arrive. The message holds no URL or secret."""

    def __init__(self, message: str, *, refused: bool = False, wait: float = 0) -> None:
        super().__init__(message)
        self.refused = refused
        """The receiver found fault with the request: with this alert, or with a key in it."""
        self.wait = wait
        """Seconds for which the receiver asked to be left alone; infinite if for good."""
