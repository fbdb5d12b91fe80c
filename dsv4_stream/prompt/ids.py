"""Segments to token ids, so that no text that a user typed becomes a control token."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsv4_stream._support.arrays import as_list
from dsv4_stream.format.dialects import ThinkingMode
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.vocabulary import Vocabulary, vocabulary_from_json
from dsv4_stream.prompt.bridge import History, stand_in_history
from dsv4_stream.prompt.cache import IdCache, Ids, join_ids
from dsv4_stream.prompt.encode import Objects, Options, read_conversation
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.origins import label_tokens, token_ends
from dsv4_stream.prompt.render import lay_out

if TYPE_CHECKING:
    from typing_extensions import Unpack

# One object for each id seen, so that a cached id takes 8 bytes, and none is made to return it.
_NUMBERS: dict[int, int] = {}


@dataclass(frozen=True)
class RenderedPrompt:
    """A prompt's ids, and for each of them where it comes from."""

    ids: list[int]
    message_indices: list[int]  # -1 for none
    sampled: list[bool]  # the model's own output: EOS is, an answer's header is not


class PromptTokenizer:
    """Tokenizes prompts. Needs the `tokenizers` package, 0.23 or 1.0. Build it once.

    `tokenizer` is the path of a `tokenizer.json`, a `tokenizers.Tokenizer`, or a
    tokenizer of `transformers`. It is not changed. The ids of recent texts are
    kept, in at most `cache_bytes` of memory; 0 keeps none. Threads can share it.
    """

    def __init__(self, tokenizer: Any, *, cache_bytes: int = 64 << 20) -> None:
        if cache_bytes < 0:
            raise ValueError("cache_bytes cannot be negative")
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise ImportError("prompt ids need: pip install 'dsv4-stream[tokenizers]'") from error

        is_path = isinstance(tokenizer, (str, os.PathLike))
        try:
            if is_path:
                described = json.loads(Path(tokenizer).read_bytes())
            else:
                described = json.loads(getattr(tokenizer, "backend_tokenizer", tokenizer).to_str())
            control_ids = {each["content"]: each["id"] for each in described["added_tokens"]}
            # Most markers are not flagged special, so only removing them keeps them out of text.
            described.update(added_tokens=[], padding=None, truncation=None)
            plain: Any = Tokenizer.from_str(json.dumps(described))
        except OSError:
            raise
        except Exception as error:  # tokenizers 0.23 raises nothing narrower
            problem = f"{type(error).__name__}: {error}"
            raise ValueError(f"not a Hugging Face tokenizer.json ({problem})") from error
        self._plain = plain.compile() if hasattr(plain, "compile") else plain
        self._controls: dict[str, Ids] = {text: (each,) for text, each in control_ids.items()}
        self._history = History(control_ids)
        self._path = os.path.abspath(tokenizer) if is_path else None
        self._cache = IdCache(int(cache_bytes))

    def __copy__(self) -> PromptTokenizer:
        """A tokenizer with an empty cache of its own, at almost no cost."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache=IdCache(self._cache.size))
        return twin

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The `Vocabulary` of the same tokenizer, for a parser. It is built at first use."""
        added = [{"id": each, "content": text} for text, (each,) in self._controls.items()]
        model = {"vocab": self._plain.get_vocab()}
        vocabulary = vocabulary_from_json({"added_tokens": added, "model": model})
        vocabulary.table.path = self._path  # where another process finds it for a pickled parser
        return vocabulary

    def encode(self, segments: Iterable[Segment], *, cache_salt: str | None = None) -> list[int]:
        """The ids of what `encode_segments` returned."""
        if isinstance(segments, str):
            raise TypeError(
                "pass the result of encode_segments: a str cannot tell text from markers"
            )
        return join_ids(self._encode_each(list(segments), cache_salt))

    def render(
        self,
        messages: Objects,
        thinking_mode: ThinkingMode,
        *,
        cache_salt: str | None = None,
        **options: Unpack[Options],
    ) -> RenderedPrompt:
        """The ids of a conversation, with a loss mask. `options` are those of `encode_segments`."""
        layout = lay_out(*read_conversation(messages, thinking_mode, **options), notes_origins=True)
        segments = to_segments(layout.fragments)
        parts = self._encode_each(segments, cache_salt)
        ids = join_ids(parts)

        def token_sizes(start: int, end: int) -> list[int]:
            # Byte-level BPE spells a token with one character for each byte.
            return [len(self._plain.id_to_token(each)) for each in ids[start:end]]

        counts = [len(part) for part in parts]
        ends = token_ends(layout.origins, layout.fragments, segments, counts, token_sizes)
        return RenderedPrompt(ids, *label_tokens(layout.origins, ends))

    def bridge(
        self,
        prompt_ids: Sequence[int],
        completion_ids: Sequence[int],
        new_messages: Objects,
        thinking_mode: ThinkingMode,
        *,
        call_ids: Sequence[str] = (),
        cache_salt: str | None = None,
        **options: Unpack[Options],
    ) -> list[int]:
        """The next prompt's ids: a prompt, what was sampled after it, and `new_messages`.

        Only the new messages are tokenized. `options` are those that wrote the prompt. Old
        reasoning is cut out where `render` would leave it out. Results stay in the order given,
        unless `call_ids` lists the ids that the completion's calls were given.
        """
        prompt, completion = _read_ids(prompt_ids), _read_ids(completion_ids)
        has_tools = bool(options.pop("tools", None))
        messages, style, _, _ = read_conversation(new_messages, thinking_mode, **options)
        if style.is_thinking and style.drop_thinking and not (has_tools or style.dialect.is_v32):
            has_tools = self._history.offers_tools(prompt, style, self.encode)
        history = stand_in_history(messages, style, call_ids, has_tools)
        layout = lay_out(messages, style, history, add_bos=False)
        ids = prompt + self._history.closed(prompt, completion)
        if style.is_thinking and not layout.keeps_reasoning(len(history) - 1):
            ids = self._history.without_reasoning(ids)
        ids += self.encode(to_segments(layout.fragments), cache_salt=cache_salt)
        return ids

    def _encode_each(self, segments: list[Segment], salt: str | None) -> list[Ids]:
        try:
            return self._cache.find(segments, self._controls, self._tokenize, salt)
        except KeyError as error:
            problem = f"the tokenizer has no token {error.args[0]}: is it for this dialect?"
            raise ValueError(problem) from None

    def _tokenize(self, texts: list[str]) -> list[Ids]:
        # In 0.23, only a batch lets other threads run, and only the fast one skips offsets.
        encode = getattr(self._plain, "encode_batch_fast", self._plain.encode_batch)
        batch = [each.ids for each in encode(texts, add_special_tokens=False)]
        return [tuple(map(_NUMBERS.setdefault, ids, ids)) for ids in batch]


def _read_ids(ids: Any) -> list[int]:
    if isinstance(ids, (str, bytes)):
        raise TypeError(f"expected token ids, not {type(ids).__name__}")
    return ids if type(ids) is list else as_list(ids)
