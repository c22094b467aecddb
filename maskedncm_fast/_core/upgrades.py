"""Brings an object that an earlier release saved up to this release's class.

A step is listed under the object's tag. It gets the stored fields and, for a network, its
`state_dict`, and changes them in place. It runs on every file, and leaves a current one alone.
"""

from collections.abc import Callable
from typing import Any

Upgrade = Callable[[dict[str, Any], dict[str, Any]], None]
UPGRADES: dict[str, Upgrade] = {}
