"""Each kind of checkpoint either encodes as its own library does, or is refused by cause."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

from epr_assets.data.demo import generate
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import OnnxEncoder
from epr_assets.training.encoders import on_torch
from epr_assets.training.encoders.dual_encoder import DualEncoder, SharedEncoder
from epr_assets.training.encoders.on_torch import OnTorch, read_encoder
from epr_assets.training.encoders.sbert import SentenceEncoder
from epr_assets.training.labels import Label
from epr_assets.training.loop import Schedule, Trainer
from epr_assets.training.recipes import Triples
from tests.tiny_encoder import save_tiny_dpr, save_tiny_t5
from tests.tiny_models import needing_custom_code, save_tiny_lm

TEXTS = ["wake me up at six tomorrow", "wake my mother", "play music"]
QUERIES = [Example(text, "out") for text in TEXTS]
PROMPTS = {"query": "query: ", "document": "passage: "}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory, tiny_encoder):
    new = tmp_path_factory.mktemp
    return {
        "bert": tiny_encoder,
        "gpt2": save_tiny_lm(new("gpt2"), "gpt2"),
        "t5": save_tiny_t5(new("t5")),
        "dpr_question": save_tiny_dpr(new("dpr"), tiny_encoder, transformers.DPRQuestionEncoder),
        "dpr_context": save_tiny_dpr(new("dpr"), tiny_encoder, transformers.DPRContextEncoder),
    }


def published(name, folder, pooling="mean", **options):
    """Save a checkpoint as a sentence-transformers model, and return that model."""
    body = Transformer(name)
    body.tokenizer.pad_token = body.tokenizer.pad_token or body.tokenizer.eos_token
    model = SentenceTransformer(modules=[body, Pooling(32, pooling)], device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return model


def encoder(kind, name, prefix=None):
    if kind is SentenceEncoder:
        return SentenceEncoder(str(name), prefix=prefix)
    return kind.pretrained(str(name), None, 64, prefix)


def reloaded(model, folder):
    model.save(folder)
    return SentenceEncoder(str(folder)) if isinstance(model, SentenceEncoder) else type(model).load(folder)


def assert_encodes_as(model, expected):
    np.testing.assert_allclose(model.embed_queries(QUERIES), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [DualEncoder, SharedEncoder])
@pytest.mark.parametrize(
    ("base", "pooling"), [("gpt2", "lasttoken"), ("gpt2", "weightedmean"), ("t5", "mean"), ("t5", "max")]
)
def test_a_model_without_a_cls_token_keeps_its_own_pooling_and_prompt(checkpoints, tmp_path, kind, base, pooling):
    own = published(checkpoints[base], tmp_path / "own", pooling, prompts=PROMPTS)
    expected = own.encode_query(TEXTS, normalize_embeddings=kind is SharedEncoder)
    model = encoder(kind, tmp_path / "own")
    assert_encodes_as(model, expected)
    assert_encodes_as(reloaded(model, tmp_path / "saved"), expected)


def test_the_pooling_flags_of_older_models_are_read(checkpoints, tmp_path):
    own = published(checkpoints["gpt2"], tmp_path, "lasttoken")
    flags = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    assert_encodes_as(encoder(DualEncoder, tmp_path), own.encode(TEXTS))


@pytest.mark.parametrize("kind", [DualEncoder, SharedEncoder, SentenceEncoder])
@pytest.mark.parametrize("base", ["gpt2", "t5"])
def test_a_bare_model_without_a_cls_token_takes_the_mean(checkpoints, tmp_path, kind, base):
    expected = published(checkpoints[base], tmp_path).encode(TEXTS, normalize_embeddings=kind is not DualEncoder)
    model = encoder(kind, checkpoints[base])
    assert_encodes_as(model, expected)
    assert np.isfinite(model.embed_queries([Example("")])).all()


def test_epr_reads_a_berts_cls_vector_and_epr_plus_its_own_pooling(checkpoints, tmp_path):
    published(checkpoints["bert"], tmp_path / "mean", "mean")
    first = published(checkpoints["bert"], tmp_path / "cls", "cls")
    assert_encodes_as(encoder(DualEncoder, tmp_path / "mean"), first.encode(TEXTS))
    assert_encodes_as(encoder(SharedEncoder, tmp_path / "cls"), first.encode(TEXTS, normalize_embeddings=True))


@pytest.mark.parametrize("base", ["dpr_question", "dpr_context"])
def test_either_half_of_dpr_gives_its_own_vectors(checkpoints, tmp_path, base):
    name = checkpoints[base]
    own = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0]).from_pretrained(name)
    with torch.no_grad():
        expected = own(**transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt"))
    assert_encodes_as(reloaded(encoder(DualEncoder, name), tmp_path), expected.pooler_output)
    with pytest.raises(EprError, match="half of a DPR pair"):
        SentenceEncoder(name)


@pytest.mark.parametrize("base", ["gpt2", "t5", "dpr_context"])
def test_each_kind_trains_with_checkpoints(checkpoints, tmp_path, base):
    model = encoder(DualEncoder, checkpoints[base])
    before = model.embed_pool(QUERIES)
    triples = Triples(model, QUERIES, [Label(0, [1], [2]), Label(1, [0], [2])], False)
    Trainer(model, triples, Schedule(2, 1e-4, batch_size=2)).fit(tmp_path / "checkpoint")
    assert (tmp_path / "checkpoint").exists()
    assert not np.array_equal(model.embed_pool(QUERIES), before)
    assert np.array_equal(reloaded(model, tmp_path / "saved").embed_pool(QUERIES), model.embed_pool(QUERIES))


@pytest.mark.parametrize("kind", [DualEncoder, SharedEncoder, SentenceEncoder])
@pytest.mark.parametrize(("given", "used"), [(None, "query: "), ("call: ", "call: "), ("", "")])
def test_a_prefix_replaces_the_models_own_and_is_saved(checkpoints, tmp_path, kind, given, used):
    published(checkpoints["bert"], tmp_path / "own", prompts=PROMPTS)
    model, bare = encoder(kind, tmp_path / "own", given), encoder(kind, checkpoints["bert"])
    prefixed = [Example(used + text, "out") for text in TEXTS]
    for each in (model, reloaded(model, tmp_path / "saved")):
        assert_encodes_as(each, bare.embed_queries(prefixed))
        np.testing.assert_allclose(each.embed_pool(QUERIES), bare.embed_pool(prefixed), atol=1e-5)


def test_a_retriever_saved_without_a_prefix_gains_none(checkpoints, tmp_path):
    own = published(checkpoints["bert"], tmp_path / "encoders", prompts=PROMPTS)
    (tmp_path / "index.faiss").touch()
    assert_encodes_as(SentenceEncoder(str(tmp_path / "encoders")), own.encode(TEXTS, normalize_embeddings=True))


def assert_is_served_alike(model, folder, runtime=OnnxEncoder):
    OnTorch(model).save(folder)
    served = read_encoder(folder)
    assert runtime is OnTorch or len({path.stat().st_mode for path in folder.iterdir()}) == 1
    shutil.rmtree(folder)
    assert (type(served), served.kind) == (runtime, model.kind)
    texts = [*QUERIES, *generate("dev", 10), Example("", "x"), Example("[SEP] Wake " * 300, "x", "a context")]
    for side in ("embed_queries", "embed_pool"):
        np.testing.assert_allclose(getattr(served, side)(texts), getattr(model, side)(texts), atol=1e-4)
    return served


@pytest.mark.parametrize(
    ("kind", "base", "pooling"),
    [
        (DualEncoder, "bert", "cls"),
        (DualEncoder, "gpt2", "weightedmean"),
        (SharedEncoder, "bert", "mean"),
        (SharedEncoder, "gpt2", "lasttoken"),
        (SharedEncoder, "t5", "max"),
        (SentenceEncoder, "bert", "mean"),
        (SentenceEncoder, "gpt2", "lasttoken"),
    ],
)
def test_onnx_runtime_gives_torchs_vectors_and_outlives_its_folder(checkpoints, tmp_path, kind, base, pooling):
    published(checkpoints[base], tmp_path / "own", pooling, prompts=PROMPTS)
    model = encoder(kind, tmp_path / "own")
    if kind is DualEncoder:
        torch.nn.init.normal_(model.encoders[1].model.get_input_embeddings().weight)
    assert_is_served_alike(model, tmp_path / "served").save(tmp_path / "again")
    np.testing.assert_allclose(
        OnnxEncoder(tmp_path / "again").embed_pool(QUERIES), model.embed_pool(QUERIES), atol=1e-4
    )


@pytest.mark.parametrize("kind", [DualEncoder, SharedEncoder, SentenceEncoder])
def test_a_text_that_is_too_long_keeps_its_end_on_torch_and_on_onnx_runtime(checkpoints, tmp_path, kind):
    model, filler = encoder(kind, checkpoints["bert"]), "please " * 300
    texts = [Example(text) for text in (f"wake {filler} play", f"music {filler} play", f"wake {filler} music")]
    for each in (model, reloaded(model, tmp_path / "saved"), assert_is_served_alike(model, tmp_path / "served")):
        first, other_start, other_end = each.embed_queries(texts)
        assert np.allclose(first, other_start, atol=1e-5)
        assert not np.allclose(first, other_end, atol=1e-4)


def test_a_sentence_encoders_further_modules_and_its_unpooled_prompt_are_exported(checkpoints, tmp_path):
    modules = [Transformer(checkpoints["bert"]), Pooling(32, "mean", include_prompt=False), Dense(32, 8)]
    SentenceTransformer(modules=modules, prompts=PROMPTS).save(str(tmp_path / "own"), create_model_card=False)
    assert_is_served_alike(encoder(SentenceEncoder, tmp_path / "own"), tmp_path / "served")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda states: states + torch.special.bessel_j0(states), "bessel_j0"),
        (lambda states: states if states.shape[1] < 20 else -states, "other vectors"),
    ],
    ids=["an operator that ONNX lacks", "a branch that the trace misses"],
)
def test_an_encoder_that_cannot_be_exported_stays_on_torch_and_says_so(
    checkpoints, tmp_path, monkeypatch, fault, cause
):
    layer, warned = transformers.models.bert.modeling_bert.BertOutput, []
    monkeypatch.setattr(layer, "forward", lambda *given, forward=layer.forward: fault(forward(*given)))
    monkeypatch.setattr(on_torch.log, "warning", lambda message, *values: warned.append(message % values))
    assert_is_served_alike(encoder(SharedEncoder, checkpoints["bert"]), tmp_path / "served", OnTorch)
    assert ["stays on torch" in line and cause in line for line in warned] == [True]


@pytest.mark.parametrize("kind", [DualEncoder, SharedEncoder, SentenceEncoder])
class TestRefusals:
    def test_a_causal_model_that_pools_its_first_token(self, checkpoints, tmp_path, kind):
        published(checkpoints["gpt2"], tmp_path, "cls")
        with pytest.raises(EprError, match=r"causal.*pools its first token"):
            encoder(kind, tmp_path)

    def test_missing_weights(self, checkpoints, tmp_path, kind):
        shutil.copytree(checkpoints["bert"], tmp_path, dirs_exist_ok=True)
        transformers.AutoConfig.from_pretrained(tmp_path, num_hidden_layers=3).save_pretrained(tmp_path)
        with pytest.raises(EprError, match=r"lacks encoder\.layer\.2.*random"):
            encoder(kind, tmp_path)

    def test_a_missing_vocabulary(self, checkpoints, tmp_path, kind):
        for file in ("config.json", "model.safetensors"):
            shutil.copy(Path(checkpoints["bert"], file), tmp_path)
        with pytest.raises(EprError, match="has no tokenizer"):
            encoder(kind, tmp_path)

    def test_custom_code(self, checkpoints, tmp_path, kind, capfd):
        with pytest.raises(EprError, match="needs custom code"):
            encoder(kind, needing_custom_code(checkpoints["bert"], tmp_path))
        assert capfd.readouterr().out == ""
