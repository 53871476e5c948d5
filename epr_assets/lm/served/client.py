"""Sends one request to an OpenAI-compatible server, with retries, and explains a failure to the user."""

import json
import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal

import openai
from pydantic import ValidationError

from epr_assets.errors import EprError, TransientError
from epr_assets.lm.base import Fault
from epr_assets.lm.served.errors import error_in, fault_in, is_out_of_quota, remedy_for, words_of
from epr_assets.lm.served.replies import Reply
from epr_assets.runtime.endpoint import OPENAI_KEY, Endpoint

Api = Literal["chat", "completions"]

# At debug level these log the headers of a response, where a server may repeat the key.
_HTTP_LOGGERS = ("openai._base_client", "httpx", "httpx2", "httpcore.http11", "httpcore2.http11")

logger = logging.getLogger(__name__)


class Refused(EprError):
    """The server objects to the request itself. It has a `fault` if the cause is this one prompt's text or reply."""

    def __init__(self, message: str, reason: str, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.reason, self.fault = reason, fault


class _OtherServer(openai.OpenAI):
    """A client that sends none of the headers that `openai` fills from OPENAI_ORG_ID and the like."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        json_type, key = "application/json", f"Bearer {self.api_key}"
        return {"Accept": json_type, "Content-Type": json_type, "User-Agent": self.user_agent, "Authorization": key}


class ServerClient:
    """Wraps the `openai` client, which does most of the retrying. No error message holds the key."""

    def __init__(self, endpoint: Endpoint, timeout: float, retries: int, added_fields: Collection[str]) -> None:
        self.url, self._endpoint = endpoint.url, endpoint
        self._retries, self._added_fields = retries, added_fields
        self._closed = threading.Event()
        # A user who turned retries off wants no second try from the orchestrator either.
        self._outage = TransientError if retries else EprError
        kind = openai.OpenAI if endpoint.key_variable == OPENAI_KEY else _OtherServer
        http = openai.DefaultHttpxClient(event_hooks={"response": [_steer_retries]})
        # Given no key, the client would fall back on OPENAI_API_KEY, which may be meant for another server.
        self._client = kind(
            base_url=self.url, api_key=endpoint.key or "none", timeout=timeout, max_retries=retries, http_client=http
        )
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).addFilter(self._redact_record)

    def close(self) -> None:
        self._closed.set()
        self._client.close()
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).removeFilter(self._redact_record)

    def send(self, api: Api, body: dict[str, Any]) -> Reply:
        # The client's own method for completions is deprecated, but it is the only API that reads a plain prompt.
        path = "/chat/completions" if api == "chat" else "/completions"
        try:
            return Reply.model_validate_json(text := self._post(path, body))
        except openai.APIStatusError as error:
            failure = self._explain_status(error)
        except openai.APITimeoutError:
            failure = self._outage(
                f"The server at {self.url} did not answer in time. Raise server.timeout or lower server.concurrency."
            )
        except openai.OpenAIError as error:
            failure = self._outage(
                f"Cannot reach the server at {self.url}: {self._quote(error.__cause__ or error)}\n"
                "Check that it is running, and check server.url."
            )
        except ValidationError:
            failure = EprError(
                f"The server at {self.url} sent something other than a completion: {self._quote(text)}\n"
                "Check its log, and that server.url is the root of its OpenAI-compatible API, which often ends in /v1."
            )
        # Raised out here, it has no context: the errors above hold the request's headers and the server's words.
        raise failure

    def llama_cpp_shows_tools(self, model: str) -> bool:
        """Ask llama.cpp whether the model's chat template shows tools and calls. Without an answer, assume so."""
        url = f"{self.url.removesuffix('/v1')}/props"
        with suppress(openai.OpenAIError, ValueError, LookupError, TypeError):
            properties = self._client.get(url, cast_to=str, options={"params": {"model": model}})
            template = json.loads(properties)["chat_template_caps"]
            return bool(template["supports_tools"] and template["supports_tool_calls"])
        return True

    def _post(self, path: str, body: dict[str, Any]) -> str:
        """Rate limits count by the minute, and the client's own waits are over in a quarter of one."""
        for retry in range(self._retries):
            try:
                return self._client.post(path, body=body, cast_to=str)
            except openai.RateLimitError as error:
                if _names_a_wait(error.response) or is_out_of_quota(str(error.body)):
                    raise
            self._wait(min(4 << retry, 60))
        return self._client.post(path, body=body, cast_to=str)

    def _wait(self, seconds: int) -> None:
        logger.info("The server at %s limits the rate of requests. Trying again in %d s.", self.url, seconds)
        self._closed.wait(seconds)

    def _explain_status(self, error: openai.APIStatusError) -> EprError:
        status, found = error.status_code, error_in(error.response.content)
        body = found[1] if found else error.body
        fault = fault_in(str(body)) if status in (400, 403, 422, 500) else None
        if status in (401, 403) and not (fault or is_out_of_quota(str(body))):
            # Servers quote parts of a wrong key, which no search for the whole key would find.
            return EprError(f"The server at {self.url} denied access (HTTP {status}). {self._endpoint.key_remedy}")
        reason = self._quote(words_of(body))
        cause = f"The server at {self.url} failed with HTTP {status}: {reason}\n"
        if status == 402 and _names_a_wait(error.response):
            return self._outage(cause + "Too much credit is held by requests in flight. Lower server.concurrency.")
        if not fault and (status in (401, 402, 403) or (status == 429 and is_out_of_quota(str(body)))):
            return EprError(cause + "Your quota or credit is used up. Raise it and run again: all answers are kept.")
        if status == 429:
            return self._outage(cause + "That is its rate limit. Lower server.concurrency or raise server.retries.")
        if status == 408:
            return self._outage(cause + "Lower server.concurrency, or raise the server's own time limit.")
        if status > 501:
            return self._outage(cause + "See the server's log, and run again when it is back.")
        # That leaves 500 too, which llama.cpp answers to a field that it does not support.
        return Refused(cause + remedy_for(reason, status, self._added_fields), reason, fault)

    def _quote(self, words: object) -> str:
        return " ".join(self._redact(str(words or "no reason given")).split())[:400]

    def _redact(self, text: str) -> str:
        return text.replace(self._endpoint.key, "[key]") if self._endpoint.key else text

    def _redact_record(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._redact(record.getMessage()), ()
        return True


def _names_a_wait(response: Any) -> bool:
    return "retry-after" in response.headers or "retry-after-ms" in response.headers


def _steer_retries(response: Any) -> None:
    """Mend a response before `openai` decides whether to retry. A 200 that holds an error gets that error's status."""
    if response.status_code == 200 and (found := error_in(response.read())):
        response.status_code = found[0]
    if response.status_code in (402, 429):
        # Without Retry-After, a 402 never passes, and `_post` waits out a 429.
        response.headers.setdefault("x-should-retry", str(_names_a_wait(response)).lower())
