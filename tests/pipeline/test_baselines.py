from collections import Counter

from epr_assets.methods.baselines import spread
from epr_assets.runtime.example import Example
from tests.servers import answer, mock_server
from tests.workspace import demo_rows


def test_a_spread_set_shows_each_common_output_once_and_grows_at_its_end():
    counts = Counter(refund=30, delivery=20, password=10, rare=1)
    pool = [Example(f"question {n}", label) for n, label in enumerate(counts.elements())]
    assert [example.output for example in spread(pool, 3)] == ["refund", "delivery", "password"]
    assert spread(pool, 5)[:3] == spread(pool, 3)
    assert len(set(spread(pool, 100))) == len(pool)


def test_zero_shot_shows_no_example_and_fixed_shows_every_input_the_same(workspace):
    run, _ = workspace.compute("demo", "zero_shot/prompts", "fixed/prompts")
    none, same = (run.artifact(f"{name}/prompts").prompts() for name in ("zero_shot", "fixed"))
    assert [row["prompt"] for row in none] == [f"{one.input}\t" for one in run.artifact("evaluation_set").examples]
    assert [len(shown) for shown in {tuple(row["demonstrations"]) for row in same}] == [3]


def test_nearest_answers_with_the_top_hits_output_and_asks_no_lm(workspace):
    workspace.write_table("dev.csv", [("zebra crossing", "stripes"), ("okapi forest", "spots")])
    workspace.own([*demo_rows(20), ("a zebra", "stripes"), ("an okapi", "legs")], dev="dev.csv")
    with mock_server(lambda request: answer("no")) as server:
        overrides = {"lm.inference": "chat:a", "server.url": server.url, "holdout.size": 0}
        run, _ = workspace.compute("own", "nearest/evaluation", overrides=overrides)
    verdicts = {row["prediction"]: row["score"] for row in run.artifact("nearest/evaluation").verdicts()}
    assert (verdicts, server.requests) == ({"stripes": 1, "legs": 0}, [])
