from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rank_bm25 import BM25Okapi

from epr_assets import PromptRetriever
from epr_assets.data.demo import generate
from epr_assets.runtime import bm25
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import TieBreaker
from epr_assets.runtime.words import split_words

sentences = st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=6).map(" ".join)


def assert_equals_rank_bm25(documents, queries):
    reference = BM25Okapi([split_words(document.lower()) for document in documents])
    expected = [reference.get_scores(split_words(query.lower())) for query in queries]
    np.testing.assert_allclose(list(bm25.BM25(documents).scores(queries)), expected, atol=1e-9)


@given(st.lists(sentences, min_size=1, max_size=40), st.lists(sentences | st.just("z") | st.just(""), min_size=1))
def test_scores_are_those_of_rank_bm25(documents, queries):
    assert_equals_rank_bm25(documents, queries)


@given(st.lists(sentences | st.just(""), min_size=1, max_size=40), st.sampled_from("abcdefgh"))
def test_a_words_weight_is_rank_bm25s_idf_to_the_last_bit_so_that_stored_orders_stand(documents, word):
    okapi = BM25Okapi([split_words(document) or [""] for document in documents])
    counts = np.array([found.get(word, 0) for found in okapi.doc_freqs])
    damping = okapi.k1 * (1 - okapi.b + okapi.b * np.array(okapi.doc_len) / okapi.avgdl)
    expected = okapi.idf.get(word, 0) * counts * (okapi.k1 + 1) / (counts + damping)
    assert np.array_equal(next(bm25.BM25(documents).scores([word])), expected)


def test_scores_are_those_of_rank_bm25_with_rare_and_frequent_terms():
    texts = [example.pair_text for example in generate("train", 300)]
    assert_equals_rank_bm25(texts, texts[:20])


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 40))
def test_the_top_k_is_the_head_of_a_full_sort_whatever_the_pool_order(scores, k):
    pool = [Example(str(n), "x") for n in range(len(scores))]
    top = TieBreaker(pool).top("query", np.array(scores, dtype=float), k)
    assert [scores[at] for at in top] == sorted(scores, reverse=True)[:k]
    backwards = TieBreaker(pool[::-1]).top("query", np.array(scores[::-1], dtype=float), len(pool))
    assert [pool[at] for at in top] == [pool[::-1][at] for at in backwards[:k]]


def test_ties_go_to_other_candidates_for_other_queries():
    ties = TieBreaker([Example(str(n), "x") for n in range(50)])
    assert len({int(ties.top(f"query {n}", np.zeros(50), 1)[0]) for n in range(200)}) > 40


def test_words_are_split_at_punctuation_and_keep_their_marks():
    assert split_words("[IN:GET_X don't]") == ["[", "IN", ":", "GET_X", "don", "'", "t", "]"]
    assert split_words("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]
    assert split_words("查看iPhone价格") == ["查", "看", "查看", "iPhone", "价", "格", "价格"]


def test_chinese_inputs_find_the_examples_on_their_topic():
    topics = {
        "weather": ["明天北京的天气怎么样", "上海今天天气好吗"],
        "alarm": ["帮我设一个七点的闹钟", "取消明天早上的闹钟"],
        "music": ["播放一首轻松的音乐", "我想听古典音乐"],
        "call": ["给妈妈打电话", "打电话给公司前台"],
    }
    searcher = LexicalSearcher([Example(text, topic) for topic, texts in topics.items() for text in texts], True)
    for query, topic in {"广州周末天气如何": "weather", "把闹钟改到六点": "alarm", "给哥哥打个电话": "call"}.items():
        assert [hit.output for hit in searcher.top(Example(query), 2)] == [topic, topic]


@given(st.lists(sentences, min_size=1, max_size=40), st.sampled_from("abcdefgh"))
def test_with_positive_weights_a_shared_word_raises_a_score_and_other_weights_stay(documents, word):
    plain, mended = (next(bm25.BM25(documents, True, positive).scores([word])) for positive in (False, True))
    assert [score > 0 for score in mended] == [word in document for document in documents]
    assert np.array_equal(mended[plain > 0], plain[plain > 0])


def test_on_a_small_vocabulary_the_served_retriever_ranks_the_identical_input_first(workspace, tmp_path):
    moves = [" ".join(words) for size in (3, 4) for words in permutations(["nod", "wave", "clap", "bow"], size)]
    workspace.own([(text, text.upper()) for text in moves], registry={"method": "bm25"})
    pipeline, _ = workspace.compute("own", "registered_model")
    asked = min((example.input for example in pipeline.artifact("examples").pool), key=len)
    PromptRetriever.load("models:/epr-own/1").save(tmp_path / "saved")
    assert set(PromptRetriever.load(tmp_path / "saved").select(asked, 1)[0].input.split()) == set(asked.split())
