"""What a held text means, given the tools. Syntax is repaired, never meaning.

`walk.recover` is the way in. It walks the prose and hands each block to `blocks`, which reads each
call in one of two ways: `repaired` takes every marker for markup, and `exact` repairs nothing but
lets a value quote. `tags` reads a damaged tag, and `values` says where a value ends.

Nothing here outlives a call of `recover`, and positions count from the start of the held text.
"""
