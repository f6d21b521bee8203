"""Holds the patterns that read a query. The page uses them too, so each must mean the same in JavaScript.

All ignore letter case, and their `\\w` is ASCII.
"""

_LETTER = r"\w\u00c0-\u1fff\u3040-\ud7ff"
_OPERATOR = r"(?:\*\*|//|<<|>>|[-+*/%@&|^])=?|[<>=!]=|[<>~]"
_TELLING = r"aclnn\w+|(?:aten|npu|torchvision|quantized)::\w+(?:\.\w+)?"
_ERROR = r"error|fail|warning|traceback|could not|support|implement|报错|失败|不支持"
# What follows one of these is no method of a tensor.
_NAMESPACE = (
    r"(?:torch\w*|nn|f|functional|aten|npu|tensor|linalg|special|fft|sparse|masked|signal|optim|autocast|distributed"
    r"|dist(?=\.(?:all_|reduce|broadcast|gather|scatter|i?send|i?recv|batch_|barrier))|init|np|numpy|math|tf|jnp|ops)\."
)
_BUILTIN = (
    r"len|range|int|float|bool|str|list|tuple|dict|set|min|max|sum|abs|round|any|all|zip|map|enumerate|isinstance"
    r"|getattr|hasattr|print|super|type|slice|sorted|reversed|if|elif|in|and|or|not|return|else"
)
# These ask a tensor about itself, or set up a model. They reach no operator.
_NO_OPERATOR = (
    r"size|dim|ndimension|numel|nelement|stride|element_size|data_ptr|is_\w+|detach|requires_grad_|append|extend|get"
    r"|items|keys|values|parameters|eval|train|register_buffer|finfo|iinfo|device|no_grad|inference_mode"
    r"|backward|step|zero_grad|Parameter\w*|Buffer|Sequential|Module\w*"
)
_FILLER = (
    r"a|an|the|is|are|does|do|can|i|use|of|on|in|and|or|with|for|works?|supports?|supported|ops?|operators?"
    r"|npu|ascend\w*|(?:910|310|950)\w+"
)
# The arguments of these are sizes and settings, so their arithmetic is Python's own.
_TAKES_SIZES = (
    r"(?<![\w.])(?:(?:torch\.)?nn\.\w+|torch\.(?:zeros|ones|empty|full|eye|arange|rand\w*))"
    r"|(?<!torch)\.(?:view|reshape|expand|repeat|unflatten|split|new_\w+)"
)
_ARGUMENTS = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\)){1,300}"
_DTYPE = r"(?:fp|bf|float|u?int)(?:8|16|32|64)"
_CALL = r"[\w\])]\("
_CODE = rf"[\w\])] ?(?:[-+*/@|&]?=)(?!=)|\breturn\b|[)\]] ?(?:{_OPERATOR})|(?:{_OPERATOR}) ?[\w.]*[(\[]"

# Where the first pattern occurs in a query, each match of the second is replaced. Only the names are left in the end.
CLEANING = (
    (rf"^(?=[\s\S]*?(?:{_TELLING}))(?=[\s\S]*?(?:{_ERROR}))", rf"[\s\S]*?({_TELLING}|$)", r"\1,"),
    (r"(?:error|warning): ", r"(?<![\w.])[a-z]+(?![\w(]|\.\w)", ","),
    # These are a prompt, a comment, the marks of a list, and a string among the arguments.
    ("", r"^\s*>>>|#.*|->|^\s*[(\[]", " "),
    (r"^\s*[-*] ", r"(?:^|\s)[-*] ", ","),
    (_CALL, r"\"[^\"\n]*\"|'[^'\n]*'", "0"),
    # Chinese puts no spaces between a name and the words around it.
    ("", r"(?<!求)和|(?<!逻辑|按位)[与或]|以及", ","),
    ("", "请问|是否|支不支持|不?支持|能不能用|能用|可以用|算子|昇腾上?|的|[吗呢]", ","),
    ("", r"(?<=\w) (?:layers?|function|activation)(?![\w(-]| norm)", ","),
    ("", r"\b(linear|cross) attention\b", r"\1_attention"),
    ("", r"(?<![\w.])\d+(?:\.\d*)?(?:e[-+]?\d+)?(?!\w)", "0"),
    # These signs have one operand, and a slash may part two names.
    ("", r"([(\[,=:]\s*|\*\*\s*|[*/]\s+)(?:[-+]|\*\*?)(?=[\w.(])", r"\1"),
    (r"^[^=(]*$", r"(?<=\w\w)/(?=[a-z]\w)(?![\w/]*\.py)", ","),
    # A layer of the model is called by a name of the model's own, and other libraries run on the CPU.
    ("", rf"(?<![\w.])(?:self\.\w+|(?:np|numpy|math|os|logger)\.[\w.]+)\(|\.(?:{_NO_OPERATOR})\(", " 0("),
    ("", rf"(?<![\w.])(?:(?:torch|nn)\.)*(?:torch|nn) 0\(|(?<=[\s\S])(?<![\w.])(?:{_BUILTIN})\(", " 0("),
    ("", rf"({_TAKES_SIZES})\({_ARGUMENTS}\)", r"\1()"),
    ("", rf"(?<![\w.])(?!{_NAMESPACE})[\w.]*(\.\w+\()", r"0 \1"),
    # Brackets after a tensor are operators too.
    ("", r"(?<![\w.])[\w.]*\.shape\[", "0("),
    ("", r"(?<=[\w)\]])\[([^\[\]]*)\](?= ?[-+*/]?=(?!=))", r" []= (\1)="),
    ("", r"(?<=[\w)\]])\[(?=[^\[\]]*(?::|\.\.\.|None))", " [:] ["),
    (r"^\s*\w+\[[^\[\]]*\]\s*$", r"\w+\[", " [] ["),
    (r"\[:\]|\[\]=", r"(?<![\w.])[\w.]+(?= \[[:\]])", "0"),
    # In code, a name that is not called is a variable.
    (_CODE, r"(?<![\w.])(?!(?:torch\.nn|nn|f|torch_npu)\.)[\w.]+(?![\w.(])(?<!\.T)(?<!\.mT)", "0"),
    ("", rf"(?<![\w.])\w(?= ?(?:{_OPERATOR})(?!\w\w))|(?<=[-+*/%@&|^<>=~] )\w(?![\w.])", "0"),
    ("", rf"(?<![\w.-])(?:(?:in|with) bfloat16|{_DTYPE}|(?:{_FILLER})(?! logits| indices))(?![\w.:(-])", ","),
)  # fmt: skip

# A query falls into files of tests, names, operators, and single signs.
TOKEN = (
    rf"\b[\w./-]{{1,200}}\.py\b|\[:?\]=?|\.?[{_LETTER}]+(?:(?:\.|::|-(?=[a-z]))[{_LETTER}]+)*\(?|{_OPERATOR}"
    r"|[^ \t'\"`]"
)
IS_OPERATOR = rf"^(?:{_OPERATOR}|\[:?\]=?)$"
IS_NAME = rf"^(?![\d.]+\(?$)\.?[{_LETTER}]"
# Between the brackets of a call, only these are names.
IS_NAME_IN_CALL = r"\($|^(?:torch\.nn|nn|f|torch_npu)\.|\.m?T$"
# Only such words may be parts of one name.
IS_WORD = rf"^(?!.*_)[{_LETTER}-]+$"
# After a word that is no name, such a word is not a name of its own: "spectral norm" is not `norm`.
IS_NOUN = (
    r"^(?:norm|normali[sz]ation|loss|attention|attn|conv(?:olution|\dd)?|pool(?:ing)?|embeddings?|align|softmax"
    r"|matmul|mm|linear|dropout|pad(?:ding)?)$"
)
# A kernel's name has no dot and no underscore. Identity is a module too, which calls nothing.
IS_KERNEL = r"^(?!identity$)[a-z\d]+$"
# These do not tell one name from another.
SPELLING = r"[_ ]|-(?=\w)"

# A name is simplified step by step, and the first form that the table has decides.
SIMPLIFYING = (
    (r"^(aten|npu)::", r"\1."),
    (r"^(?:torch\.)?ops\.(?=aten\.|npu\.)", ""),
    (r"^((?:aten|npu)\.\w+)\.\w+$", r"\1"),
    (r"\.(?:tensor|scalar|default|out)$", ""),
    (r"^(?:torch\.)?(?:(?:nn\.)?functional|_c\._nn)\.", "f."),
    (r"^(?:torch|torch_npu)\.", ""),
    (r"^dist\.(?=all_|reduce|broadcast|gather|scatter|i?send|i?recv|batch_|barrier)", "distributed."),
    (rf"^(?!{_NAMESPACE})[\w.]*\.(\w+)$", r"tensor.\1"),
    (r"(?:_backward(?:_data|_input)?|backward\d|getworkspacesize)$", ""),
    (r"_(?:with_indices|forward)$", ""),
    (r"^(?:nn\.)?lazy", "nn."),
    (r"^(?:nn\.)?init\.(?=(?:normal|uniform|zeros|ones|eye)_$)", ""),
    (r"^(?:tensor|aten|npu|nn|f)\.", ""),
    (r"(?<=.)(?:激活函数|激活|函数|运算|操作|层)$", ""),
    (r"normali[sz]ation$", "norm"),
    (r"pooling", "pool"),
    (r"average", "avg"),
)

# A query is read up to so many characters, a name has up to so many words, and gets so many suggestions.
LIMITS = {"characters": 10_000, "words": 6, "near": 5}
