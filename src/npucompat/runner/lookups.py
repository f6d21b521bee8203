"""`python -m npucompat.runner.lookups PIPE REQUEST PACKAGE...`: looks up names, and imports modules, in a combination.

The packages are imported once. Each message on the pipe then tells that the file has a new request. The work is done
in forks, so a crash or a hang costs only the task that caused it.
"""

import importlib
import inspect
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from npucompat import processes
from npucompat.model.inspection import Call, Query, Reply, Request, State
from npucompat.model.notes import HIDDEN_VARIABLE
from npucompat.model.privacy import shortened

_Task = TypeVar("_Task")
_ABSENT = object()
_HUNG = "It had not ended after {:g} s."
_OPEN = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _described(error: BaseException) -> str:
    return shortened(" ".join(f"{type(error).__name__}: {error}".split()), 400)


def _member(parent: object, path: str) -> object:
    """A function can hide the module of the same name, so both are asked."""
    home, _, name = path.rpartition(".")
    for holder in filter(lambda holder: holder is not None, (parent, sys.modules.get(home))):
        if (found := getattr(holder, name, _ABSENT)) is not _ABSENT:
            return found
    if name == "__main__" or (home and (home not in sys.modules or home.startswith("torch.ops"))):
        return _ABSENT
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if error.name != path:
            raise
        return _ABSENT


def _schemas(operator: Any) -> list[Any]:
    if not type(operator).__module__.startswith("torch._ops"):
        return []
    if hasattr(type(operator), "overloads"):
        return [getattr(operator, name)._schema for name in operator.overloads()]
    return [operator._schema] if "_schema" in vars(operator) else []


def _signature_of(schema: Any) -> inspect.Signature:
    """A schema may have a parameter without a default after one with it, and one that is named like a keyword."""
    parameters = []
    for argument in schema.arguments:
        kind = inspect.Parameter.KEYWORD_ONLY if argument.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameter = inspect.Parameter(
            "x", kind, default=None if argument.has_default_value() else inspect.Parameter.empty
        )
        parameter._name = argument.name  # type: ignore[attr-defined]
        parameters.append(parameter)
    return inspect.Signature(parameters, __validate_parameters__=False)


def _signatures(name: str, function: Any) -> list[inspect.Signature]:
    if schemas := _schemas(function):
        return list(map(_signature_of, schemas))
    try:
        signature = inspect.signature(function)
        if not signature.parameters or any(one.kind not in _OPEN for one in signature.parameters.values()):
            return [signature]
    except (TypeError, ValueError):
        pass
    # Most of torch_npu's functions only pass their arguments on to the operator of the same name.
    home, _, last = name.rpartition(".")
    operator = getattr(sys.modules["torch"].ops.npu, last, None) if home == "torch_npu" else None
    return list(map(_signature_of, _schemas(operator)))


def _misfit(signature: inspect.Signature, call: Call) -> str:
    bind = signature.bind_partial if call.is_open else signature.bind
    try:
        bind(*[None] * call.positional, **dict.fromkeys(call.keywords))
    except TypeError as error:
        # `bind` stops at the first fault, and a keyword that is gone tells most.
        takes_any = any(one.kind is inspect.Parameter.VAR_KEYWORD for one in signature.parameters.values())
        gone = [] if takes_any else [name for name in call.keywords if name not in signature.parameters]
        return f"it has no parameter {', '.join(gone)}" if gone else str(error)
    return ""


def _namesake(path: str) -> str:
    """Finds where a name may have moved. If several different things have that name, none is suggested."""
    name = path.rpartition(".")[2]
    root = "torch_npu" if path.startswith(("torch_npu.", "torch.npu.")) else "torch"
    modules = [(home, module) for home, module in list(sys.modules.items()) if home.partition(".")[0] == root]
    found = {
        f"{home}.{name}": vars(module)[name] for home, module in modules if name in getattr(module, "__dict__", ())
    }
    homes = [one for one, member in found.items() if one == f"{getattr(member, '__module__', '')}.{name}"]
    return homes[0] if len(homes) == 1 else ""


def look_up(query: Query) -> Reply:
    found: object = None
    parts = query.name.split(".")
    for path in (".".join(parts[: end + 1]) for end in range(len(parts))):
        if (found := _member(found, path)) is _ABSENT:
            return Reply(State.MISSING, path, namesake=_namesake(path))
    if not query.call or not (signatures := _signatures(query.name, found)):
        return Reply(State.PRESENT)
    misfits = [_misfit(signature, query.call) for signature in signatures]
    positional = tuple(name for name, one in signatures[0].parameters.items() if one.kind in _BY_POSITION)
    return Reply(State.PRESENT, min(misfits, key=len), not all(misfits), () if signatures[1:] else positional)


def _import(module: str) -> Reply:
    importlib.import_module(module)
    return Reply(State.PRESENT)


def _work(do: Callable[[_Task], Reply], tasks: Sequence[_Task], pipe: Connection, parent: int) -> None:
    processes.die_with(parent)
    for task in tasks:
        try:
            reply = do(task)
        # A module may call sys.exit() while it is imported.
        except BaseException as error:
            reply = Reply(State.UNKNOWN, _described(error))
        pipe.send(reply)
    os._exit(0)


def _in_forks(do: Callable[[_Task], Reply], tasks: Sequence[_Task], timeout: float) -> Iterator[Reply]:
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(tasks):
        reading, writing = context.Pipe(duplex=False)
        fork = context.Process(target=_work, args=(do, tasks[done:], writing, os.getpid()))
        fork.start()
        writing.close()
        try:
            while done < len(tasks) and reading.poll(timeout):
                yield reading.recv()
                done += 1
            failure = _HUNG.format(timeout)
        except EOFError:
            fork.join(timeout)
            failure = f"The process died ({processes.ending(fork.exitcode or 0)})."
        fork.kill()
        fork.join()
        if done < len(tasks):
            yield Reply(State.UNKNOWN, failure)
            done += 1


def _imports(modules: list[str], timeout: float) -> Iterator[Reply]:
    """One import can break the next, as pip's does that of setuptools. So one that fails is tried again alone."""
    for index, reply in enumerate(list(_in_forks(_import, modules, timeout))):
        is_final = reply.state is State.PRESENT or not index or reply.detail == _HUNG.format(timeout)
        yield from [reply] if is_final else _in_forks(_import, [modules[index]], timeout)


def main() -> None:
    pipe, file, packages = Connection(int(sys.argv[1])), Path(sys.argv[2]), sys.argv[3:]
    os.set_inheritable(pipe.fileno(), False)
    for hidden in filter(None, (os.environ.get(HIDDEN_VARIABLE), "" if "torch_npu" in packages else "torch_npu")):
        sys.modules[hidden] = None  # type: ignore[assignment]
    for package in packages:
        importlib.import_module(package)
    # The host kills this process when it has no more requests.
    while True:
        pipe.recv_bytes()
        request = msgspec.json.decode(file.read_bytes(), type=Request)
        replies = [*_in_forks(look_up, request.queries, request.timeout), *_imports(request.modules, request.timeout)]
        pipe.send_bytes(msgspec.json.encode(replies))


if __name__ == "__main__":
    main()
