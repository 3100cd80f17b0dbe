"""Looking into what agog does."""

from agog.frontend.settings import stats

__all__ = ["stats"]
