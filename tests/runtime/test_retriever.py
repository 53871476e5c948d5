import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from epr_assets import EprError, PromptRetriever
from epr_assets.runtime.dense import DenseSearcher
from tests.servers import ROOT
from tests.workspace import demo_rows

CHAMPION = "models:/epr-demo@champion"


@pytest.fixture
def retriever(finished):
    return PromptRetriever.load(CHAMPION)


@pytest.mark.parametrize("method", ["epr", "epr_plus", "bm25", "sbert"])
def test_a_registered_and_a_saved_retriever_make_the_prompts_that_were_evaluated(finished, method, tmp_path):
    run, _ = finished.compute("demo", f"{method}/prompts", "registered_model", overrides={"registry.method": method})
    evaluated = [row["prompt"] for row in run.artifact(f"{method}/prompts").prompts()]
    inputs = [example.input for example in run.artifact("evaluation_set").examples]
    registered = PromptRetriever.load(run.artifact("registered_model").summary.values["model_uri"])
    registered.save(tmp_path / "saved")
    assert [registered.prompt(text) for text in inputs] == evaluated
    assert PromptRetriever.load(tmp_path / "saved").prompt_batch(inputs) == evaluated
    assert pickle.loads(pickle.dumps(registered)).prompt_batch(inputs) == evaluated


def test_the_hits_that_are_served_are_those_of_torch(finished, retriever):
    run = finished.pipeline()
    assert run.artifact("epr/faiss_index").summary.values["served_by"] == "ONNX Runtime"
    on_torch = DenseSearcher.build(run.artifact("examples").pool, run.artifact("epr/encoders").load("cpu"))
    for query in run.artifact("evaluation_set").examples:
        served, expected = retriever.select(query.input), on_torch.top(query.as_query(), 8)
        assert [hit.input for hit in served] == [hit.input for hit in expected]
        assert [hit.score for hit in served] == pytest.approx([hit.score for hit in expected], abs=1e-3)


def test_a_run_reports_the_min_score_that_its_champion_suggests(finished):
    (serving,) = finished.first_run["promotions"]
    registered = PromptRetriever.load(f"models:/epr-demo/{serving['champion']}")
    assert serving["suggested_min_score"] == registered.suggested_min_score is not None


def test_select_is_best_first_and_prompts_are_best_last(retriever):
    hits = retriever.select("light up the hall", k=3)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    shown = "".join(f"{hit.input}\t{hit.output}\n" for hit in reversed(hits))
    assert retriever.prompt("light up the hall") == f"{shown}light up the hall\t"
    assert retriever.messages("light up the hall")[-2] == {"role": "assistant", "content": hits[0].output}
    assert [hit.input for hit in retriever.select_batch(["x", "light up the hall"], k=3)[1]] == [h.input for h in hits]


def test_examples_added_from_many_threads_are_all_found_and_saved(retriever, tmp_path):
    before = len(retriever.select("x", k=1000))

    def work(number):
        retriever.add(f"new {number}", f"call({number})")
        return retriever.prompt(f"new {number}")

    with ThreadPoolExecutor(8) as threads:
        assert all(prompt.count("\n") == 3 for prompt in threads.map(work, [*range(24), 0]))
    retriever.save(tmp_path / "saved")
    retriever.save(tmp_path / "saved")
    assert len(PromptRetriever.load(tmp_path / "saved").select("x", k=1000)) == before + 24


def test_an_added_example_scores_as_it_would_in_a_fresh_index(finished):
    run = finished.pipeline()
    searcher = run.artifact("epr/faiss_index").searcher(run.artifact("examples").pool)
    grown = searcher.over(run.artifact("examples").pool[:50]).over(run.artifact("examples").pool)
    expected = dict(searcher.search(run.artifact("examples").holdout[:1], 1000)[0])
    assert dict(grown.search(run.artifact("examples").holdout[:1], 1000)[0]) == pytest.approx(expected, abs=1e-3)


def test_mistakes_are_named_and_lose_nothing(retriever, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for call, message in [
        (lambda: retriever.save(tmp_path), "something other"),
        (lambda: PromptRetriever.load(tmp_path), "retriever.json"),
        (lambda: PromptRetriever.load("models:/epr-other@champion"), "not in the registry"),
        (lambda: retriever.add("a", "two\nlines"), "ends an answer"),
        (lambda: retriever.prompt("word " * 5000), "Shorten the input"),
        (lambda: retriever.prompt("half \ud800"), "valid Unicode"),
        (lambda: retriever.add("a", "\udfff"), "valid Unicode"),
        (lambda: retriever.select("a", context="\ud800"), "valid Unicode"),
        (lambda: retriever.prompt_batch("one text"), "lists of strings"),
    ]:
        with pytest.raises(EprError, match=message):
            call()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_damaged_or_newer_folder_is_refused_by_name(retriever, tmp_path):
    retriever.save(tmp_path / "saved")
    (tmp_path / "saved/index.faiss").write_bytes(b"cut")
    with pytest.raises(EprError, match=r"index\.faiss is missing or damaged"):
        PromptRetriever.load(tmp_path / "saved")
    (tmp_path / "saved/retriever.json").write_text('{"format": 99}')
    with pytest.raises(EprError, match=r"retriever\.json has format 99"):
        PromptRetriever.load(tmp_path / "saved")


@pytest.mark.parametrize(("name", "libraries"), [("retriever", {"faiss", "onnxruntime"}), ("lexical", set())])
def test_a_moved_folder_needs_no_network_no_home_and_only_the_light_libraries(request, tmp_path, name, libraries):
    retriever = request.getfixturevalue(name)
    retriever.save(tmp_path / "saved")
    shutil.move(tmp_path / "saved", tmp_path / "moved")
    program = f"""
import json, pickle, sys
sys.path.insert(0, {str(ROOT)!r})
before = set(sys.modules)
from epr_assets import PromptRetriever
retriever = PromptRetriever.load("moved")
prompt = retriever.prompt("lock the shed")
retriever.add("a", "b"), retriever.messages("a"), retriever.select("a"), retriever.remove("a")
pickle.loads(pickle.dumps(retriever))
installed = [name for name in set(sys.modules) - before if "site-packages" in str(sys.modules[name])]
print(json.dumps([prompt, installed]))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, check=True
    )
    prompt, modules = json.loads(done.stdout)
    assert prompt == retriever.prompt("lock the shed")
    # FAISS itself imports packaging.
    imported = {module.partition(".")[0] for module in modules} - {"packaging", "regex"}
    assert imported == {"numpy", "tokenizers", *libraries}
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]


BRACES = ("remove {all} logs", "find . -name '*.log' -exec rm {} \\;")


@pytest.fixture
def lexical(tiny_lm):
    from epr_assets.runtime.bm25 import LexicalSearcher
    from epr_assets.runtime.example import Example
    from epr_assets.runtime.packing import Packer, Tokens
    from epr_assets.runtime.template import Template

    pool = [Example(*row) for row in demo_rows(20)]
    return PromptRetriever(
        LexicalSearcher(pool, True), Packer(Template(), Tokens.from_model(tiny_lm), 999, 9, 2, False)
    )


def test_langchains_text_template_gives_our_prompt_with_braces_intact(lexical):
    from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

    from epr_assets.langchain import EprExampleSelector

    selector = EprExampleSelector(lexical, escape_braces=True)
    selector.add_example(dict(zip(("input", "output"), BRACES, strict=True)))
    template = FewShotPromptTemplate(
        example_selector=selector,
        example_prompt=PromptTemplate.from_template("{input}\t{output}"),
        example_separator="\n",
        suffix="{input}\t",
        input_variables=["input"],
    )
    assert template.format(input="remove {old} logs") == lexical.prompt("remove {old} logs")
    assert BRACES[1] in lexical.prompt("remove {old} logs")


def test_langchains_chat_template_gives_our_messages_with_braces_intact(lexical):
    from langchain_core.prompts import ChatPromptTemplate, FewShotChatMessagePromptTemplate

    from epr_assets.langchain import EprExampleSelector

    lexical.add(*BRACES)
    examples = FewShotChatMessagePromptTemplate(
        example_selector=EprExampleSelector(lexical, input_key="question", output_key="answer"),
        example_prompt=ChatPromptTemplate([("human", "{question}"), ("ai", "{answer}")]),
        input_variables=["question"],
    )
    messages = ChatPromptTemplate([examples, ("human", "{question}")]).format_messages(question="remove {old} logs")
    assert [message.content for message in messages] == [
        turn["content"] for turn in lexical.messages("remove {old} logs")
    ]
    assert messages[-2].content == BRACES[1]


def test_a_retriever_without_contexts_warns_of_one_and_is_not_steered_by_it(lexical):
    steering = demo_rows(20)[7][0] * 3
    with pytest.warns(UserWarning, match="no context"):
        assert lexical.prompt("lock the shed", context=steering) == lexical.prompt("lock the shed")
    lexical.add("a", "b", context="zebra")
    assert lexical.select("lock", 1, context="zebra zebra")[0].output == "b"


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_selector_ignores_a_chains_documents_and_names_a_missing_key(lexical):
    from epr_assets.langchain import EprExampleSelector

    selector = EprExampleSelector(lexical, input_key="word", example_input_key="input")
    chosen = selector.select_examples({"word": "lock the shed", "context": ["a document", "another"]})
    assert [one["input"] for one in chosen] == [one.input for one in lexical.demonstrations("lock the shed")]
    with pytest.raises(EprError, match="input_key="):
        EprExampleSelector(lexical).select_examples({"word": "x"})
