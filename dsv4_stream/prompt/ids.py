"""Segments to token ids, so that no text that a user typed becomes a control token."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from dsv4_stream._support.arrays import as_list
from dsv4_stream.format.dialects import ThinkingMode
from dsv4_stream.format.json_text import mend_surrogates
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.vocabulary import Vocabulary, vocabulary_from_spellings
from dsv4_stream.prompt.bridge import HistoryEditor, stand_in_history, without
from dsv4_stream.prompt.cache import IdCache, Ids, join_ids
from dsv4_stream.prompt.encode import Objects, Options, read_conversation
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.layout import Layout
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.origins import NO_MESSAGE, label_tokens, token_ends
from dsv4_stream.prompt.render import lay_out

if TYPE_CHECKING:
    from typing_extensions import Unpack

# One object for each id seen, so that a cached id takes 8 bytes, and none is made to return it.
_NUMBERS: dict[int, int] = {}


@dataclass(frozen=True)
class RenderedPrompt:
    """A prompt's ids, and for each of them where it comes from.

    Attributes:
        ids: The token ids.
        message_indices: The message in which each token starts. It is -1 for BOS, the effort,
            an added system message and the last header. An earlier header is its answer's.
        sampled: The loss mask: whether each token is the model's own output. EOS is; a header
            is not, nor is an answer with `"weight": 0`.
        answer_index: The index that `bridge` gives to a completion of this prompt.
    """

    ids: list[int]
    message_indices: list[int]
    sampled: list[bool]
    answer_index: int = 0


class PromptTokenizer:
    """Makes prompt ids in which nothing that a user typed is a control token.

    Build one and share it, between threads too. It needs `tokenizers`, 0.23 or 1.0.

    Args:
        tokenizer: The path of a `tokenizer.json`, or a loaded tokenizer of `tokenizers` or
            `transformers`, which is not changed.
        cache_bytes: The most memory for the ids of recent texts. 0 keeps none.

    Raises:
        OSError: The file cannot be read.
        ValueError: It is not a Hugging Face tokenizer.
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
            described.update(added_tokens=[], padding=None, truncation=None, post_processor=None)
            plain: Any = Tokenizer.from_str(json.dumps(described))
        except OSError:
            raise
        except Exception as error:  # tokenizers 0.23 raises nothing narrower
            problem = f"{type(error).__name__}: {error}"
            raise ValueError(f"not a Hugging Face tokenizer.json ({problem})") from error
        self._plain = plain.compile() if hasattr(plain, "compile") else plain
        self.controls: dict[str, Ids] = {text: (n,) for text, n in control_ids.items()}  # internal
        self._history = HistoryEditor(control_ids)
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
        controls = {each: text for text, (each,) in self.controls.items()}
        vocabulary = vocabulary_from_spellings(self._plain.get_vocab(), controls)
        vocabulary.table.path = self._path  # where another process finds it for a pickled parser
        return vocabulary

    def encode(self, segments: Iterable[Segment], *, cache_salt: str | None = None) -> list[int]:
        """Tokenize the segments of `encode_segments` or of a request.

        Args:
            segments: The prompt.
            cache_salt: Names a tenant. Text sent under one salt is never a cache hit under
                another, so timing cannot show what another tenant has sent.

        Returns:
            The ids.

        Raises:
            ValueError: The tokenizer lacks a control token of the prompt's dialect.
        """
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
        """Write and tokenize a conversation.

        It takes the arguments of `encode_messages`, and the `cache_salt` of `encode`.

        Returns:
            The ids, with a loss mask and the message of each.

        Raises:
            PromptError: A message or an option cannot be written.
            ValueError: The tokenizer lacks a control token of the dialect.
        """
        read = read_conversation(messages, thinking_mode, **options)
        ids, indices, sampled = self._label(lay_out(*read, notes_origins=True), cache_salt)
        return RenderedPrompt(ids, indices, sampled, _answer_index(read.messages))

    # fmt: off
    @overload
    def bridge(
        self, prompt_ids: RenderedPrompt, completion_ids: Sequence[int], new_messages: Objects,
        thinking_mode: ThinkingMode, *, call_ids: Sequence[str] = (),
        cache_salt: str | None = None, **options: Unpack[Options],
    ) -> RenderedPrompt: ...
    @overload
    def bridge(
        self, prompt_ids: Sequence[int], completion_ids: Sequence[int], new_messages: Objects,
        thinking_mode: ThinkingMode, *, call_ids: Sequence[str] = (),
        cache_salt: str | None = None, **options: Unpack[Options],
    ) -> list[int]: ...
    # fmt: on
    def bridge(
        self,
        prompt_ids: RenderedPrompt | Sequence[int],
        completion_ids: Sequence[int],
        new_messages: Objects,
        thinking_mode: ThinkingMode,
        *,
        call_ids: Sequence[str] = (),
        cache_salt: str | None = None,
        **options: Unpack[Options],
    ) -> RenderedPrompt | list[int]:
        """Make the next prompt, and keep the sampled ids as they are.

        Only the new messages are tokenized. Old reasoning is cut out where `render` leaves it out.

        Args:
            prompt_ids: The last prompt, as a `RenderedPrompt` or as bare ids.
            completion_ids: What was sampled. Anything after its first EOS is left out. If it has
                none, it gets the `</think>` and EOS that it lacks, which do not count as sampled.
            new_messages: What the model is told next.
            thinking_mode: As for the last prompt. So are the `options`.
            call_ids: The ids that you gave the completion's calls, to put results in their order.
            cache_salt: As for `encode`.

        Returns:
            The next prompt, in the same form as `prompt_ids`.

        Raises:
            PromptError: A message or an option cannot be written.
        """
        last = prompt_ids if isinstance(prompt_ids, RenderedPrompt) else None
        prompt = _read_ids(prompt_ids if last is None else last.ids)
        has_tools = bool(options.pop("tools", None))
        messages, style, _, _ = read_conversation(new_messages, thinking_mode, **options)
        if style.is_thinking and style.drop_thinking and not (has_tools or style.dialect.is_v32):
            has_tools = self._history.offers_tools(prompt, style, self.encode)
        history = stand_in_history(messages, style, call_ids, has_tools)
        layout = lay_out(messages, style, history, add_bos=False, notes_origins=last is not None)
        completion, closers = self._history.close(prompt, _read_ids(completion_ids))
        ids = [*prompt, *completion, *closers]
        drops = style.is_thinking and not layout.keeps_reasoning(len(history) - 1)
        cuts = self._history.reasonings(ids) if drops else []
        ids = without(ids, cuts)
        if last is None:
            ids += self.encode(to_segments(layout.fragments), cache_salt=cache_salt)
            return ids

        indices = list(last.message_indices)
        answer = last.answer_index or max(indices, default=-1) + 1
        while indices and indices[-1] == NO_MESSAGE:  # the header now has its answer
            indices.pop()
        indices += [answer] * (len(prompt) + len(completion) + len(closers) - len(indices))
        sampled = last.sampled + [True] * len(completion) + [False] * len(closers)
        for _, end in cuts:
            sampled[end] = False  # this `</think>` is now a header's
        new_ids, new_indices, new_sampled = self._label(layout, cache_salt)
        new_indices = [each if each == NO_MESSAGE else answer + 1 + each for each in new_indices]
        indices, sampled = (
            without(indices, cuts) + new_indices,
            without(sampled, cuts) + new_sampled,
        )
        return RenderedPrompt(ids + new_ids, indices, sampled, answer + 1 + _answer_index(messages))

    def _label(self, layout: Layout, salt: str | None) -> tuple[list[int], list[int], list[bool]]:
        segments = to_segments(layout.fragments)
        parts = self._encode_each(segments, salt)
        ids = join_ids(parts)

        def token_sizes(start: int, end: int) -> list[int]:
            # Byte-level BPE spells a token with one character for each byte.
            return [len(self._plain.id_to_token(each)) for each in ids[start:end]]

        counts = [len(part) for part in parts]
        ends = token_ends(layout.origins, layout.fragments, segments, counts, token_sizes)
        return ids, *label_tokens(layout.origins, ends)

    def _encode_each(self, segments: list[Any], salt: str | None) -> list[Ids]:
        try:
            return self._cache.find(segments, self.controls, self._tokenize, salt)
        except KeyError as error:
            problem = f"the tokenizer has no token {error.args[0]}: is it for this dialect?"
            raise ValueError(problem) from None

    def _tokenize(self, texts: list[str]) -> list[Ids]:
        # In 0.23, only a batch lets other threads run, and only the fast one skips offsets.
        encode = getattr(self._plain, "encode_batch_fast", self._plain.encode_batch)
        whole = [mend_surrogates(text) for text in texts]
        batch = [each.ids for each in encode(whole, add_special_tokens=False)]
        return [tuple(map(_NUMBERS.setdefault, ids, ids)) for ids in batch]


def _answer_index(messages: list[Message]) -> int:
    if not messages:
        return 0
    is_prefill = messages[-1].role == "assistant" and not messages[-1].has_eos
    return messages[-1].index + (not is_prefill)


def _read_ids(ids: Any) -> list[int]:
    if isinstance(ids, (str, bytes)):
        raise TypeError(f"expected token ids, not {type(ids).__name__}")
    return ids if type(ids) is list else as_list(ids)
