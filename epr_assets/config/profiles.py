"""A profile is a set of changes to the defaults, which are those of `quick`."""

from epr_assets.settings import Profile

_FULL: dict[str, object] = {
    "data.pool_size": "all",
    "data.demo_rows": 5000,
    "holdout.size": 500,
    "labels.queries": "all",
    "labels.candidates": 50,
    "labels.positives": 5,
    "labels.same_output": 5,
    "training.epochs": 30,
    "training.batch_size": 120,
    "training.plus_queries": "all",
    "retrieval.sbert_model": "sentence-transformers/all-mpnet-base-v2",
    "prompt.max_examples": "all",
    "evaluation.size": "all",
    "evaluation.costly_size": 1000,
    "lm.scoring": "HuggingFaceTB/SmolLM2-1.7B",
}

_PAPER: dict[str, object] = _FULL | {
    "data.merge_repeats": False,
    "holdout.size": 0,
    "labels.same_output": "all",
    "labels.score_stop": False,
    "training.encoder": "google-bert/bert-base-uncased",
    "retrieval.lowercase": False,
    "retrieval.positive_weights": False,
    "retrieval.sbert_model": "sentence-transformers/paraphrase-mpnet-base-v2",
    "evaluation.costly_size": "all",
    "evaluation.embedding_map": True,
    "lm.scoring": "EleutherAI/gpt-neo-2.7B",
}

PROFILES: dict[Profile, dict[str, object]] = {"quick": {}, "full": _FULL, "paper": _PAPER}

FOR_DATASET: dict[tuple[Profile, str], dict[str, object]] = {
    ("quick", "demo"): {
        "labels.queries": 250,
        "labels.candidates": 6,
        "training.epochs": 8,
        "prompt.max_examples": 4,
        "evaluation.size": 100,
    },
    ("paper", "smcalflow"): {"labels.queries": 44_000},
}

FOR_OWN_DATA: dict[str, object] = {
    "data.pool_size": "all",
    "evaluation.baselines": ["zero_shot", "fixed", "nearest", "vote", "sbert"],
    "registry.method": "epr_plus",
    "registry.all_rows": True,
}
"""A user's dataset has these defaults under every profile."""

FEW_QUERIES = 100
"""`epr_plus` only fits a few weights to the LM's scores, so under `quick` this many scored queries are enough."""


def profile_values(profile: Profile, dataset: str, own: bool) -> dict[str, object]:
    return {**PROFILES[profile], **FOR_DATASET.get((profile, dataset), {}), **(FOR_OWN_DATA if own else {})}
