"""Defines what can go wrong between us and the API server. Each error reads as one line, fit to show to a user."""

import re
from http import HTTPStatus

import msgspec

_LONGEST_FOREIGN_MESSAGE = 200
_WEBHOOK_TIMEOUT = re.compile(r"failed calling webhook.*(deadline exceeded|Timeout exceeded|(i/o|handshake) timeout)")


class KubeError(Exception):
    """The base of all errors of the API client."""

    retry_after = 0
    """The seconds for which the server asked to be left alone."""

    @property
    def transient(self) -> bool:
        """Returns whether the same request may well succeed a little later."""
        return False

    @property
    def is_worth_repeating(self) -> bool:
        """Returns whether to send the request again after a short pause, ahead of whatever else waits."""
        return self.transient


class NotWantedError(KubeError):
    """The request was not sent, because its caller had changed its mind by the time that its turn came."""


class CredentialsError(KubeError):
    """We do not know where the API server is, or how to prove who we are."""


class NoAnswerError(KubeError):
    """The connection failed or fell silent. The request may have been carried out all the same."""

    @property
    def transient(self) -> bool:
        return True


class ApiError(KubeError):
    """The server answered, and said no."""

    def __init__(self, status: int, reason: str, message: str, retry_after: int = 0) -> None:
        super().__init__(f"{one_line(message)} ({status} {reason})".lstrip())
        self.status = status
        self.reason = reason
        self.message = message
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def is_worth_repeating(self) -> bool:
        """A request whose webhook timed out is not repeated, since each attempt would take up a slot as long again."""
        return self.transient and not _WEBHOOK_TIMEOUT.search(self.message)


class ThrottledError(ApiError):
    """The server did not look at the request, because it is already serving as many of ours as it will."""


class BudgetError(KubeError):
    """A disruption budget forbids an eviction, and may do so for ever."""


class _Cause(msgspec.Struct):
    """One cause of a failure, as a Status lists it."""

    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct, frozen=True):
    """The part of a Status that lists its causes."""

    causes: tuple[_Cause, ...] = ()


class Status(msgspec.Struct):
    """Says how the API server words a failure, in an answer or in a watch."""

    message: str
    reason: str = ""
    details: _Details = _Details()


def read_refusal(status: int, phrase: str, body: bytes, retry_after: str) -> KubeError:
    """Turns an unsuccessful answer into the error to raise."""
    seconds = int(retry_after) if retry_after.isdecimal() else 0
    try:
        said = msgspec.json.decode(body, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError):  # Load balancers, and the server's own throttle, send plain text.
        said = Status(body[:_LONGEST_FOREIGN_MESSAGE].decode(errors="replace").strip())
        # A 429 that comes as a Status is about one request, such as an Event over its limit, and must slow no other.
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return ThrottledError(status, phrase, said.message, seconds)
    # A disruption budget refuses with a 429, and two budgets with a 500. Neither must be taken for a passing fault.
    if budget := next((cause for cause in said.details.causes if cause.reason == "DisruptionBudget"), None):
        return BudgetError(one_line(budget.message))
    if status == HTTPStatus.INTERNAL_SERVER_ERROR and "more than one PodDisruptionBudget" in said.message:
        return BudgetError(one_line(said.message))
    return ApiError(status, said.reason or phrase, said.message, seconds)


def has_status(error: KubeError, *statuses: HTTPStatus) -> bool:
    return isinstance(error, ApiError) and error.status in statuses


def one_line(text: str) -> str:
    return " ".join(text.split())
