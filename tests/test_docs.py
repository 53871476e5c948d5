import re
import runpy

import pytest

from tests.servers import ROOT, answer, mock_server


def test_the_settings_page_is_what_the_code_gives():
    assert (ROOT / "docs/settings.md").read_text() == runpy.run_path(str(ROOT / "docs/settings_page.py"))[
        "page"
    ]() + "\n"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_of_the_retriever_page_runs_and_dspy_sends_the_demonstrations(finished, tmp_path, monkeypatch):
    monkeypatch.setenv("EPR_HOME", str(finished.home.root))
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/retriever.md").read_text(), re.DOTALL):
        exec(block, names)
    assert names["prompt"].endswith("lock the shed at 9\t")

    dspy, reply = names["dspy"], answer("[[ ## answer ## ]]\ndone\n\n[[ ## completed ## ]]")
    with mock_server(lambda request: reply) as server:
        lm = dspy.LM("openai/any", api_base=server.url, api_key="none", cache=False, model_type="chat")
        with dspy.context(lm=lm, adapter=dspy.ChatAdapter()):
            assert names["ask"]("open the {attic}") == "done"
    said = [turn["content"] for turn in server.requests[0].body["messages"] if turn["role"] == "assistant"]
    chosen = names["retriever"].demonstrations("open the {attic}")
    assert len(said) == 3
    assert all(example.output in turn for example, turn in zip(chosen, said, strict=True))
