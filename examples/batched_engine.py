"""A batched decoding loop with speculative drafts, on numpy and a scripted model.

    pip install '.[turn]' numpy
    python examples/batched_engine.py tokenizer.json

The model here would misspell a closing tag. The mask keeps it from that.
"""

import sys

import numpy as np

from dsv4_stream import PromptTokenizer, Segment
from dsv4_stream.chat import ChatRequest

DRAFT = 4
MARKER = "｜DSML｜"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "forecast", "parameters": SCHEMA}}]


class ScriptedModel:
    """Put yours here. This one knows a reply, but at each closing tag it prefers a slip."""

    def __init__(self, tokenizer, city):
        call = (
            f'\n\n<§tool_calls>\n<§invoke name="forecast">\n<§parameter name="city" string="true">'
            f"{city}</§parameter>\n</§invoke>\n</§tool_calls>"
        )
        segments = [Segment("I need the forecast.", False), Segment("</think>", True)]
        for piece in call.split("§"):
            segments += [Segment(piece, False), Segment(MARKER, True)]
        self.script = [*tokenizer.encode(segments[:-1]), tokenizer.vocabulary.eos_id]
        self.before_slip = tokenizer.encode([Segment("</", False), Segment(MARKER, True)])
        (self.slip,) = tokenizer.encode([Segment(">", False)])
        self.size = len(tokenizer.vocabulary)

    def draft(self, so_far):
        return self.script[len(so_far) :][:DRAFT]

    def logits(self, so_far, draft):
        """A row for the next id, and one for the id after each of the draft."""
        logits, ids = np.zeros((len(draft) + 1, self.size), np.float32), so_far + draft
        for row, at in enumerate(range(len(so_far), min(len(ids) + 1, len(self.script)))):
            logits[row, self.script[at]] = 1
            if ids[at - 2 : at] == self.before_slip:
                logits[row, self.slip] = 2
        return logits


def verify(draft, logits, mask):
    """The ids of the draft that the model agrees with, and one of its own."""
    allowed = np.unpackbits(mask.view(np.uint8), axis=1, bitorder="little")[:, : logits.shape[1]]
    best = np.where(allowed, logits, -np.inf).argmax(axis=1).tolist()
    agreed = next((at for at, each in enumerate(draft) if each != best[at]), len(draft))
    return best[: agreed + 1]


class Sequence:
    def __init__(self, tokenizer, city):
        body = {"messages": [{"role": "user", "content": f"Weather in {city}?"}], "tools": TOOLS}
        self.turn = ChatRequest.parse(body).turn(tokenizer, grammars=())
        self.model = ScriptedModel(tokenizer, city)
        self.completions = iter(self.turn)
        self.completion = next(self.completions)  # a real engine now prefills `completion.ids`
        self.sampled, self.events = [], []

    def accept(self, ids):
        self.sampled += ids
        self.events += self.completion.feed_ids(ids)  # or send `writer.sse` of them
        if self.completion.done:
            self.events += self.completion.finish()
            self.completion = next(self.completions, None)


def generate(tokenizer, cities):
    """The reply for each city, and the number of steps that the batch took."""
    sequences = [Sequence(tokenizer, city) for city in cities]
    mask = np.empty((len(cities) * (DRAFT + 1), -(-len(tokenizer.vocabulary) // 32)), np.int32)
    steps = 0
    while running := [each for each in sequences if each.completion is not None]:
        steps += 1
        drafts = []
        for place, each in enumerate(running):
            draft = each.completion.forced_ids()[:DRAFT] or each.model.draft(each.sampled)
            usable = each.completion.fill_bitmask(mask, place * (DRAFT + 1), draft)
            drafts.append(draft[:usable])
        for place, (each, draft) in enumerate(zip(running, drafts, strict=True)):
            rows = mask[place * (DRAFT + 1) :][: len(draft) + 1]
            each.accept(verify(draft, each.model.logits(each.sampled, draft), rows))
    return sequences, steps


if __name__ == "__main__":
    sequences, steps = generate(PromptTokenizer(sys.argv[1]), ["Tartu", "Kyoto", "São Paulo"])
    for each in sequences:
        message = each.turn.writer().completion(each.events)["choices"][0]["message"]
        print(message["tool_calls"][0]["function"], f"{len(each.sampled)} tokens in {steps} steps")
