"""The format of pickles, and the way from older formats to the current one."""

import pickle
from typing import Any

FORMAT_VERSION = 2
KEY = "_format_version"  # version 1 has none


class Versioned:
    """An object whose pickle holds its attributes and the version of their format."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(KEY, 1)
        if version > FORMAT_VERSION:
            raise pickle.UnpicklingError(
                f"This {type(self).__name__} was pickled in format {version} by a newer fastkmeans, and this one reads "
                f"formats up to {FORMAT_VERSION}. Upgrade fastkmeans to open it."
            )
        self._restore(state, version)

    def _restore(self, state: dict[str, Any], version: int) -> None:
        """A class whose attributes have changed since `version` brings them up to date here."""
        vars(self).update(state)
