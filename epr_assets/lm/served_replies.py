"""This module parses a server's reply and takes the answer from it."""

from pydantic import BaseModel, Field

from epr_assets.errors import EprError
from epr_assets.serving.example import drop_blank_start, trim


class Logprobs(BaseModel):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class Turn(BaseModel):
    content: str | None = None


class Choice(BaseModel):
    text: str | None = None
    message: Turn | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class Usage(BaseModel):
    completion_tokens: int | None = None


class Reply(BaseModel):
    """The `openai` client checks nothing that it receives, and its own models would reject compatible servers."""

    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None


def completion_answer(reply: Reply, stop: str) -> str:
    choice = reply.choices[0]
    _check_given(choice, choice.text)
    return _before(stop, choice.text or "")


def chat_answer(reply: Reply, stop: str) -> str:
    """Return the turn up to the stop string, without the blank lines or reasoning that a chat model may open with."""
    choice = reply.choices[0]
    content = choice.message.content if choice.message else None
    text = content or ""
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    if choice.finish_reason == "length" and not text.strip():
        raise EprError(
            "The model used up its tokens before it began to answer, as reasoning models do. "
            "Turn reasoning off on the server, or choose another model for lm.inference."
        )
    _check_given(choice, content)
    return trim(_before(stop, drop_blank_start(text)))


def _check_given(choice: Choice, text: str | None) -> None:
    if text is None or choice.finish_reason in ("content_filter", "error", "abort"):
        raise EprError(
            "The server withheld an answer or broke it off, which is not the same as a wrong answer. "
            "Check its log and its content filter, or choose another model for lm.inference."
        )


def _before(stop: str, text: str) -> str:
    return text.partition(stop)[0] if stop else text
