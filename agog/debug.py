"""Debugging tools: printing and calling Python from compiled code, finding NaNs, and agog's counters."""

from agog.frontend.debugging.host_calls import callback, print
from agog.frontend.debugging.numerics import check_numerics
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.settings import stats

__all__ = ["callback", "check_numerics", "print", "stats"]

_publish(globals())
