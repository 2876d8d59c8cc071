"""Kafka clients that retry during restarts and elections."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from tests.support.lab.waiting import TIMEOUT_SECONDS

# The errors that a client gets while a broker's metadata lags the controller's.
_TRANSIENT_ERROR_CODES = {
    KafkaError.NOT_CONTROLLER,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.PREFERRED_LEADER_NOT_AVAILABLE,
    KafkaError.ELIGIBLE_LEADERS_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._DESTROY_BROKER,
}


def build_client_settings(brokers: Sequence[str]) -> dict[str, Any]:
    return {"bootstrap.servers": ",".join(brokers), "logger": logging.getLogger(__name__), "log_level": 0}


def get_controller_address(client: AdminClient) -> tuple[str, int]:
    """Return the address for admin requests. On KRaft it is any broker, which forwards them."""
    metadata = client.list_topics(timeout=2)
    controller = metadata.brokers.get(metadata.controller_id)
    if controller is None:
        raise KafkaException(KafkaError(KafkaError.NOT_CONTROLLER))
    return controller.host, controller.port


def call_with_retry(
    brokers: Sequence[str], request: Callable[[AdminClient], object], retry: Iterable[int] = ()
) -> None:
    """Repeat the request while it fails with a transient error, or with a code in `retry`."""
    codes = _TRANSIENT_ERROR_CODES | set(retry)

    def is_transient(error: BaseException) -> bool:
        refused = isinstance(error, KafkaException) and error.args[0].code() in codes
        return refused or isinstance(error, ConnectionError)

    def send_request() -> None:
        # A new client, since an old one backs off from brokers that have restarted.
        client = AdminClient({**build_client_settings(brokers), "socket.timeout.ms": 10_000})
        # If its first metadata names no controller, librdkafka waits out the timeout without asking again.
        get_controller_address(client)
        request(client)

    stop = stop_after_delay(TIMEOUT_SECONDS)
    Retrying(retry=retry_if_exception(is_transient), stop=stop, wait=wait_fixed(0.1), reraise=True)(
        send_request
    )
