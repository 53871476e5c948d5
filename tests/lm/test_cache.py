import sqlite3

import pytest

from epr_assets import EprError
from epr_assets.lm.base import LM
from epr_assets.lm.cache import CachedLM, CachedServedLM, ResultCache

PAIRS = [("a", "b", "c" * length) for length in range(5)]


class Counting(LM):
    def __init__(self, fail_after=None):
        self.seen, self.fail_after = [], fail_after

    def iter_scores(self, pairs):
        for position in reversed(range(len(pairs))):
            if len(self.seen) == self.fail_after:
                raise KeyboardInterrupt
            self.seen.append(pairs[position])
            yield position, -float(len(pairs[position][2]))

    def iter_answers(self, prompts, max_new_tokens, stop, tools=()):
        self.seen += prompts
        yield from enumerate(prompt[:max_new_tokens] for prompt in prompts)


def cached(folder, lm, identity="one"):
    return CachedLM(ResultCache(folder / "cache.sqlite"), identity, lambda: lm)


def test_nothing_is_asked_twice_and_a_full_cache_loads_no_lm(tmp_path):
    lm = Counting()
    assert cached(tmp_path, lm).score(PAIRS + PAIRS) == [0, -1, -2, -3, -4] * 2
    assert len(lm.seen) == 5
    assert cached(tmp_path, None).score(PAIRS[::-1]) == [-4, -3, -2, -1, 0]


CHAT, TOOLS = [{"role": "user", "content": "é"}], [{"type": "function", "function": {"name": "f"}}]


@pytest.mark.parametrize(
    ("kind", "prompt", "tools", "key", "value"),
    [
        (CachedLM, "a", (), "edc716b4aa1b8500f66e125d31d3efa6", "x"),
        (CachedLM, CHAT, TOOLS, "b6bab4c560389e53b566d2c557961c5b", "x"),
        (CachedLM, {"messages": CHAT, "tools": TOOLS}, (), "b6bab4c560389e53b566d2c557961c5b", "x"),
        (CachedServedLM, CHAT, TOOLS, "00e6f2bf5869745df93a856572485e94", '[null, "x"]'),
    ],
)
def test_results_are_found_under_the_keys_that_the_last_release_wrote(tmp_path, kind, prompt, tools, key, value):
    cache = ResultCache(tmp_path / "cache.sqlite")
    cache.put(bytes.fromhex(key), value)
    cache.put(bytes.fromhex("a6c5a4d3119d6354b04b43702eab4928"), -1.0)
    lm = kind(cache, "one", load=None)
    assert (lm.generate([prompt], 32, "\n", tools), lm.score([("a", "b", "c")])) == (["x"], [-1.0])


def test_an_interrupted_run_carries_on(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        cached(tmp_path, Counting(fail_after=3)).score(PAIRS)
    second = cached(tmp_path, Counting())
    assert second.score(PAIRS) == [0, -1, -2, -3, -4]
    assert second.sent["pairs"] == 2


def test_answers_stay_text_and_are_kept_apart_by_model_and_options(tmp_path):
    lm = Counting()
    for _ in range(2):
        assert cached(tmp_path, lm).generate(["007", ""], 3) == ["007", ""]
    assert cached(tmp_path, lm).generate(["007"], 2) == ["00"]
    cached(tmp_path, lm, "another revision").generate(["007"], 3)
    assert lm.seen == ["007", "", "007", "007"]


def test_a_newer_or_damaged_cache_is_refused_by_name(tmp_path):
    sqlite3.connect(tmp_path / "newer.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(EprError, match=r"newer\.sqlite has format 99"):
        ResultCache(tmp_path / "newer.sqlite")
    (tmp_path / "damaged.sqlite").write_text("not a database" * 100)
    with pytest.raises(EprError, match="move it away"):
        ResultCache(tmp_path / "damaged.sqlite")
