"""No step shows one scope's example to another scope's input."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagster_project.metadata import describe_serving
from epr_assets import PromptRetriever
from epr_assets.data.splits import cut_dev, cut_holdout, sample_for_evaluation
from epr_assets.methods.baselines import FixedSet, Random
from epr_assets.pipeline.checks import inputs_not_in_pool
from epr_assets.pipeline.registration import suggest_min_score
from epr_assets.runtime.example import Example
from epr_assets.settings import Settings
from epr_assets.training.labels import find_candidates
from tests.servers import answer, mock_server

scopes = st.sampled_from(["", "p", "q"])
examples = st.builds(Example, st.text("ab", min_size=1, max_size=2), st.sampled_from("xy"), scope=scopes)
pools = st.lists(examples, min_size=1, max_size=20, unique=True)


def visible(pool, scope):
    return [example for example in pool if example.scope in ("", scope)]


@given(pools, st.integers(1, 6), st.sampled_from([None, 1, 2]))
def test_a_querys_candidates_are_those_that_it_would_get_without_the_other_scopes(pool, count, cap):
    def candidates(among, query):
        row = np.array([float(len(one.input)) for one in among])
        (found,) = find_candidates(among, len(among), [among.index(query)], [row], count, cap)
        return [among[at] for at in found.candidates]

    for query in pool:
        assert candidates(pool, query) == candidates(visible(pool, query.scope), query)


@pytest.mark.parametrize("ranker", [Random(), FixedSet()], ids=["random", "fixed"])
def test_a_sample_is_the_one_that_the_scope_would_get_alone(ranker):
    pool = [Example(f"in {n}", f"out {n % 4}", scope=["", "p", "q", "q", "q"][n % 5]) for n in range(30)]
    queries = [Example("a", scope=scope) for scope in ("", "p", "q", "stranger")]
    for query, top in zip(queries, ranker.rank(SimpleNamespace(settings=Settings()), pool, queries, None), strict=True):
        (alone,) = ranker.rank(SimpleNamespace(settings=Settings()), visible(pool, query.scope), [query], None)
        assert top(5) == alone(5)
        assert len(top(5)) == 5


def test_a_text_in_several_scopes_is_several_examples_on_one_side_of_each_split():
    table = [Example(f"input {n}", "x", scope=scope) for n in range(100) for scope in "pqrst"]
    train, dev = cut_dev(table)
    pool, _, holdout = cut_holdout(train, 20, merge_repeats=True)
    assert sum(len({one.input for one in side}) for side in (pool, holdout, dev)) == 100
    assert len(pool) + len(holdout) + len(dev) == 500
    assert set(sample_for_evaluation(dev * 2, "all", merge_repeats=True)) == set(dev)


def test_an_input_counts_as_in_the_pool_only_where_it_sees_its_twin():
    pool = SimpleNamespace(pool=[Example("a", "x", scope="p"), Example("b", "x")])
    asked = [Example(text, scope=scope) for text in "ab" for scope in ("", "p", "q")]

    def is_in_pool(one):
        ctx = SimpleNamespace(artifact=lambda kind: SimpleNamespace(examples=[one]), stored=lambda kind: pool)
        return not inputs_not_in_pool(ctx).passed

    found = list(map(is_in_pool, asked))
    assert found == [False, True, False, True, True, True]


def test_the_suggested_min_score_is_reached_by_95_of_100_inputs():
    searcher = SimpleNamespace(top=lambda query, k: [] if query.scope else [Example("", score=int(query.input) / 3)])
    holdout = [Example(str(n)) for n in range(100)] + [Example("0", scope="sees nothing")]
    assert suggest_min_score(searcher, holdout) == 1.6666
    assert suggest_min_score(searcher, []) is None


def owners(text):
    return set(re.findall(r"owner(\w+)", text))


@pytest.fixture
def customers(ready):
    """Each text names its owner. Two owners have many rows, and forty have one, which therefore sees no example."""
    names = [*"ab" * 30, *map(str, range(40))]
    rows = [(f"job{n % 7} {n} owner{name}", f"do{n % 7} owner{name}", name) for n, name in enumerate(names)]
    ready.write_table("own.csv", rows, ("input", "output", "customer"))
    with mock_server(lambda request: answer(request.body["messages"][:2][-1]["content"])) as server:
        settings = {"lm.inference": "chat:echo", "server.url": server.url, "labels.feedback": "answer"}
        ready.configure(settings | {"evaluation.costly_size": 8}, own={"train": "own.csv", "scope": "customer"})
        ready.requests = server.requests
        yield ready


@pytest.mark.slow
def test_no_prompt_of_feedback_evaluation_or_promotion_mixes_two_scopes(customers):
    methods = ("random", "fixed", "nearest", "bm25", "epr", "bm25_oracle", "any_correct_oracle")
    run, _ = customers.compute("own", *(f"{name}/evaluation" for name in methods), "promotion")
    assert {len(owners(json.dumps(request.body))) for request in customers.requests} == {1}
    costly = ("brute_force", "lm_oracle")
    scored, _ = customers.compute(
        "own", *(f"{name}/prompts" for name in costly), overrides={"lm.inference": customers.settings["lm.scoring"]}
    )
    asked = {one.id: one for one in run.artifact("evaluation_set").examples}
    assert {one.scope.isdigit() for one in asked.values()} == {True, False}
    for name in (*methods, *costly):
        rows = (scored if name in costly else run).artifact(f"{name}/prompts").prompts()
        assert {row["id"] for row in rows} == set(asked)
        for row in rows:
            assert owners(str(row["prompt"])) == {asked[row["id"]].scope}
            assert bool(row["demonstrations"]) != asked[row["id"]].scope.isdigit()
    assert owners(customers.epr("prompt", "own", "job1", "--scope", "b").stdout) == {"b"}
    assert customers.epr("prompt", "own", "job1").stdout == "job1\t"


def test_naming_a_scope_column_later_replaces_the_champion_that_mixed_the_scopes(customers):
    customers.configure({"registry.method": "bm25", "registry.all_rows": False}, own={"train": "own.csv"})
    run, _ = customers.compute("own", "promotion")
    before = PromptRetriever.load("models:/epr-own@champion")
    assert len(owners(before.prompt("job1", 50, scope="a"))) > 1
    holdout = run.artifact("examples").holdout
    assert all(before.select(one.input, min_score=before.suggested_min_score) for one in holdout)
    assert not all(before.select(one.input, min_score=before.suggested_min_score + 0.001) for one in holdout)
    assert describe_serving(run.registry)["suggested_min_score"] == before.suggested_min_score
    customers.configure({}, own={"train": "own.csv", "scope": "customer"})
    customers.compute("own", "promotion")
    assert owners(PromptRetriever.load("models:/epr-own@champion").prompt("job1", 50, scope="a")) == {"a"}
