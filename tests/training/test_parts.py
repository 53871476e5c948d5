import numpy as np
import pytest
import torch

from epr_assets.data.demo import generate
from epr_assets.runtime.dense import all_vectors, read_index
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import OnnxEncoder
from epr_assets.training.encoders.dual_encoder import SharedEncoder, load_trained
from epr_assets.training.encoders.on_torch import OnTorch
from epr_assets.training.surrogate import Overlaps
from tests.tiny_encoder import save_tiny_t5

POOL = generate("train", 60)


def with_parts(name):
    model = SharedEncoder.pretrained(name, None, 256)
    model.add_parts_head(torch.linspace(0.1, 1, 7))
    torch.nn.init.normal_(model.encoders[0].parts_head.head, std=0.01, generator=torch.Generator().manual_seed(0))
    return model


def test_the_frequent_parts_are_those_of_the_pattern_and_the_output_that_recur():
    pool = [Example("play jazz", "on jazz"), Example("play folk", "on folk"), Example("stop", "off")]
    # The first two share two words, "on" and the mask, two triples, which count the start and the end, and the
    # output's first pair: the start and "on".
    assert Overlaps(pool).frequent_parts().toarray().tolist() == [[1] * 5, [1] * 5, [0] * 5]
    assert Overlaps(pool[1:]).frequent_parts().shape == (2, 1)


def test_outputs_of_one_pattern_share_one_more_part_if_their_values_begin_alike():
    pool = [Example(f"wake me {time}", f"alarm {time} now") for time in ("at six", "at ten", "by two")]
    parts = Overlaps(pool).frequent_parts().toarray()
    assert parts[0] @ parts[1] == parts[0] @ parts[2] + 1


@pytest.mark.parametrize(("weight", "width"), [(0, 32), (0.6, 160)])
@pytest.mark.parametrize("base", ["bert", "t5"])
def test_batched_saved_and_exported_vectors_equal_those_of_one_text_at_a_time(
    tiny_encoder, tmp_path, base, weight, width
):
    model = with_parts(tiny_encoder if base == "bert" else save_tiny_t5(tmp_path / "t5"))
    model.set_parts_weight(weight)
    plain = np.concatenate([model.embed_queries([one]) for one in POOL])
    assert plain.shape[1] == width
    np.testing.assert_allclose(np.linalg.norm(plain, axis=1), 1, atol=1e-5)

    model.save(tmp_path / "saved")
    OnTorch(model).save(tmp_path / "served")
    for other in (model, load_trained(tmp_path / "saved"), OnnxEncoder(tmp_path / "served")):
        np.testing.assert_allclose(other.embed_pool(POOL), plain, atol=1e-4)


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_the_index_holds_the_vectors_that_its_served_encoder_gives(workspace, dtype, rounding):
    workspace.configure({"retrieval.parts_weight": 0.5, "training.dtype": dtype})
    run, _ = workspace.compute("demo", "epr_plus/faiss_index")
    index, pool = run.artifact("epr_plus/faiss_index"), run.artifact("examples").pool
    assert index.summary.values["dimensions"] == 160
    served = index.searcher(pool).embed_examples(pool)
    np.testing.assert_allclose(np.square(served)[:, 32:].sum(axis=1), 0.5 / 1.5, atol=1e-4)
    np.testing.assert_allclose(all_vectors(read_index(index.path)), served, atol=rounding)
