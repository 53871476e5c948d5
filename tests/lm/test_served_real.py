"""These tests run against `transformers serve`, which answers on both APIs and ignores `echo`."""

from contextlib import closing

import pytest

from epr_assets.errors import EprError
from epr_assets.lm.local.lm import LocalLM
from epr_assets.lm.served.lm import ServedLM
from tests.servers import add_chat_template, transformers_server
from tests.tiny_models import save_tiny_lm

pytestmark = pytest.mark.slow

PROMPTS = ["wake me up at six\t", "what is the weather\t", "call my mother\t", "天気は\t", "play some music\t"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    # This tokenizer adds no start token, so the chat template's output is read just as plain text is.
    folder = save_tiny_lm(tmp_path_factory.mktemp("lm"), "mistral")
    add_chat_template(folder)
    return folder


@pytest.fixture(scope="module")
def url(model):
    with transformers_server(model) as url:
        yield url


@pytest.mark.parametrize("stop", ["\n", "e"])
def test_completions_equal_the_local_answers(model, url, stop):
    with closing(ServedLM(model, api="completions", url=url)) as lm:
        assert lm.generate(PROMPTS, 12, stop) == LocalLM(model, "float32").generate(PROMPTS, 12, stop)


def test_chat_answers_equal_the_local_ones(model, url):
    expected = [text.strip() for text in LocalLM(model, "float32").generate(PROMPTS, 12, "\n")]
    with closing(ServedLM(model, api="chat", url=url)) as lm:
        assert lm.generate(PROMPTS, 12) == expected
        assert lm.generate([[{"role": "user", "content": PROMPTS[0]}]], 12) == expected[:1]


def test_a_server_that_ignores_echo_is_refused_as_a_scorer(model, url):
    with closing(ServedLM(model, api="completions", url=url)) as lm, pytest.raises(EprError, match=r"lm\.scoring"):
        lm.score([("a\tb\n", "c\t", "d")])


def test_a_prompt_that_is_too_long_is_an_error(model, url):
    with closing(ServedLM(model, api="completions", url=url)) as lm, pytest.raises(EprError, match="context_tokens"):
        lm.generate(["word " * 600])


def test_a_url_without_its_path_is_an_error(model, url):
    with closing(ServedLM(model, api="chat", url=url.removesuffix("/v1"))) as lm, pytest.raises(EprError, match="/v1"):
        lm.generate(["p"])
