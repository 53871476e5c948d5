"""Each layer declares its own settings, as small subclasses of `Settings`. `config/` gathers them all."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

NO_EFFECT = "no effect on results"
"""A field that is annotated with this only says how work is done, so changing it makes no asset stale."""


def _names(value: object) -> object:
    names = [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
    return list(dict.fromkeys(map(str, names))) if isinstance(names, list) else names


Size = PositiveInt | Literal["all"]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), NO_EFFECT]


class Settings(BaseModel):
    """These are a few settings that are read together. The defaults are those of the `quick` profile.

    A field `size` under the section `holdout` is the setting `holdout.size`, and its docstring is its description.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    section: ClassVar[str] = ""

    @classmethod
    def key(cls, field: str) -> str:
        return f"{cls.section}.{field}" if cls.section else field

    def identity(self) -> dict[str, object]:
        """Give the values that can change a result, by their keys."""
        fields, values = type(self).model_fields, self.model_dump(mode="json")
        return {self.key(name): values[name] for name, field in fields.items() if NO_EFFECT not in field.metadata}
