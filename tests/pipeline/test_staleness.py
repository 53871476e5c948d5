"""Each setting is changed in turn, and exactly the assets that it can affect must go stale."""

import shutil

import pytest

from epr_assets.methods.table import METHODS
from epr_assets.pipeline.examples import EvaluationSet
from epr_assets.pipeline.graph import all_steps
from epr_assets.pipeline.step import StepContext
from epr_assets.reads.data import METRIC
from epr_assets.settings import FIELDS, UndeclaredRead

STEPS = all_steps("epr")
CONTRASTIVE = ["epr/encoders", "dr_bm25/encoders", "cbr/encoders"]
ENCODERS = [*CONTRASTIVE, "epr_plus/encoders"]
PROMPTS, PREDICTIONS, EVALUATIONS = (
    [f"{name}/{end}" for name in METHODS] for end in ("prompts", "predictions", "evaluation")
)
COSTLY = ["brute_force/prompts", "lm_oracle/prompts", "any_correct_oracle/prompts"]
ORACLES = ["bm25_oracle/prompts", *COSTLY[1:]]
BM25 = ["bm25/prompts", "nearest/prompts"]
OWN_SHOTS = ["zero_shot/prompts", "vote/prompts", "nearest/prompts", "any_correct_oracle/prompts"]
PACKED = [*PROMPTS, "registered_model"]
SCORED = ["lm_scores", "lm_oracle/prompts"]
OTHER_LM, OTHER_ENCODER = "other-lm", "other-encoder"

# Each row gives a new value, and the assets that read the setting themselves. All below those go stale too.
CHANGES = {
    "profile": None,
    "data.pool_size": (50, ["examples"]),
    "data.merge_repeats": (False, []),
    "data.mask": (False, []),
    "vote.max_error": (0.1, ["examples"]),
    "data.demo_rows": (90, ["examples"]),
    "holdout.size": (3, ["examples"]),
    "evaluation.split": ("test", ["evaluation_set"]),
    "evaluation.size": (9, ["evaluation_set"]),
    "evaluation.metric": ("f1", [*EVALUATIONS, "promotion"]),
    "evaluation.baselines": (["fixed"], []),
    "evaluation.costly_methods": (["lm_oracle"], []),
    "evaluation.costly_size": (2, COSTLY),
    "evaluation.embedding_map": (True, []),
    "labels.candidates": (5, ["candidate_sets", *COSTLY[1:]]),
    "labels.queries": (20, ["candidate_sets"]),
    "labels.same_output": (1, ["candidate_sets"]),
    "labels.retriever": ("sbert", ["candidate_sets"]),
    "labels.query": ("pair", ["candidate_sets"]),
    "labels.feedback": ("answer", ["lm_scores"]),
    "labels.score_stop": (False, SCORED),
    "labels.positives": (1, ["epr/labels", "dr_bm25/labels", "cbr/labels", "epr_plus/encoders"]),
    "retrieval.lowercase": (False, ["candidate_sets", *BM25, *ORACLES]),
    "retrieval.positive_weights": (False, ["candidate_sets", *BM25, *ORACLES]),
    "retrieval.sbert_model": (OTHER_ENCODER, ["sbert/faiss_index"]),
    "retrieval.sbert_prefix": ("query: ", ["sbert/faiss_index"]),
    "retrieval.parts_weight": (0.5, ["epr_plus/faiss_index"]),
    "retrieval.seed": (3, ["random/prompts", "brute_force/prompts"]),
    "retrieval.brute_force_sample": (5, ["brute_force/prompts"]),
    "training.encoder": (OTHER_ENCODER, ENCODERS),
    "training.prefix": ("query: ", ENCODERS),
    "training.max_tokens": (64, ENCODERS),
    "training.batch_size": (8, ENCODERS),
    "training.seed": (1, ENCODERS),
    "training.dtype": ("float32", ENCODERS),
    "training.device": ("cpu", []),
    "training.epochs": (3, CONTRASTIVE),
    "training.learning_rate": (0.5, CONTRASTIVE),
    "training.plus_epochs": (3, ["epr_plus/encoders"]),
    "training.plus_queries": (10, ["epr_plus/encoders"]),
    "training.plus_learning_rate": (0.5, ["epr_plus/encoders"]),
    "prompt.template": ("{input} = {output}\n", [*SCORED, *PACKED]),
    "prompt.instruction": ("Answer.", [*SCORED, *PACKED]),
    "prompt.max_examples": (2, [key for key in PACKED if key not in OWN_SHOTS]),
    "prompt.answer_tokens": (13, PACKED),
    "prompt.context_tokens": (999, PACKED),
    "prompt.tokenizer": (OTHER_LM, []),
    "lm.scoring": (OTHER_LM, [*SCORED, *PACKED]),
    "lm.inference": (OTHER_LM, PACKED),
    "lm.dtype": ("float32", [*SCORED, *PREDICTIONS, "brute_force/prompts"]),
    "lm.device": ("cpu", []),
    "lm.scheduler": ("tcp://127.0.0.1:1", []),
    "server.url": ("http://127.0.0.1:1/v1", []),
    "server.key_variable": ("OTHER_KEY", []),
    "server.concurrency": (1, []),
    "server.timeout": (1, []),
    "server.retries": (1, []),
    "server.max_calls": (1, []),
    "server.fields": ({"seed": 1}, []),
    "server.omit_fields": (["temperature"], []),
    "server.reasoning_tokens": (100, []),
    "server.revision": ("2", []),
    "registry.method": ("bm25", ["registered_model", "vote/prompts"]),
    "registry.all_rows": (True, ["registered_model"]),
    "registry.margin": (0.1, ["promotion"]),
    "registry.max_removed": (1, []),
}

# Some settings count only beside others.
SERVED = {"lm.scoring": "completions:a", "server.url": "http://127.0.0.1:2/v1", "prompt.tokenizer": "lm"}
CHAT = {"lm.inference": "chat:a", "server.url": "http://127.0.0.1:2/v1"}
ANSWERED = [*PREDICTIONS, "brute_force/prompts", "promotion"]
CHANGES_BESIDE = [
    (CHAT, "server.fields", {"seed": 1}, ANSWERED),
    (CHAT, "server.omit_fields", ["temperature"], ANSWERED),
    (CHAT, "server.omit_fields", ["tools"], PACKED),
    (CHAT | {"labels.feedback": "answer"}, "server.reasoning_tokens", 100, ["lm_scores", *ANSWERED]),
    (SERVED, "server.reasoning_tokens", 100, []),
    (SERVED, "server.revision", "2", [*SCORED, *ANSWERED]),
    (SERVED, "server.url", "http://127.0.0.1:3/v1", [*SCORED, *PREDICTIONS, "brute_force/prompts"]),
    (SERVED, "prompt.tokenizer", OTHER_LM, [*SCORED, *PACKED]),
    (SERVED, "prompt.context_tokens", 999, [*SCORED, *PACKED]),
    (SERVED, "lm.dtype", "float32", []),
    ({"labels.retriever": "sbert"}, "retrieval.sbert_model", OTHER_ENCODER, ["candidate_sets", "sbert/faiss_index"]),
    (
        {"labels.retriever": "sbert"},
        "retrieval.lowercase",
        False,
        ["dr_bm25/labels", *BM25, *ORACLES, "promotion"],
    ),
    ({"labels.feedback": "answer"}, "lm.inference", OTHER_LM, ["lm_scores", *PACKED]),
    ({"labels.feedback": "answer"}, "labels.score_stop", False, ["lm_oracle/prompts"]),
    ({"labels.feedback": "answer"}, "prompt.max_examples", 2, [key for key in PACKED if key not in OWN_SHOTS]),
    ({"data.demo_rows": 2000}, "data.merge_repeats", False, ["examples"]),
]


@pytest.fixture
def project(workspace, tiny_lm, tiny_encoder):
    for source, copy in ((tiny_lm, "lm"), (tiny_lm, OTHER_LM), (tiny_encoder, OTHER_ENCODER)):
        shutil.copytree(source, workspace.folder / copy)
    (workspace.home.mlflow).mkdir(parents=True)
    return workspace


def fingerprints(project, dataset="demo"):
    pipeline = project.pipeline(dataset)
    return {key: pipeline.fingerprint(key) for key in pipeline.steps}


def stale_after(project, change, dataset="demo"):
    before = fingerprints(project, dataset)
    change()
    return {key for key, fingerprint in fingerprints(project, dataset).items() if fingerprint != before[key]}


def downstream(keys):
    found = set(keys)
    for key, step in STEPS.items():
        found |= {key} if found & set(step.upstream_keys) else set()
    return found


def test_every_setting_is_tried():
    assert set(CHANGES) == set(FIELDS)


@pytest.mark.parametrize(
    ("beside", "key", "value", "readers"),
    [*(({}, key, *change) for key, change in CHANGES.items() if change), *CHANGES_BESIDE],
)
def test_a_changed_setting_makes_exactly_its_readers_and_all_below_them_stale(project, beside, key, value, readers):
    project.configure(beside)
    assert stale_after(project, lambda: project.configure({key: value})) == downstream(readers)


def test_a_profile_whose_values_are_all_overridden_only_relabels_the_results(project):
    values = project.pipeline().settings.values
    project.configure({key: value for key, value in values.items() if value is not None})
    assert stale_after(project, lambda: project.configure({"profile": "full"})) == downstream(EVALUATIONS)


def test_a_file_in_a_models_subfolder_counts(project):
    (project.folder / OTHER_ENCODER / "1_Pooling").mkdir()
    pooling = project.folder / OTHER_ENCODER / "1_Pooling/config.json"
    pooling.write_text("{}")
    project.configure({"training.encoder": OTHER_ENCODER})
    assert stale_after(project, lambda: pooling.write_text('{"pooling_mode": "cls"}')) == downstream(ENCODERS)


def test_a_step_cannot_read_what_it_does_not_declare(project):
    pipeline = project.pipeline()
    ctx = StepContext(pipeline, pipeline.steps["lm_scores"])
    assert (ctx.settings.labels.score_stop, ctx.settings.training.device) == (True, "auto")
    for read in (
        lambda: ctx.settings.training.epochs,
        lambda: ctx.settings.profile,
        lambda: ctx.settings.prompt.answer_tokens,
        lambda: ctx[METRIC],
        lambda: ctx.stored(EvaluationSet),
    ):
        with pytest.raises(UndeclaredRead):
            read()
    assert pipeline.settings.training.epochs == 2
