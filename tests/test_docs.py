import re
import runpy
import shlex

import pytest

from dagster_project.cli import main
from epr_assets.config.keys import build_settings, parse_assignments
from epr_assets.methods.table import METHODS
from tests.servers import ROOT, answer, mock_server
from tests.workspace import copycat_lm

SCRIPTS = ROOT / "docs/scripts"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_what_the_code_gives():
    page = runpy.run_path(str(SCRIPTS / "settings_page.py"))["page"]
    assert (ROOT / "docs/settings.md").read_text() == page() + "\n"


@pytest.mark.slow
def test_the_results_page_takes_what_is_stored_and_keeps_what_is_not(workspace, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import results_page

    def block(kind, methods):
        return f"<!-- {kind} -->\n```sh\nepr run demo --method {methods}\n```\n\nas it was\n<!-- end -->\n"

    absent, page = block("table", "cbr"), workspace.folder / "results.md"
    by_pattern = (block(kind, "bm25 --method epr_plus") for kind in ("by pattern", "new patterns"))
    page.write_text(absent + block("table", "epr --method epr_plus") + "".join(by_pattern))
    with copycat_lm() as server:
        workspace.configure(
            {"lm.inference": "completions:copycat", "server.url": server.url, "evaluation.metric": "f1"}
        )
        run, _ = workspace.compute("demo", "bm25/evaluation", "epr/evaluation", "epr_plus/evaluation")
    results_page.fill(page)

    assert page.read_text().startswith(absent)
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in page.read_text().splitlines()]
    (result,) = run.artifact("epr_plus/evaluation").summary.tables["results"]
    assert ["epr_plus", f"{100 * result['value']:.1f}"] in rows
    split, paired = (line for line in page.read_text().splitlines() if "demo, epr_plus" in line)
    assert sum(map(int, re.findall(r"n = (\d+)", split))) == result["n"]
    (rival,) = run.artifact("bm25/evaluation").summary.tables["results"]
    _, _, whole, gain, new, _ = map(str.strip, paired.split("|"))
    assert whole.startswith(f"{100 * result['value']:.1f} (")
    assert gain.startswith(f"{100 * (result['value'] - rival['value']):+.1f} (")
    assert new == split.split("|")[-2].strip()
    verdict = {"input": "play jazz", "gold": "on(jazz)", "hit_inputs": ["play folk", "stop folk"]}
    for outputs, in_pool, place in (
        (["on(folk)", "off(folk)"], True, "the top hit's"),
        (["off(folk)", "on(folk)"], True, "elsewhere in the pool"),
        (["off(folk)", "off(folk)"], False, "new"),
    ):
        assert results_page.place_of_pattern(verdict | {"hit_outputs": outputs, "pattern_in_pool": in_pool}) == place


def test_the_manuals_commands_name_only_flags_methods_and_settings_that_exist():
    text = "".join(page.read_text() for page in PAGES if page.name != "reference.md").replace("\\\n", "")
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^epr (.+?)(?: -->)?$", text, re.MULTILINE)]
    assert len(commands) > 50
    for name, *arguments in commands:
        asked = main.commands[name].make_context(name, arguments).params
        assert set(asked.get("methods", ())) <= set(METHODS)
        build_settings(parse_assignments(asked.get("assignments", ())))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
