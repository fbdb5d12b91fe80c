"""Real engines on loopback, with a script in place of the model.

`engine.py` is the test's side. `play.py` is what both engines do with a script, in their own
processes, where `vllm_worker.py` and `sglang_server.py` run it.
"""
