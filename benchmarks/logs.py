"""Generates logs of several kinds for `doctor --log`. Each has one real error, in its middle."""

import itertools
import random
import re
from pydoc_data.topics import topics

ERROR = """\
Traceback (most recent call last):
  File "/app/train.py", line 212, in step
    loss.backward()
RuntimeError: NPU out of memory. Tried to allocate 1.00 GiB (NPU 0; 60.97 GiB total capacity)
"""
# Python's manual is English text that every machine has.
WORDS = re.findall(r"\b[a-z]+\b[,.]?", " ".join(topics.values()))


def _sentence(draw, words):
    return " ".join(
        itertools.chain.from_iterable(WORDS[at : at + 4] for at in draw.choices(range(len(WORDS)), k=words // 4))
    )


def _time(draw):
    return f"01-07 {draw.randrange(24):02}:{draw.randrange(60):02}:{draw.randrange(60):02}"


def statistics(draw):
    return (
        f"(APIServer pid=71) INFO {_time(draw)} [loggers.py:123] Engine 000: Avg prompt throughput: "
        f"{draw.random() * 900:.1f} tokens/s, Running: {draw.randrange(64)} reqs, KV cache usage: {draw.random():.1%}\n"
        f'(APIServer pid=71) INFO:     10.0.0.7:{draw.randrange(65536)} - "POST /v1/completions" 200 OK\n'
    )


def prompts(draw):
    return (
        f"\x1b[1;36m(APIServer pid=71)\x1b[0;0m INFO {_time(draw)} [logger.py:40] Received request "
        f"cmpl-{draw.getrandbits(128):032x}: prompt: '{_sentence(draw, 16)}\\n{_sentence(draw, 12)}'\n"
    )


def training(draw):
    step = draw.randrange(10**6)
    bar = f"{step // 10**4:3}%|{'█' * (step // 10**5):10}| {step}/1000000 [01:02<03:04, {draw.random() * 9:.2f}it/s]\r"
    return f"{bar * 3}{{'loss': {draw.random():.6f}, 'learning_rate': {draw.random() / 1e4:.4e}, 'step': {step}}}\n"


def short_lines(draw):
    return f"step {draw.randrange(10**5)}\n"


def answers(draw):
    return f"{_sentence(draw, 20)}\n"


def cann_log(draw):
    return (
        f"[{draw.choice(['INFO', 'DEBUG'])}] RUNTIME({draw.randrange(10**5)},python):2026-{_time(draw)}"
        f" [stream.cc:{draw.randrange(2000)}]{draw.randrange(10**6)} {draw.choice(WORDS).title()}Task: "
        f"stream_id={draw.randrange(64)}, kernel={draw.choice(WORDS)}_{draw.getrandbits(64):x}, retCode=0\n"
    )


def warnings(draw):
    return f"WARNING {_time(draw)} [sampler.py:88] Request {draw.getrandbits(64):x} was cut: {_sentence(draw, 12)}\n"


def tracebacks(draw):
    lines = ["Traceback (most recent call last):"]
    for name in ("serve", "create", "validate"):
        lines += [f'  File "/app/{name}.py", line {len(name) * 31}, in {name}', f"    return await {name}(request)"]
    lines += [f"ValueError: This model's maximum context length is 4096 tokens, not {draw.randrange(4097, 9999)}."]
    return "".join(f"(APIServer pid=71) ERROR {_time(draw)} [serving.py:222] {line}\n" for line in lines) + statistics(
        draw
    )


KINDS = {
    "a server's statistics": statistics,
    "a server's prompts, all different": prompts,
    "training with progress bars": training,
    "lines of 11 bytes": short_lines,
    "a model's answers, all different and unmarked": answers,
    "CANN's debug log, all different": cann_log,
    "warnings, all different": warnings,
    "a traceback for each request": tracebacks,
}


def write(path, kind, megabytes):
    draw = random.Random(0)
    with path.open("wb") as stream:
        for share, ending in ((0.5, ERROR), (1, "")):
            while stream.tell() < share * megabytes * 10**6:
                stream.write("".join(kind(draw) for _ in range(100)).encode())
            stream.write(ending.encode())
