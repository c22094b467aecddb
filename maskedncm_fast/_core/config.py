"""The base of each method's settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from .errors import InputError, check_choice, suggestion

C = TypeVar("C", bound="Config")


@dataclasses.dataclass(frozen=True)
class Config:
    """Subclasses are frozen dataclasses that check their fields in `__post_init__`."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def preset(cls: type[C], name: str, /, **changes: Any) -> C:
        """The named settings ("default", or a key of `PRESETS`), with any changes."""
        check_choice("preset", name, ["default", *cls.PRESETS])
        known = [field.name for field in dataclasses.fields(cls)]
        for setting in changes:
            if setting not in known:
                hint = suggestion(setting, known)
                raise InputError(f"{cls.__name__} has no setting {setting!r}. {hint}")
        return cls(**{**cls.PRESETS.get(name, {}), **changes})

    @classmethod
    def resolve(cls: type[C], config: Any) -> C:
        """What a job's `config` argument means: None, a preset's name, or an instance."""
        if config is None or isinstance(config, str):
            return cls.preset(config or "default")
        if not isinstance(config, cls):
            raise InputError(
                f"This method takes a {cls.__name__} or a preset's name as `config`, not a "
                f"{type(config).__name__}. Change `config` or `method`."
            )
        return config
