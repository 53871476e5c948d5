import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from epr_assets.data.demo import generate
from epr_assets.data.outputs import are_labels, outputs_repeat
from epr_assets.runtime.classifier import CLASSIFIER_FILE, Vocabulary, hashed_terms
from epr_assets.runtime.dense import DenseSearcher, all_vectors, read_index
from epr_assets.runtime.example import Example
from epr_assets.training.classes import build_searcher, find_suspects
from epr_assets.training.language import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, choose_encoder
from tests.labelled import labelled, with_wrong_labels

NOISY, TRUTH = with_wrong_labels(labelled(400), every=7)


class Noise:
    """An encoder whose vectors tell texts apart and say nothing else, all in a narrow cone as some encoders' are."""

    kind = "noise"

    def embed_pool(self, examples):
        seeds = (list(one.input_text.encode()) for one in examples)
        vectors = np.array([np.random.default_rng(seed).normal(1, 0.3, 16) for seed in seeds], dtype=np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    embed_queries = embed_pool

    def save(self, folder):
        folder.mkdir()


def searcher_over(pool):
    return build_searcher(pool, Noise(), Noise().embed_pool(pool))[0]


def test_labels_are_told_from_outputs_that_seldom_repeat_and_from_copies_of_one_row():
    assert are_labels(NOISY) and outputs_repeat(NOISY)
    assert not are_labels(generate("train", 300))
    assert not outputs_repeat([Example("a", "x")] * 9 + [Example("b", "y")])


def test_each_block_of_terms_is_scikit_learns_tf_idf():
    terms = [hashed_terms(row) for row in NOISY[:50]]
    plain = TfidfVectorizer(analyzer=lambda row: [term for term in row if term >> 32 == 1], binary=True).fit(terms)
    known, holders = np.unique(np.concatenate(terms), return_counts=True)
    columns, values = Vocabulary(known, np.log(51 / (holders + 1)) + 1).tf_idf(hashed_terms(NOISY[60]))
    expected = plain.transform([hashed_terms(NOISY[60])]).sorted_indices().data
    np.testing.assert_allclose(values[known[columns] >> 32 == 1], expected, rtol=1e-5)


def test_planted_errors_are_the_first_suspects_and_their_true_label_is_suggested():
    first = find_suspects(NOISY)[: len(TRUTH)]
    assert sum(TRUTH.get(one.example.line) == one.suggested for one in first) >= 0.95 * len(TRUTH)
    assert find_suspects(labelled(400)) == find_suspects(generate("train", 60)) == []


def test_a_correction_is_no_suspect_and_no_other_scopes_output_is_suggested():
    assert find_suspects([replace(row, line=0) for row in NOISY]) == []
    theirs = [replace(row, output=f"their {row.output}", scope="b") for row in labelled(800)]
    ours = [replace(row, scope="a") for row in NOISY]
    found = [one for one in find_suspects(ours + theirs) if one.example.scope == "a"]
    assert len(found) > 40
    assert not any(one.suggested.startswith("their") for one in found)


def test_despite_wrong_labels_the_hits_have_the_right_one_and_hardly_any_is_a_planted_error():
    searcher, asked = searcher_over(NOISY), labelled(100, seed=1)
    shown = [(row, hit) for row in asked for hit in searcher.top(row.as_query(), 8)]
    assert np.mean([hit.output == row.output for row, hit in shown]) > 0.97
    assert np.mean([hit.line in TRUTH for _, hit in shown]) < 0.02


def test_a_label_with_one_row_is_still_found():
    rare = Example("cancel my subscription", "t_cancel", line=999)
    assert searcher_over([*NOISY, rare]).top(Example("cancel my subscription"), 1) == [rare]


def test_the_turn_before_the_input_decides_which_tool_the_top_hit_calls():
    def turn(at, question):
        output = json.dumps({"name": question, "arguments": {"at": at}}) if question != "else" else f"Fine, {at}."
        return Example("yes", output, f"user: hello {at}\nassistant: shall I {question} it?", line=at + 1)

    questions = ["book", "cancel", "else"]
    searcher = searcher_over([turn(at, questions[at % 3]) for at in range(90)])
    found = [searcher.top(turn(500, question).as_query(), 1)[0].output for question in questions]
    assert [word in output for word, output in zip(["book", "cancel", "Fine"], found, strict=True)] == [True] * 3


def test_a_saved_classifier_gives_the_indexed_vectors_and_holds_no_text(tmp_path):
    pool = labelled(200)
    searcher_over(pool).save(tmp_path)
    loaded = DenseSearcher.load(pool, tmp_path, lambda _: Noise())
    np.testing.assert_allclose(loaded.embed_examples(pool), all_vectors(read_index(tmp_path)), atol=1e-6)
    assert not any(word in (tmp_path / "encoders" / CLASSIFIER_FILE).read_bytes() for word in (b"invoice", b"t_bill"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("play jazz", ENGLISH_ENCODER),
        ("what is the price of a crème brûlée in Los Angeles", ENGLISH_ENCODER),
        ("find . -name '*.py' | xargs wc", ENGLISH_ENCODER),
        ("Stell mir bitte einen Wecker", MULTILINGUAL_ENCODER),
        ("quiero cancelar mi pedido", MULTILINGUAL_ENCODER),
        ("ตั้งปลุกหกโมงเช้า", MULTILINGUAL_ENCODER),
        ("播放 the Beatles 的一首歌曲", MULTILINGUAL_ENCODER),
        ("какая сегодня погода", MULTILINGUAL_ENCODER),
    ],
)
def test_the_encoder_suits_the_language_of_a_fifth_of_the_inputs_but_not_of_a_stray_one(text, expected):
    assert choose_encoder([Example(text)] * 10 + NOISY[:40]).name == expected
    assert choose_encoder([Example(text), *NOISY[:40]]).name == ENGLISH_ENCODER
