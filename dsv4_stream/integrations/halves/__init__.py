"""The two halves that engines ask for, with no engine in them.

vLLM and SGLang each parse a reply with two objects that share nothing. The first
(`reasoning.py`) reads up to the end of the reasoning, and hands the raw rest to the
second (`answer.py`). Neither is told why the reply ended, so the plugins keep EOS in
sight: a text that ends in it is a turn that the model finished.
"""

NAME = "dsv4_stream"  # of both halves, in every engine
