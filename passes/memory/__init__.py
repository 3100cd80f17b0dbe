"""Takes the `kernel` dialect to the `buffer` dialect.

`bufferize.py` gives each result a new buffer, in the layout that `layouts.py` picks. `buffer_reuse.py` then
merges buffers, and `workspace.py` packs the temporaries. `inplace.py` runs earlier, before lowering, and
orders updates so that they can reuse their operand's buffer.
"""
