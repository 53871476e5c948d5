"""All methods, in the order of the paper's tables."""

from epr_assets.methods.method import Method, SearchMethod
from epr_assets.methods.oracles import AnyCorrectOracle, Bm25Oracle, LmOracle
from epr_assets.methods.sampled import BruteForce, Random
from epr_assets.methods.similar import Bm25, Sbert
from epr_assets.methods.trained import CBR, DR_BM25, EPR, EprPlus

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        Random(),
        Sbert(),
        Bm25(),
        BruteForce(),
        DR_BM25,
        CBR,
        EPR,
        EprPlus(),
        Bm25Oracle(),
        LmOracle(),
        AnyCorrectOracle(),
    )
}

SERVABLE = {name: method for name, method in METHODS.items() if isinstance(method, SearchMethod)}
