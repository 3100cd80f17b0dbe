"""Count the ops in a forward and a backward pass, with an op callback."""

from collections import Counter

import agog as ag

counts: Counter[str] = Counter()
weights, x = ag.random.normal((4, 4)), ag.random.normal((8, 4))

with ag.op_callback(lambda op_type, inputs, attrs, outputs, **names: counts.update([op_type])):
    ag.grad(lambda w: ag.mean(ag.tanh(ag.tanh(x @ w) @ w)))(weights)

for op_type, count in counts.most_common():
    print(f"{count:3}  {op_type}")
