"""The client sends one request to an OpenAI-compatible server, and explains a failure to the user."""

import logging
from typing import Any, Literal

import openai
from pydantic import ValidationError

from epr_assets.errors import EprError, TransientError
from epr_assets.lm.served_replies import Reply
from epr_assets.lm.served_url import checked_url, read_key

Api = Literal["chat", "completions"]

# At debug level these log the headers of a response, where a server may repeat the key.
_HTTP_LOGGERS = ("openai._base_client", "httpx", "httpx2", "httpcore.http11", "httpcore2.http11")


class Refused(EprError):
    """The server objects to the request itself. It may take a different one."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class ServerClient:
    """This wraps the `openai` client, which does the retrying. Its error messages never hold the key."""

    def __init__(self, url: str, key_variable: str, timeout: float, retries: int) -> None:
        self.url = checked_url(url)
        self._key_variable = key_variable
        self._key = read_key(key_variable)
        # A user who turned retries off wants no second try from the orchestrator either.
        self._outage = TransientError if retries else EprError
        # Given no key, the client would fall back on OPENAI_API_KEY, which may be meant for another server.
        self._client = openai.OpenAI(base_url=url, api_key=self._key or "none", timeout=timeout, max_retries=retries)
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).addFilter(self._redact_record)

    def close(self) -> None:
        self._client.close()
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).removeFilter(self._redact_record)

    def send(self, api: Api, body: dict[str, Any]) -> Reply:
        # The client's own method for completions is deprecated, but it is the only API that reads a plain prompt.
        path = "/chat/completions" if api == "chat" else "/completions"
        try:
            return Reply.model_validate_json(self._client.post(path, body=body, cast_to=str))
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
                f"The server at {self.url} sent something other than a completion. "
                "Check its log, and that server.url is the root of its OpenAI-compatible API, which often ends in /v1."
            )
        # Raised out here, it has no context: the errors above hold the request's headers and the server's words.
        raise failure

    def _explain_status(self, error: openai.APIStatusError) -> EprError:
        status = error.status_code
        if status in (401, 403):
            # Servers quote parts of a wrong key, which no search for the whole key would find.
            state = "Check the key in" if self._key else "Put its key in"
            return EprError(
                f"The server at {self.url} denied access (HTTP {status}). "
                f"{state} the environment variable {self._key_variable}, or name another in server.key_variable."
            )
        reason = self._quote(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body)
        cause = f"The server at {self.url} answered HTTP {status}: {reason}\n"
        if status == 429:
            return self._outage(cause + "Check your quota, lower server.concurrency or raise server.retries.")
        if status == 408:
            return self._outage(cause + "Lower server.concurrency, or raise the server's own time limit.")
        if status in (404, 405):
            remedy = "Check the model's name, that the server offers it on this API, and server.url (often with /v1)."
        elif status > 501:
            return self._outage(cause + "See the server's log, and run again when it is back.")
        elif status >= 500:
            # llama.cpp answers 500 to a field that it does not support.
            remedy = "See the server's log."
        elif "temperature" in reason:
            remedy = "Answers must be greedy, so choose a model that takes temperature 0."
        else:
            remedy = "Check the model's name. If the prompt is too long, lower prompt.context_tokens."
        return Refused(cause + remedy, reason)

    def _quote(self, words: object) -> str:
        return " ".join(self._redact(str(words or "no reason given")).split())[:400]

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _redact_record(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._redact(record.getMessage()), ()
        return True
