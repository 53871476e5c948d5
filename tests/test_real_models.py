"""Small models from the Hub, through the whole pipeline."""

import pytest

from epr_assets import PromptRetriever
from tests.servers import transformers_server

pytestmark = pytest.mark.slow


def test_a_multilingual_encoder_trains_and_retrieves_on_chinese(workspace):
    times = ["今天", "明天", "后天", "周末", "下周一", "今晚"]
    asks = {"天气怎么样": "weather", "给妈妈打电话": "call", "播放一点音乐": "music", "早上七点叫醒我": "alarm"}
    workspace.own([(time + ask, label) for time in times for ask, label in asks.items()])
    encoder = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    workspace.configure({"training.encoder": encoder, "retrieval.sbert_model": encoder, "training.epochs": 1})
    for method in ("epr", "sbert"):
        run, _ = workspace.compute("own", "registered_model", overrides={"registry.method": method})
        assert run.artifact(f"{method}/faiss_index").summary.values["served_by"] == "ONNX Runtime"
        retriever = PromptRetriever.load(run.artifact("registered_model").summary.values["model_uri"])
        assert [retriever.select(text, k=1)[0].output for text in ("会下雨吗", "我想听歌")] == ["weather", "music"]


def test_a_local_lm_scores_and_a_real_chat_server_answers(workspace):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    # The server runs offline, so its model is downloaded first.
    AutoTokenizer.from_pretrained(model)
    AutoModelForCausalLM.from_pretrained(model)
    colours = {"grass": "green", "snow": "white", "coal": "black"}
    workspace.own([(f"Colour of {thing} number {n}?", colour) for thing, colour in colours.items() for n in range(15)])
    with transformers_server(model) as url:
        served = {
            "lm.inference": f"chat:{model}",
            "server.url": url,
            "prompt.tokenizer": model,
            "server.concurrency": 1,
        }
        workspace.configure(served | {"evaluation.metric": "f1", "evaluation.size": 3})
        first = workspace.json("run", "--method", "bm25", "--method", "epr")
    assert [row["lm"] for row in first["results"]] == [f"chat:{model}"] * 2
    assert first["results"][0]["value"] > 0
    # The server is gone, so the answers to a new metric can only come from the cache.
    again = workspace.json("run", "--method", "bm25", "--set", "evaluation.size=2", "--set", "evaluation.metric=em")
    assert again["results"][0]["n"] == 2
