"""BM25 retrievers that are made and registered in moments, with no pipeline and no model."""

from tokenizers import Tokenizer, models, pre_tokenizers

from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.template import Template
from epr_assets.tracking.registry import Model, Registry
from epr_assets.tracking.server import TrackingServer


def bm25_parts(pool, template=None):
    """A searcher and a packer of two examples, whose budget is 200 words."""
    words = Tokenizer(models.WordLevel({"?": 0}, "?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return LexicalSearcher(pool, True, True), Packer(template or Template(), Tokens(words), 220, 20, 2, False)


def register(home, dataset, output):
    """Add a version whose every example has this output, and give its registry and number."""
    server = TrackingServer(home)
    with server.connected() as client:
        run = client.create_run(server.experiment(client, f"epr-{dataset}"))
    pool = [Example(text, output) for text in ("lock the shed", "open the gate", "dim the lamp")]
    registry = Registry(server, dataset)
    return registry, registry.register(output, run.info.run_id, lambda: Model("bm25", *bm25_parts(pool)))
