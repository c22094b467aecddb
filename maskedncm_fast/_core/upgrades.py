"""Brings an object that an earlier release saved up to this release's class.

A step is listed under the object's tag. It gets the stored fields and, for a network, its
`state_dict`, and changes them in place. It runs on every file, and leaves a current one alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

Upgrade = Callable[[dict[str, Any], dict[str, Any]], None]


def _trained_network(fields: dict[str, Any], state: dict[str, Any]) -> None:
    """It held a torch module, and no table noise. Its mechanisms' step supplies that."""
    if (module := fields.pop("module", None)) is not None:
        weights = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
        fields.update(sizes=module.arguments(), weights=weights, table_noise=None)


def _attention_mechanisms(fields: dict[str, Any], state: dict[str, Any]) -> None:
    """The table noise that the first release drew on each load. This must never change."""
    config, networks = fields["config"], list(fields["networks"])
    for place, network in enumerate(networks):
        if network.table_noise is None:
            shape = len(network.variables), config.table_draws, config.noise_size
            ranks = np.random.default_rng([fields["run"].seed, 2]).random(shape).argsort(1)
            noise = ((ranks + 0.5) / config.table_draws).astype(np.float32)
            networks[place] = replace(network, table_noise=noise)
    fields["networks"] = tuple(networks)


def _attention_config(fields: dict[str, Any], state: dict[str, Any]) -> None:
    fields.setdefault("held_out", 0.0)  # as the network was trained then


UPGRADES: dict[str, Upgrade] = {
    "trained_network": _trained_network,
    "attention_mechanisms": _attention_mechanisms,
    "attention_config": _attention_config,
}
