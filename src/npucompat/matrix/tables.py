"""Reads typed values from the tables of matrix.toml. Every error names the file, the entry and the fix."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from npucompat.errors import InputError, suggestion

T = TypeVar("T")


class Unquoted(str):
    """Keeps a number with a point as it was typed, so that 2.10 never becomes 2.1."""


class Table:
    def __init__(self, content: object, where: str, known: Iterable[str] | None) -> None:
        """`known` is None for a table whose keys the user chooses."""
        self.where = where
        if not isinstance(content, Mapping):
            raise InputError(f"{where}: this must be a table of keys and values.")
        self.values: dict[str, Any] = {}
        allowed = None if known is None else sorted(known)
        for typed, value in content.items():
            key = typed.strip() if allowed is None else typed.strip().lower().replace("-", "_")
            if allowed is not None and key not in allowed:
                hint = suggestion(key, allowed) or f" The keys are {', '.join(allowed)}."
                raise InputError(f"{where}: unknown key {typed!r}.{hint}")
            if key in self.values:
                raise InputError(f"{where}: {key} is given twice. Remove one.")
            self.values[key] = value

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.where}: {key}: {problem}")

    def _text(self, key: str, value: object, read: Callable[[str], T]) -> T:
        if isinstance(value, Unquoted) or type(value) is int:
            raise self.error(key, f'{value} needs quotes. Write "{value}".')
        if not isinstance(value, str) or "\0" in value:
            raise self.error(key, "this must be text in quotes.")
        try:
            return read(value.strip())
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def text(self, key: str, read: Callable[[str], str] = str, required: bool = False) -> str:
        found = self._text(key, self.values[key], read) if key in self.values else ""
        if required and not found:
            raise self.error(key, f'this is missing. Add {key} = "...".')
        return found

    def texts(self, key: str, read: Callable[[str], T]) -> list[T]:
        """Reads one text, or a list of them."""
        value = self.values.get(key, [])
        return [self._text(key, item, read) for item in (value if isinstance(value, list) else [value])]

    def flags(self, key: str) -> list[bool]:
        value = self.values.get(key, [])
        found = value if isinstance(value, list) else [value]
        if not all(isinstance(item, bool) for item in found):
            raise self.error(key, "write true or false, without quotes.")
        return found

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(value := self.values.get(key, default), bool):
            raise self.error(key, "write true or false, without quotes.")
        return value

    def number(self, key: str, default: float) -> float:
        value = self.values.get(key, default)
        if not (isinstance(value, Unquoted) or type(value) in (int, float)) or not 0 <= float(str(value)) < 1e30:
            raise self.error(key, "write a number that is not negative, without quotes.")
        return float(value)

    def table(self, key: str, known: Iterable[str] | None, name: str = "") -> "Table":
        return Table(self.values.get(key, {}), f"{self.where}: {name or f'[{key}]'}", known)

    def entries(self, key: str, known: Iterable[str]) -> list["Table"]:
        value = self.values.get(key, [])
        if not isinstance(value, list):
            raise self.error(key, f"write [[{key}]], with two pairs of brackets.")
        return [Table(item, f"{self.where}: [[{key}]] {number}", known) for number, item in enumerate(value, 1)]
