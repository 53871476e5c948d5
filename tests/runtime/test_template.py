import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets import EprError
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens, answer_room
from epr_assets.runtime.template import Template

awkward = st.lists(st.sampled_from(["a", "{input}", "{output}", "{", "\\1", "\n", "\t", "#", "###"]), min_size=1)
texts = awkward.map("".join).map(str.strip).filter(bool)


def test_the_best_example_stands_next_to_the_input():
    best_first = [Example("a", "1"), Example("b", "2")]
    template = Template(instruction="Do it.")
    assert template.text(best_first, Example("c")) == "Do it.\n\nb\t2\na\t1\nc\t"
    turns = [(turn["role"], turn["content"]) for turn in template.messages(best_first, Example("c"))]
    assert turns == [
        ("system", "Do it."),
        ("user", "b"),
        ("assistant", "2"),
        ("user", "a"),
        ("assistant", "1"),
        ("user", "c"),
    ]


def test_break_steps_are_numbered_for_the_lm_and_turned_back():
    template = Template(numbered_steps=True)
    assert template.show("return a ;return b of #1") == "1#) return a 2#) return b of #1"
    assert template.read("1#) return a 2#) return b of #1") == "return a ;return b of #1"


def test_the_stop_string_is_scored_only_when_asked():
    pairs = [Template().pair(Example("a", "1"), Example("b", "2"), stop) for stop in (False, True)]
    assert pairs == [("a\t1\n", "b\t", "2"), ("a\t1\n", "b\t", "2\n")]


@given(st.lists(st.builds(Example, texts, texts), min_size=1, max_size=4))
def test_the_chosen_template_lets_every_output_be_read_back(pool):
    template = Template.suited_to(pool, None, "", numbered_steps=False)
    for example in pool:
        assert example.input in template.query(example)
        answer = template.demonstration(example).removeprefix(template.query(example))
        assert answer.partition(template.stop)[0] == example.output


@pytest.mark.parametrize("pattern", ["{input}", "{output}\n{input}", "{input} {output}", "{input}\t{output}|"])
def test_a_template_that_cannot_work_is_refused(pattern):
    with pytest.raises(EprError, match=r"prompt\.template"):
        Template.suited_to([Example("a", "b|c")], pattern, "", numbered_steps=False)


@pytest.fixture(scope="module")
def tokens(tiny_lm):
    return Tokens.from_model(tiny_lm)


@given(st.lists(st.integers(1, 90), max_size=80), st.integers(10, 400), st.none() | st.integers(1, 9))
def test_packing_equals_adding_hits_one_by_one(tokens, lengths, budget, most):
    hits, query = [Example("x" * length, str(n)) for n, length in enumerate(lengths)], Example("q")
    template, expected = Template(), []
    for hit in hits:
        if tokens.count(template.text([hit], query)) > budget:
            continue
        if len(expected) == most or tokens.count(template.text([*expected, hit], query)) > budget:
            break
        expected.append(hit)
    assert Packer(template, tokens, budget + 5, 5, most, False).choose(lambda depth: hits[:depth], query) == expected


def test_an_input_that_is_too_long_is_refused(tokens):
    with pytest.raises(EprError, match="Shorten the input"):
        Packer(Template(), tokens, 30, 10, 8, False).choose(lambda depth: [], Example("x" * 100))


def test_one_huge_output_does_not_take_the_whole_context(tokens):
    assert answer_room([Example("a", "x" * 40)], Template(), tokens, 2048) == 64
    assert answer_room([Example("a", "x" * 9000)], Template(), tokens, 2048) == 512


def test_the_spelling_of_a_special_token_stays_text_also_when_saved(tokens, tmp_path):
    tokens.save(tmp_path / "tokenizer.json")
    assert tokens.count("<|endoftext|>") == Tokens.from_file(tmp_path / "tokenizer.json").count("<|endoftext|>") > 5
