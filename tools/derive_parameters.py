"""Lists the parameters of each function that Python can call in the installed torch and torch_npu.

    python tools/derive_parameters.py > src/npucompat/suite/arguments/parameters.txt

The suite reads that file and never the installed torch, so that every combination gets the same cases.
"""

import importlib.metadata
import inspect
import math
import re
from collections import defaultdict
from pathlib import Path

import torch
import torch_npu
import torchgen
import yaml

HOMES = {
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch.nn.functional": torch.nn.functional,
    "torch._C._nn": torch._C._nn,
    "torch.fft": torch.fft,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
}
# A factory's `out=` overload takes these from the tensor that it is given.
TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# No declaration can pass these.
NOT_DECLARABLE = re.compile(r"Dimname|Storage|Stream")
NOT_CALLED_BY_PROGRAMS = re.compile(r"backward$|^_?(cudnn|miopen|mkldnn|mps|sparse|nested|test|fbgemm|cslt|cufft|sym)_")


def kind_of(argument):
    text = str(argument.real_type).replace("SymInt", "int").replace("number", "Scalar")
    optional = text.startswith("Optional[")
    listed = f"[{argument.N or ''}]" if "List[" in text else ""
    return re.findall(r"\w+", text)[-1] + listed + "?" * optional


def written(name, kind, default=inspect.Parameter.empty):
    if default is inspect.Parameter.empty:
        return f"{name}:{kind}"
    is_plain = isinstance(default, (bool, int, float, str, list, tuple))
    return f"{name}:{kind}={repr(default).replace(' ', '') if is_plain and default != math.inf else None}"


def words_of_schema(schema):
    words = []
    for argument in (one for one in schema.arguments if not one.is_out):
        if argument.kwarg_only and "*" not in words:
            words.append("*")
        default = [argument.default_value] if argument.has_default_value() else []
        words.append(written(argument.name, kind_of(argument), *default))
    return words


def overloads(schemas):
    """Yields the words of each overload. `out` ends those that have an `out=` form."""

    def operands(schema):
        own = (one for one in schema.arguments if not one.is_out and one.name not in TENSOR_OPTIONS)
        return [(one.name, kind_of(one)) for one in own]

    with_out = [schema for schema in schemas if any(argument.is_out for argument in schema.arguments)]
    for schema in schemas:
        if schema not in with_out:
            yield [*words_of_schema(schema), *["out"] * (operands(schema) in map(operands, with_out))]


def words_of_python(function):
    # max_pool2d and its like hide their parameters behind a switch on `return_indices`.
    while switch := torch._jit_internal.boolean_dispatched.get(function):
        function = switch["if_false"]
    words, parameters = [], inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return None
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if name not in ("out", "_stacklevel"):
            words.append(written(name, "bool" if type(parameter.default) is bool else "any", parameter.default))
    return [*words, *["out"] * ("out" in parameters)]


def native_schemas():
    """Returns the schemas by name, and by whether they are methods of Tensor."""
    source = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    found = defaultdict(list)
    for entry in yaml.load(source.read_bytes(), yaml.CSafeLoader):
        if not NOT_DECLARABLE.search(entry["func"]):
            schema = torch._C.parse_schema(entry["func"])
            for variant in entry.get("variants", "function").split(", "):
                found[schema.name, variant == "method"].append(schema)
    return found


def signatures():
    """Yields a dotted path and the words of one of its overloads."""
    native = native_schemas()
    for home, module in HOMES.items():
        for name in dir(module):
            function = inspect.getattr_static(module, name, None)
            if NOT_CALLED_BY_PROGRAMS.search(name) or not inspect.isroutine(function):
                continue
            if not inspect.isfunction(function):
                own = overloads(native[getattr(function, "__name__", ""), module is torch.Tensor])
                yield from ((f"{home}.{name}", words) for words in own)
            elif not name.startswith("_") and (words := words_of_python(function)):
                yield f"{home}.{name}", words
    for name in dir(torch_npu):
        if name.startswith("npu_") and (packet := getattr(torch.ops.npu, name, None)):
            # The overload `out` repeats the parameters of the usual one.
            schemas = [getattr(packet, overload)._schema for overload in packet.overloads() if overload != "out"]
            yield from ((f"torch_npu.{name}", words) for words in overloads(schemas))


def main():
    paths = defaultdict(dict)
    for path, words in signatures():
        paths[" ".join(words)][path] = None
    print(f"# tools/derive_parameters.py wrote this from torch_npu {importlib.metadata.version('torch_npu')}.")
    print("# A line has the functions that share a signature, and its parameters as name:type=default.")
    print(*sorted(f"{','.join(own)} {words}".strip() for words, own in paths.items()), sep="\n")


if __name__ == "__main__":
    main()
