import faiss
import numpy as np
import pytest

from epr_assets.runtime import dense
from epr_assets.runtime.dense import DenseSearcher, all_vectors, approximate_index, flat_index, nearest, read_index
from epr_assets.runtime.example import Example

SIZE = 12_000


def clustered(count, width, seed):
    centres, draws = np.random.default_rng(0).normal(size=(40, width)), np.random.default_rng(seed)
    vectors = centres[draws.integers(0, 40, count)] + draws.normal(size=(count, width))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture(scope="module", params=[32, 33])
def vectors(request):
    """A third of them are copies of only two."""
    made = clustered(SIZE, request.param, 1)
    made[::6], made[1::6] = made[0], made[1]
    return made


@pytest.mark.parametrize("every", [1, 2, 1000], ids=["all", "a large scope", "a small scope"])
def test_the_approximate_index_finds_the_visible_best_with_their_exact_scores(vectors, every):
    index, visible, found = approximate_index(vectors, vectors[::59]), np.arange(SIZE) % every == 0, []
    for query in [*vectors[:2], *clustered(50, vectors.shape[1], 2)]:
        positions, scores = map(list, zip(*nearest(index, query, 8, visible), strict=True))
        assert len(set(positions)) == 8
        assert visible[positions].all()
        np.testing.assert_allclose(scores, vectors[positions] @ query, atol=1e-5)
        found += [score >= np.sort(vectors[visible] @ query)[-8] - 1e-5 for score in scores]
    assert np.mean(found) >= 0.98


@pytest.mark.parametrize("cones", [1, 20])
def test_one_narrow_cone_needs_no_longer_shortlist_and_many_get_one_that_is_stored(cones):
    close = clustered(SIZE + 100, 64, 1) + 10 * np.resize(clustered(cones, 64, 3), (SIZE + 100, 64))
    queries, vectors = np.split(close / np.linalg.norm(close, axis=1, keepdims=True), [100])
    index = faiss.deserialize_index(faiss.serialize_index(approximate_index(vectors, vectors[::59])))
    found = np.array([nearest(index, query, 8, np.ones(SIZE, bool)) for query in queries])[..., 1]
    assert np.mean(found >= np.sort(queries @ vectors.T)[:, -8:-7] - 1e-6) >= 0.98
    assert (index.k_factor > 32) == (cones > 1)


def test_only_a_new_large_index_is_approximate_and_it_keeps_its_vectors(vectors, monkeypatch, tmp_path):
    class Rows:
        kind = "rows"

        def embed_queries(self, queries):
            return vectors[[int(query.input) for query in queries]]

        embed_pool = embed_queries

    def saved(searcher):
        searcher.save_index(tmp_path)
        return read_index(tmp_path), (tmp_path / "index.faiss").read_bytes()

    monkeypatch.setattr(dense, "APPROXIMATE_FROM", SIZE)
    pool = [Example(str(n)) for n in range(SIZE)]
    searcher = DenseSearcher.build(pool, Rows())
    index, content = saved(searcher)
    assert isinstance(index, faiss.IndexRefine)
    assert np.array_equal(all_vectors(index), vectors)
    assert DenseSearcher(pool, Rows(), index).search(pool[:9], 8) == searcher.search(pool[:9], 8)
    smaller = searcher.over(pool[1:])
    assert isinstance(saved(smaller)[0], faiss.IndexFlat)
    assert saved(smaller.over(pool))[1] == content

    stored = flat_index(vectors)
    assert isinstance(saved(DenseSearcher(pool, Rows(), stored))[0], faiss.IndexFlat)
    hits = DenseSearcher(pool, Rows(), stored).search(pool[:1], 8)[0]
    assert [at for at, _ in hits] == stored.search(vectors[:1], 8)[1][0].tolist()
