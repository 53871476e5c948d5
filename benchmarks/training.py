"""Times one epoch of training, beside sentence-transformers' trainer on the same triples."""

import contextlib
import sys
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed
from epr_assets.models.hardware import pick_device, pick_dtype
from epr_assets.runtime.bm25 import BM25
from epr_assets.settings import TrainingSettings
from epr_assets.training.encoders.dual_encoder import DualEncoder
from epr_assets.training.labels import find_candidates, make_labels
from epr_assets.training.loop import Schedule, Trainer
from epr_assets.training.recipes import Triples, contrastive_loss

SETTINGS, SCHEDULE = TrainingSettings(), Schedule(1, TrainingSettings().learning_rate)


def rows(options: Options) -> list[Row]:
    from datasets import Dataset
    from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, util
    from sentence_transformers import SentenceTransformerTrainingArguments as Arguments
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    device, pool = pick_device(options.device), inputs.examples(options, "train")[:2000]
    queries = range(32 if options.toy else 1920 if device.type == "cuda" else 160)
    scores = BM25([example.output for example in pool]).scores([pool[query].output for query in queries])
    labels = make_labels(find_candidates(pool, len(pool), queries, scores, 10, None), pool, 1, False)
    triples = {
        "input": [pool[label.query].input for label in labels],
        "positive": [pool[label.positives[0]].pair_text for label in labels],
        "negative": [pool[label.negatives[0]].pair_text for label in labels],
    }
    with inputs.encoder_name(options) as name:
        ours = DualEncoder.pretrained(name, None, TrainingSettings().max_tokens).to(device)
        body = Transformer(name)
    # One shared encoder: the same passes as ours, and half the weights to update.
    theirs = SentenceTransformer(modules=[body, Pooling(body.get_embedding_dimension(), "cls")], device=str(device))
    loss = MultipleNegativesRankingLoss(theirs, scale=1.0, similarity_fct=util.dot_score)
    gap = _loss_gap(ours, theirs.eval(), loss, {column: texts[:32] for column, texts in triples.items()})

    def train_theirs(count: int) -> None:
        with TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            arguments = Arguments(
                folder,
                num_train_epochs=1,
                per_device_train_batch_size=SETTINGS.batch_size,
                learning_rate=SCHEDULE.learning_rate,
                max_grad_norm=2.0,
                optim="adamw_torch_fused",
                bf16=pick_dtype("auto", device) == torch.bfloat16,
                use_cpu=device.type == "cpu",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            data = Dataset.from_dict({column: texts[:count] for column, texts in triples.items()})
            SentenceTransformerTrainer(theirs, arguments, data, loss=loss).train()

    def train_ours(count: int) -> None:
        Trainer(ours, Triples(ours, pool, labels[:count], spare_same_output=False), SCHEDULE).fit()

    fast, peer = (
        timed(lambda train=train: train(len(labels)), repeats=2, warm_up=lambda train=train: train(4)).seconds
        for train in (train_ours, train_theirs)
    )
    note = f"{len(labels)} triples; the first loss without dropout within {gap:.0e}"
    beside = "sentence-transformers' trainer"
    return [Row("one training epoch", beside, len(labels) / fast, len(labels) / peer, "triples/s", peer / fast, note)]


@torch.no_grad()
def _loss_gap(ours: DualEncoder, theirs: Any, loss: Any, batch: dict[str, list[str]]) -> float:
    queries = ours.encoders[0](ours.tokenize(batch["input"]))
    own = contrastive_loss(queries, ours.encoders[1](ours.tokenize(batch["positive"] + batch["negative"])))
    vectors = [theirs.encode(texts, convert_to_tensor=True) for texts in batch.values()]
    gap = abs(float(own - loss.compute_loss_from_embeddings(vectors, None)))
    if gap > 1e-3:
        raise AssertionError(f"The losses differ by {gap}, which is more than rounding.")
    return gap
