"""Scopes, edits and thresholds, on retrievers that need no model."""

import copy
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from epr_assets import EprError, PromptRetriever
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.dense import DenseSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.template import Template

KINDS = ("bm25", "dense")
POOL = [
    Example("open the gate", "open(gate)"),
    Example("close the gate", "close(gate)"),
    Example("feed my cat", "feed(cat)"),
    Example("water all plants", "water(plants)"),
    Example("open the gate", "acme.open()", scope="acme"),
    Example("open the gate", "bolt.open()", scope="bolt"),
]


class WordVectors:
    """Each word has a random vector of small whole numbers, so that no score is rounded."""

    kind = "words"

    def embed_queries(self, queries):
        def vector(word):
            return np.random.default_rng(zlib.crc32(word.encode())).integers(-9, 10, 32)

        return np.array([sum(map(vector, query.input_text.split()), np.zeros(32)) for query in queries], np.float32)

    embed_pool = embed_queries


def make(pool=POOL, kind="bm25", version=None, template=None, budget=200):
    words = Tokenizer(models.WordLevel({"?": 0}, "?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    searcher = LexicalSearcher(pool, True, True) if kind == "bm25" else DenseSearcher.build(pool, WordVectors())
    return PromptRetriever(searcher, Packer(template or Template(), Tokens(words), budget, 0, 2, False), version)


def outputs(hits):
    return [hit.output for hit in hits]


def everything(retriever, scope=None, text="x"):
    return sorted((hit.input, hit.output, hit.scope) for hit in retriever.select(text, 1000, scope=scope))


texts = st.lists(st.sampled_from("abc"), min_size=1, max_size=2).map(" ".join)
rows = st.tuples(texts, st.sampled_from("XY"), st.sampled_from(["", "p", "q"]))
pools = st.sets(rows, min_size=1, max_size=20)
edits = st.lists(st.tuples(st.sampled_from(["add", "replace", "remove", "remove any"]), rows), max_size=12)


def of_rows(held, kind):
    return make([Example(text, output, scope=scope) for text, output, scope in sorted(held)], kind)


def after(held, verb, row):
    """This is what an edit means, on a plain set."""
    others = {one for one in held if (one[0], one[2]) != (row[0], row[2])}
    return {"add": held | {row}, "replace": others | {row}, "remove": held - {row}, "remove any": others}[verb]


@pytest.mark.parametrize("kind", KINDS)
@given(pools, pools, edits, texts, st.integers(1, 5))
def test_nothing_crosses_scopes_and_edits_act_as_on_a_set_before_and_after_a_move(kind, held, later, edits, asked, k):
    retriever, moved = of_rows(held, kind), of_rows(later, kind)
    for verb, (text, output, scope) in edits:
        before = held
        held, later = (after(one, verb, (text, output, scope)) for one in (held, later))
        if verb.startswith("remove"):
            assert retriever.remove(text, output if verb == "remove" else None, scope) == len(before - held)
        else:
            retriever.add(text, output, scope=scope, replace=verb == "replace")
    twin = copy.deepcopy(retriever)
    twin._move_to(moved)
    for one, expected in ((retriever, held), (twin, later)):
        for scope in (None, "p", "q", "stranger"):
            visible = sorted(row for row in expected if row[2] in ("", scope))
            assert everything(one, scope, asked) == visible
            scores = sorted((hit.score for hit in one.select(asked, 1000, scope=scope)), reverse=True)
            assert [hit.score for hit in one.select(asked, k, scope=scope)] == scores[:k]
            shown = one.demonstrations(asked, k, scope=scope)
            assert len(shown) == min(k, len(visible))
            assert {(hit.input, hit.output, hit.scope) for hit in shown} <= set(visible)


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_keeps_to_the_scope(kind):
    retriever = make(kind=kind)
    for scope, other in (("acme", "bolt"), ("bolt", "acme")):
        forms = (retriever.select, retriever.prompt, retriever.messages, retriever.example_turns)
        batches = (retriever.select_batch, retriever.prompt_batch, retriever.messages_batch)
        made = [form("open the gate", scope=scope) for form in forms]
        made += [form(["x", "open the gate"], scopes=[other, scope])[1] for form in batches]
        assert all(f"{scope}.open" in str(one) and other not in str(one) for one in made)
    assert make(POOL[4:], kind).prompt("open the gate") == "open the gate\t"


@pytest.mark.parametrize("kind", KINDS)
def test_an_addition_scores_as_its_twin_in_the_pool_and_new_words_are_found(kind):
    retriever = make(kind=kind)
    retriever.add("feed my cat", "again")
    first, second = retriever.select("feed the cat cat", 2)
    assert (first.output, second.output, first.score) == ("again", "feed(cat)", pytest.approx(second.score))
    retriever.add("zebra quagga", "stripes")
    retriever.add("other", "later")
    assert outputs(retriever.select("quagga", 1, min_score=0.1)) == ["stripes"]


def test_a_correction_replaces_only_the_example_with_its_context():
    retriever = make([Example("yes", "book()", "Book it?"), Example("yes", "wrong()", "Cancel it?")])
    retriever.add("yes", "cancel()", context="Cancel it?", replace=True)
    assert sorted(outputs(retriever.select("yes"))) == ["book()", "cancel()"]
    assert retriever.remove(" yes\r\n") == 2
    with pytest.raises(EprError, match="nothing to save"):
        pickle.dumps(retriever)


def test_copies_keep_the_version_and_the_edits_and_nothing_of_a_removed_example(tmp_path):
    retriever = make(version=7)
    retriever._state = replace(retriever._state, packer=replace(retriever._state.packer, suggested_min_score=1.5))
    retriever.add("sing", "sing()", scope="acme")
    assert retriever.remove("feed my cat") == 1
    retriever.save(tmp_path / "saved")
    for twin in (
        PromptRetriever.load(tmp_path / "saved"),
        pickle.loads(pickle.dumps(retriever)),
        copy.deepcopy(retriever),
    ):
        assert (twin.version, twin.suggested_min_score) == (7, 1.5)
        assert everything(twin, "acme") == everything(retriever, "acme")
        assert twin.remove("sing", scope="acme") == twin.remove("close the gate") == 1
    assert len(everything(retriever, "acme")) == 5
    assert not any(b"feed" in path.read_bytes() for path in (tmp_path / "saved").rglob("*"))


def test_threads_never_see_half_a_correction_or_lose_one_to_a_move():
    retriever = make(version=0)

    def work(number):
        retriever.add("feed my cat", f"feed({number})", replace=True)
        retriever.add(f"new {number}", "new")
        retriever._move_to(make(version=1))
        return [hit.input for hit in retriever.select("feed my cat", 1000)].count("feed my cat")

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(work, range(60))) == {1}
    assert (retriever.version, len(everything(retriever))) == (1, 64)


def test_k_replaces_the_saved_count_within_the_budget():
    assert [len(make().demonstrations("gate", k)) for k in (None, 0, 1, 3, 10**9)] == [2, 0, 1, 3, 4]
    assert make(budget=13).prompt("gate", k=4).count("\n") == 3
    assert len(make().messages("gate", k=3)) == 7


def test_min_score_leaves_out_the_hits_below_it():
    retriever = make()
    best, second = retriever.select("open the gate", 2)
    assert retriever.select("open the gate", min_score=second.score) == [best, second]
    assert retriever.prompt("open the gate", min_score=best.score) == "open the gate\topen(gate)\nopen the gate\t"
    assert retriever.messages("unheard of", min_score=0.01) == [{"role": "user", "content": "unheard of"}]


def test_earlier_turns_are_a_context_and_tools_come_with_the_examples_turns():
    tools = [{"type": "function", "function": {"name": "book"}}]
    template = Template("{context} {input}\t{output}\n", "Be brief.", tools=tools)
    retriever = make([Example("yes", "a", "user: book it"), Example("yes", "b", "user: drop it")], template=template)
    turns = [{"role": "system", "content": "book book"}, {"role": "user", "content": "drop it"}]
    messages = retriever.messages("yes", 1, context=turns)
    shown = [turn["content"] for turn in messages]
    assert shown[:3] + shown[-2:] == ["book book", "user: drop it yes", "b", "drop it", "yes"]
    assert retriever.example_turns("yes", 1, context=turns) == messages[1:3]
    call = '{"arguments":{},"name":"book"}'
    retriever.add("now", call)
    assert retriever.remove("now", call) == 1
    retriever.tools[0].clear()
    assert (retriever.tools[0]["type"], make().tools) == ("function", [])


def test_mistaken_arguments_are_named():
    retriever = make()
    for call, message in [
        (lambda: retriever.prompt("a", k=-1), "k is -1"),
        (lambda: retriever.select("a", 1.5), "whole number"),
        (lambda: retriever.select("a", min_score=float("nan")), "min_score is nan"),
        (lambda: retriever.add("a", "b", scope=0), "as strings"),
        (lambda: retriever.remove("a", scope=0), "as strings"),
        (lambda: retriever.prompt_batch(["a", "b"], scopes="pq"), "as lists"),
        (lambda: retriever.prompt_batch(["a", "b"], scopes=["p"]), "equal length"),
        (lambda: retriever.prompt("a", context=["hello"]), "earlier turns"),
        (lambda: retriever.add("feed my cat", "two\nlines", replace=True), "ends an answer"),
    ]:
        with pytest.raises(EprError, match=message):
            call()
    with pytest.raises(TypeError, match="scope"):
        retriever.prompt_batch(["a"], scope="acme")
    assert everything(retriever) == everything(make())


def test_the_langchain_selector_takes_one_scope_or_each_calls():
    from epr_assets.langchain import EprExampleSelector

    retriever = make(POOL[4:])
    EprExampleSelector(retriever, scope="acme").add_example({"input": "sing", "output": "acme.sing()"})
    by_call = EprExampleSelector(retriever, scope_key="customer")
    assert [len(by_call.select_examples({"input": "x", "customer": who})) for who in ("acme", "bolt", "")] == [2, 1, 0]
    with pytest.raises(EprError, match="scope_key="):
        by_call.add_example({"input": "a", "output": "b"})
