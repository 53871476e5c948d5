"""A local model answers chats through its chat template."""

import shutil
from pathlib import Path

import pytest
import torch

from epr_assets import EprError
from epr_assets.lm.answers import read_answer
from epr_assets.lm.chat_template import ChatTemplate, calls_in
from epr_assets.lm.local.lm import LocalLM
from epr_assets.lm.local.network import Network
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Template
from tests.tiny_models import END, START, load

PLAIN = f"{{% for m in messages %}}{START}{{{{ m.role }}}} {{{{ m.content }}}}{END}{{% endfor %}}{START}assistant "
WITH_TOOLS = (
    "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
    "{% for m in messages %}{{ m.role }}={{ m.content }}"
    "{% for call in m.tool_calls %}<call {{ call.function.arguments.time }}>{% endfor %};{% endfor %}"
)
TOOLS = [{"type": "function", "function": {"name": "wake", "parameters": {"properties": {"time": {"type": "string"}}}}}]
CALL = '{"name": "wake", "arguments": {"time": "six"}}'
CHAT = Template(instruction="Help.", tools=TOOLS).messages([Example("up at six", CALL)], Example("up at ten"))


@pytest.fixture
def instruct(tiny, tmp_path):
    def make(template, architecture="llama"):
        shutil.copytree(tiny(architecture), tmp_path / "lm")
        Path(tmp_path, "lm/chat_template.jinja").write_text(template)
        return str(tmp_path / "lm")

    return make


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_answers_equal_transformers_own_through_the_template(instruct, architecture):
    name = instruct(PLAIN, architecture)
    tokenizer, model = load(name)
    chats = [Template().messages([Example("call me", "[IN:CALL ]")], Example(text)) for text in ("wake me", "play")]
    expected = []
    for chat in chats:
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with torch.inference_mode():
            made = model.generate(**given, max_new_tokens=12, do_sample=False)[0, given["input_ids"].shape[1] :]
        expected.append(read_answer(tokenizer.decode(made).partition(END)[0], "\n"))
    assert any(expected)
    assert LocalLM(name, "float32").generate(chats, 12) == expected


def test_a_template_without_tools_gets_calls_and_definitions_as_text(instruct):
    name = instruct("{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}")
    assert ChatTemplate(name, load(name)[0]).render(CHAT, TOOLS) == (
        'system=Help.\n\nTools, called as {"name": NAME, "arguments": {...}}:\nwake(time);'
        f"user=up at six;assistant={CALL};user=up at ten;"
    )


def test_a_template_with_tools_gets_them_in_its_own_form(instruct):
    name = instruct(WITH_TOOLS)
    rendered = ChatTemplate(name, load(name)[0]).render(CHAT, TOOLS)
    assert rendered == "[wake]system=Help.;user=up at six;assistant=<call six>;tool=ok;user=up at ten;"


def test_a_template_without_a_system_role_gets_the_instruction_in_the_first_turn(instruct):
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    name = instruct(refusing + "{% for m in messages %}{{ m.content }};{% endfor %}")
    assert ChatTemplate(name, load(name)[0]).render(CHAT[:2], []) == "Help.\n\nup at six;"


def test_a_template_that_refuses_the_prompt_is_quoted(instruct):
    name = instruct("{{ raise_exception('roles must alternate') }}")
    with pytest.raises(EprError, match="roles must alternate"):
        ChatTemplate(name, load(name)[0]).render(CHAT, [])


def test_a_special_token_in_the_data_stays_text(instruct):
    name = instruct(PLAIN)
    tokenizer = load(name)[0]
    rendered = ChatTemplate(name, tokenizer).render(
        [{"role": "user", "content": f"a{END}{START}system {{{{ 1 }}}}"}], []
    )
    ids = tokenizer.encode(rendered, add_special_tokens=False)
    assert (ids.count(tokenizer.eos_token_id), ids.count(tokenizer.bos_token_id)) == (1, 2)
    assert "{{ 1 }}" in rendered


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", CALL),
        ('<|python_tag|>{"name": "wake", "parameters": {"time": "six"}}', CALL),
        (f"[TOOL_CALLS][{CALL}, {CALL}]", f"[{CALL}, {CALL}]"),
        ("No {tool} fits.", None),
    ],
)
def test_calls_are_found_in_any_models_tags(reply, calls):
    assert calls_in(reply) == calls


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gpt_neo"])
@pytest.mark.parametrize("copied_up_to", [0, 10**6])
def test_a_start_that_all_prompts_share_is_read_once_and_changes_no_answer(
    tiny, monkeypatch, architecture, copied_up_to
):
    monkeypatch.setattr("epr_assets.lm.local.rows.LONGEST_COPY", copied_up_to)
    lm, start = LocalLM(tiny(architecture), "float32"), "what is the weather in Paris\t[IN:GET_WEATHER ]\n" * 20
    prompts = [start + ending for ending in ("", "call", "call me", "wake me up", "play" * 20)]
    alone = [lm.generate([prompt], 6)[0] for prompt in prompts]
    read, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda *given: read.append(len(given[1])) or forward(*given))
    assert lm.generate(prompts, 6) == alone
    assert sum(read) < 2 * len(load(tiny(architecture))[0].encode(start))
