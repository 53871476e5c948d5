"""Compares forms of a chat request by how likely a local instruct model finds the logged reply.

Usage: python docs/scripts/request_forms.py LOG.jsonl.gz MODEL TURNS. Every eighth conversation is held out, half of the
turns are calls, and each gets BM25's top three examples.
"""

import gzip
import json
import random
import sys
from functools import partial

import numpy as np
import torch
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

from epr_assets.data.conversations import Conversation, read_log, with_setups
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.chat import read_calls, split_context
from epr_assets.runtime.dialects import alternating, plain_turns
from epr_assets.runtime.template import END_OF_EXAMPLES, Template

path, name, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
with gzip.open(path) as file:
    rows = [json.loads(line) for line in file]
log = read_log(Conversation(row["messages"], row["tools"], row["customer"], line=n) for n, row in enumerate(rows))
searcher = LexicalSearcher([one for one in log.examples if one.line % 8], True, True)
held = [one for one in log.examples if one.line % 8 == 0 and 3 < one.request.length <= 12]
draw = partial(random.Random(0).sample, k=count // 2)
asked = draw([one for one in held if read_calls(one.output)]) + draw(
    [one for one in held if not read_calls(one.output)]
)
template = with_setups(Template(conversations=True), log.setups)
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def as_turns(example):
    earlier = split_context(example.context)[1]
    turns = [*earlier, ("tool" if earlier and earlier[-1].is_call else "user", example.input)]
    return [{"role": role, "content": text} for role, text in [*turns, ("assistant", example.output)]]


def forms(query):
    hits, (system, *own) = searcher.top(query, 3), query.request.messages
    separate = [turn for hit in reversed(hits) for turn in as_turns(hit)]
    return {
        "no examples": [system, *own],
        "quoted in one turn": template.messages(hits, query),
        "as separate turns": [system, *separate, *END_OF_EXAMPLES, *own],
    }


@torch.inference_mode()
def log_probability(messages, tools, reply):
    turns = alternating({"messages": plain_turns(messages, tools)})["messages"]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
    target = tokenizer.encode(reply)
    logits = model(torch.tensor([prompt + target[:-1]]), logits_to_keep=len(target)).logits[0]
    return logits.log_softmax(-1)[range(len(target)), target].mean().item(), len(prompt)


results = {}
for example in asked:
    query = example.as_query()
    for form, messages in forms(query).items():
        results.setdefault(form, []).append(log_probability(messages, template.offered(query), example.request.reply))
used = np.array(results["quoted in one turn"])[:, 0]
for form, found in results.items():
    scores, tokens = np.array(found).T
    for kind, part in (("calls", slice(count // 2)), ("text", slice(count // 2, None)), ("all", slice(None))):
        gap = (scores - used)[part]
        half, size = stats.t.ppf(0.975, len(gap) - 1) * stats.sem(gap), tokens[part].mean()
        print(f"{form}, {kind}: {scores[part].mean():.3f} ({gap.mean():+.3f} ± {half:.3f}), {size:.0f} tokens")
