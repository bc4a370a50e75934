"""Stand-ins for diffusers' classes read the same files, and spare a solve the seconds that importing it takes."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self


class Config(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class StandIn:
    """It takes a stored config only if that has exactly the `stock` settings, and any values for the `free` ones."""

    config_name: ClassVar[str] = "config.json"
    stock: ClassVar[Mapping[str, Any]]
    free: ClassVar[tuple[str, ...]]

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def takes(cls, config: Mapping[str, Any]) -> bool:
        others = {name: value for name, value in config.items() if name not in cls.free and name[0] != "_"}
        return others == cls.stock and all(name in config for name in cls.free)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(Config(config))
