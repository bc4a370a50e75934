"""Typed settings, as recipes spell them."""

import pkgutil
import shlex
import sys
from collections.abc import Callable, Collection
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Plugin(Settings):
    """Settings whose `kind` picks their class.

    Tasks, models and objectives are each a family, whose base class names a `home` package. There the kind "two-words"
    is the class `TwoWords` of the module `two_words`. The kind "module:Class" is a class of the user's own. An
    installed package can register kinds as entry points of the groups `path_fast.tasks`, `.models` and `.objectives`.

    Importing a module runs it. So stored settings are validated with a context, whose "trusted" lists the only kinds
    "module:Class" that may be imported besides registered ones.
    """

    home: ClassVar[str]
    subpackages: ClassVar[tuple[str, ...]] = ()  # of `home`, whose modules count as its own
    kind: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, given: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        if "home" in vars(cls) and isinstance(given, dict):
            member = cls._member(str(given.get("kind", "")), (info.context or {}).get("trusted"))
            return member.model_validate(given, context=info.context)
        return validate(given)

    @classmethod
    def _member(cls, kind: str, trusted: Collection[str] | None) -> type["Plugin"]:
        name = kind if ":" in kind else cls._built_in(kind)
        if ":" in kind or not name:
            points = entry_points(group=f"path_fast.{cls.home.rpartition('.')[2]}")
            if registered := [point.value for point in points if kind in (point.name, point.value)]:
                name = registered[0]
            elif ":" not in kind:
                raise ValueError(f"there is no {cls.__name__.lower()} of kind {kind!r}")
            elif trusted is not None and kind not in trusted:
                raise ValueError(
                    f"the stored kind {kind!r} names code to run. If you trust that code, allow it with "
                    f"--trust {shlex.quote(kind)} in eval, diagnose, paint or portrait, or make it an entry point"
                )
        try:
            member = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"there is no {cls.__name__.lower()} of kind {kind!r} ({error})") from None
        if not (isinstance(member, type) and issubclass(member, cls)) or member is cls:
            raise ValueError(f"{kind!r} is not a subclass of {cls.__name__}")
        return member

    @classmethod
    def _built_in(cls, kind: str) -> str:
        """As "module:Class", or empty."""
        module, folder = kind.replace("-", "_"), Path(sys.modules[cls.home].__path__[0])
        for place in ((), *((name,) for name in cls.subpackages)):
            if module in (each.name for each in pkgutil.iter_modules([str(folder.joinpath(*place))])):
                return f"{'.'.join([cls.home, *place, module])}:{kind.title().replace('-', '')}"
        return ""
