from pathlib import Path

import pytest

from epr_assets import EprError
from epr_assets.config.keys import parse_assignments
from epr_assets.config.project import Project


def project(text=""):
    return Project.parse(text, Path())


def test_each_layer_beats_the_one_before():
    made = project(
        'profile = "paper"\nlabels.candidates = 20\ntraining.epochs = 2\nevaluation.size = 3\n'
        "[datasets.mtop]\ntraining.epochs = 4\nevaluation.size = 5"
    )
    settings = made.settings("mtop", parse_assignments(["evaluation.size=6"]))
    assert (settings["training.batch_size"], settings["labels.candidates"]) == (120, 20)
    assert (settings["training.epochs"], settings["evaluation.size"]) == (4, 6)
    assert made.settings("break")["training.epochs"] == 2


def test_the_paper_profile_has_the_papers_figures():
    settings = project().settings("smcalflow", {"profile": "paper"})
    assert (settings["labels.queries"], settings["labels.candidates"], settings["labels.positives"]) == (44_000, 50, 5)
    assert (settings["training.epochs"], settings["training.learning_rate"], settings["holdout.size"]) == (30, 1e-4, 0)


def test_a_users_pool_is_whole_even_under_quick():
    made = project('[datasets.own]\ntrain = "a.csv"')
    assert (made.settings("own")["data.pool_size"], made.settings("mtop")["data.pool_size"]) == ("all", 2000)


@pytest.mark.parametrize("text", ["a,b", "a, b, a", '["a", "b"]'])
def test_several_lms_can_be_typed_in_several_ways(text):
    assert project().settings("demo", parse_assignments([f"lm.inference={text}"]))["lm.inference"] == ["a", "b"]


def test_a_quoted_value_may_hold_escapes():
    assert parse_assignments([r'prompt.template="{input}={output}\n"']) == {"prompt.template": "{input}={output}\n"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainig.epochs = 3", "Did you mean 'training.epochs'"),
        ("pool_size = 3", "Did you mean 'data.pool_size'"),
        ("evaluation.size = 0", "evaluation.size.*greater than 0, or 'all'"),
        ('[datasets.mtopp]\nschedule = "0 3 * * *"', "Did you mean 'mtop'"),
        ('[datasets.own]\ntrain = "a.csv"\nshedule = "0 3 * * *"', "Did you mean 'schedule'"),
        ('[datasets.mtop]\ntrain = "a.csv"', "built in"),
        ('[datasets."../up"]\ntrain = "a.csv"', "cannot name a dataset"),
        ('registry.method = "bm52"', "Did you mean 'bm25'"),
        ('evaluation.costly_methods = "bm25"', "Unknown costly method"),
        ("datasets = 3", "table of its own"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(EprError, match=message):
        project(text)


def test_a_key_typed_for_its_variable_is_not_repeated():
    with pytest.raises(EprError) as caught:
        project('server.key_variable = "sk-secret"')
    assert "secret" not in str(caught.value)
