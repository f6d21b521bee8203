"""Defines the public names of dtypes and operators, and their usual spellings."""

from npucompat.errors import suggestion

# What the user adds belongs to these families.
USER_OPERATORS, USER_TESTS = "user", "your tests"
# The collectives are this family, and their names begin with it.
DISTRIBUTED = "distributed"
# The ids of the user's tests have the first as their dtype. The second labels a file that cannot be imported.
NO_DTYPE, IMPORT = "any", "import"
# A workload's gap is filed under this name if it may hide calls of any operator.
PROGRAM = "program"
DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool", "complex64")
FLOATS = DTYPES[:4]
_DTYPE_ALIASES = {
    "fp32": "float32", "float": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16",
    "fp64": "float64", "double": "float64", "long": "int64", "int": "int32", "cfloat": "complex64",
}  # fmt: skip


def dtype_name(text: str) -> str:
    name = text.strip().lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise ValueError(
            f"there is no dtype {text!r}.{suggestion(name, DTYPES) or ' They are ' + ', '.join(DTYPES) + '.'}"
        )
    return name


def operator_name(text: str) -> str:
    name = text.strip()
    for prefix in ("torch_npu.", "torch.", "nn.functional.", "F.", "Tensor."):
        name = name.removeprefix(prefix)
    # A test file's row keeps the case of its path.
    return name if name.endswith((".py", "*")) else name.lower()
