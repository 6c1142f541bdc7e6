"""Exceptions with fields, so that no caller has to parse a message.

A message that names a parameter or a function is a template string with a `Parameter`
or `Function` field. Python users see the Python name, and the command line substitutes
its own option::

    raise InputError(t"3 ids have no label. Pass {Parameter('missing', 'drop')}.")
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any

from .atomic import StrPath

type Message = str | Template

MAX_ID_CHARACTERS = 200


@dataclass(frozen=True)
class Parameter:
    """A reference to a parameter, shown as ``name`` or ``name=value``."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Function:
    """A reference to a public function or class."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PythonAdvice:
    """A remedy that exists only in the Python API. The command line omits it."""

    text: str

    def __str__(self) -> str:
        return self.text


def render_message(
    message: Message, substitute: Callable[[object], object] = lambda field: field
) -> str:
    """Format a message, with ``substitute(field)`` for each field.

    A field that is itself a template or an `InputError` is rendered recursively.
    """

    def render_part(part: str | Interpolation) -> str:
        if isinstance(part, str):
            return part
        value = part.value.message if isinstance(part.value, InputError) else part.value
        if isinstance(value, Template):
            return render_message(value, substitute)
        return format(convert(substitute(value), part.conversion), part.format_spec)

    return message if isinstance(message, str) else "".join(map(render_part, message))


class InputError(ValueError):
    """Invalid input. ``message`` keeps its fields for `render_message`."""

    def __init__(self, message: Message) -> None:
        super().__init__(render_message(message))
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call a subclass's constructor with the rendered message.
        return type(self).__new__, (type(self), *self.args), vars(self)


class FileError(InputError):
    """Invalid content of a file, with the line number and utterance id if known."""

    def __init__(
        self,
        path: StrPath,
        line: int | None,
        problem: Message,
        utterance_id: str | None = None,
    ) -> None:
        location = os.fspath(path)
        if line is not None:
            location += f", line {line}"
        if utterance_id is not None:
            location += f", utterance {utterance_id[:MAX_ID_CHARACTERS]!r}"
        super().__init__(t"{location}: {problem}")
        self.path, self.line = path, line
        self.problem, self.utterance_id = problem, utterance_id


class MemoryEstimateError(MemoryError):
    """A job was refused because its estimated memory exceeds the machine's."""
