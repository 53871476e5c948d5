"""Generated rows whose outputs are labels."""

import random
from dataclasses import replace

from epr_assets.runtime.example import Example

TOPICS = {
    "t_billing": "invoice charge refund payment receipt fee",
    "t_delivery": "parcel courier shipping tracking package postage",
    "t_account": "password login username profile signup lockout",
    "t_repair": "broken cracked faulty warranty spare mend",
}
_FILLERS = "my the please help with about need question some today now again issue is this what".split()


def labelled(count, seed=0):
    """Distinct rows, each with two words of its topic among four that say nothing."""
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        label = list(TOPICS)[len(rows) % len(TOPICS)]
        words = rng.sample(TOPICS[label].split(), 2) + rng.sample(_FILLERS, 4)
        rows[" ".join(rng.sample(words, len(words)))] = label
    return [Example(text, label, line=line) for line, (text, label) in enumerate(rows.items(), 2)]


def with_wrong_labels(rows, every):
    """Give every n-th row another label. Returns the rows, and the true label of each changed one by its line."""
    rng, truth = random.Random(1), {row.line: row.output for row in rows[::every]}
    others = {line: rng.choice([label for label in TOPICS if label != truth[line]]) for line in truth}
    return [replace(row, output=others.get(row.line, row.output)) for row in rows], truth
