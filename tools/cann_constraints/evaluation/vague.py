"""Defines the values of which little or nothing is known."""

from enum import Enum


class Vague(Enum):
    UNKNOWN = "anything"
    POSITIVE = "a number above zero, such as an error code"

    __hash__ = object.__hash__


UNKNOWN, POSITIVE = Vague.UNKNOWN, Vague.POSITIVE
