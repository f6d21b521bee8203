"""Keeps secrets, and the names of people and machines, out of texts that are stored and published."""

import contextlib
import functools
import getpass
import os
import platform
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec.structs import replace

from npucompat.model.records import Run

_PUBLIC_HOSTS = ("pypi.org", "pytorch.org", "hiascend.com", "github.com", "gitcode.com", "gitee.com")
_LOGIN = re.compile(r"(?<=://)[^\s/]*@")
# A password may hold a slash, which a URL should have escaped.
_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:[^\s@]*@")
_URL = re.compile(r"\b(?P<scheme>[a-zA-Z][\w+]{0,30}://)(?P<host>\[[\da-fA-F:]+\]|[\w.-]*)(?P<rest>[^\s'\"`)\]]*)")
_SECRET_WORDS = (
    r"token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie"
    r"|(?:api|access|private|secret|app|auth|account|licen[cs]e|encryption|signing|master)[_ -]?keys?(?:_?id)?"
)
# These say "secret" only as words of their own. "key" alone is an argument of attention.
_SHORT_WORDS = r"ak|sk|pat|pass|pwd|auth|dsn"
SECRET_LABEL = (
    rf"{_SECRET_WORDS}|(?<![a-z\d])(?:{_SHORT_WORDS})(?=\W{{0,3}}[=:])|(?<=--)(?:{_SHORT_WORDS}|key)"
    r"|(?-i:(?<=[A-Z\d]_)KEY)|密码|密钥|秘钥|口令|令牌"
)
_QUOTE = r"""(?:\\{0,3}['"])"""
_LABEL = rf"(?:{SECRET_LABEL})(?:_?\d{{1,2}}|_value|_str)?"
_BEFORE_SECRET = (
    # A label stands before a value in an assignment, a table, a header or XML. `tiktoken==0.7` is a pin.
    rf"{_LABEL}(?!==\d+\.\d){_QUOTE}?\]?[ \t]{{0,40}}(?:=>|:=|[=:：]|(?<!<secret)>(?=[^<]{{1,200}}</))[ \t]{{0,40}}"
    # An option stands before it in a command, or in a list of its words. Megatron lists options with dots.
    rf"|--(?:[\w-]{{0,40}}?){_LABEL}(?: +|{_QUOTE}, ?)(?!-)|{_LABEL} \.{{3,80}} "
    r"|\bbearer |\b(?:password|passphrase|api key) is |\b(?:sshpass|login|mysql)\b[^\n]{0,100}? -p ?"
    r"|\bcurl\b[^\n]{0,200}? (?:-u|--user) "
)
# A quoted value can hold spaces, and can be the first of a list.
_NEXT_ITEM = rf"""{_QUOTE}, ?{_QUOTE}(?=[^'"\n]*{_QUOTE}[,\])])"""
_QUOTED_VALUE = rf"""(?P<opening>(?:\[|(?:SecretStr)?\()?b?{_QUOTE})(?!<)(?:[^'"\n]|{_NEXT_ITEM}){{4,}}"""
# Punctuation ends a bare value only before a space or the next assignment.
_BARE_VALUE = r"""(?!\[?<|SecretStr\()(?:[^\s'"&,;)\]]|[&,;)\]](?![\s'"&,;)\]]|$|[\w-]+=)){4,}"""
_SECRET_MASKS = (
    (r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?", "<secret>"),
    (r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-Ag|sk-|xox[abps]-|AIza)[\w-]{20,}", "<secret>"),
    (r"\b(?:AKIA|ASIA|LTAI)[A-Za-z\d]{12,}|\beyJ[\w-]{8,}\.[\w.-]{8,}", "<secret>"),
    # These headers have several words, such as a scheme and then the secret.
    (rf"""(?i)((?:authorization|cookie){_QUOTE}?\]? ?[=:] ?{_QUOTE}?)(?!<)[^\s'"][^\n'"]{{3,}}""", r"\1<secret>"),
    (rf"(?i)({_BEFORE_SECRET})(?:{_QUOTED_VALUE}|{_BARE_VALUE})", r"\1\g<opening><secret>"),
)
_DOMAIN = r"[\w-]+(?:\.[\w-]+)+"
_AFTER_USER = rf"{_DOMAIN}|[\w-]+(?=:[\w~/]|: Permission|'s password)"
_BEFORE_HOST = r"host(?:name)?=|failed to resolve |connection to |authenticity of host "
_PLACE_MASKS = (
    (r"""(?<=[\w/])\?[\w%-]+=[^\s'"`)\]]*""", ""),
    # ssh, scp, git and Python's HTTP clients name a host in these ways.
    (r"(?i)(\b(?:connect to host|resolve host(?:name)?:?|connection (?:closed|reset) by) )[\w.:-]*\w", r"\1<host>"),
    (rf"""(?i)(\b(?:{_BEFORE_HOST})['"]?)(?:(?<=['"])[\w.-]+|{_DOMAIN})""", r"\1<host>"),
    (rf"(?<![\w/,=.+-])[a-zA-Z][\w.+-]*@(?![\w-]+\.result\.json)(?:{_AFTER_USER})", "<user>@<host>"),
    (r"(?<=\bssh )[\w.-]+@[\w.-]+", "<user>@<host>"),
    # A version can look like an address, but not like a private one, or one with a port.
    (r"(?<![\w.])(?:10\.\d{1,3}|192\.168|172\.(?:1[6-9]|2\d|3[01]))(?:\.\d{1,3}){2}(?!\.?\w)", "<host>"),
    (r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?=:\d| port )", "<host>"),
    (r"""(?:/[\w.-]+)*?/(?:home|Users)/[^/\s'"\]]+|(?<![\w.])/root(?![\w.-])""", "~"),
)
_SECRET_NAME = re.compile(rf"(?i)(?:{_SECRET_WORDS})s?(?:_|\d|$)|(?:^|_)(?:key|{_SHORT_WORDS})(?:_|\d|$)")
_TEXT = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_DEVICE_NAME = re.compile(r"""["'](?:cpu|cuda|npu)(?::\d+)?["']""")
_ROW = r"\[\s*-?\d[\d.e+-]*(?:,\s*-?\d[\d.e+-]*)+,?\s*\]"
_VALUES = rf"\[(?:{_ROW},?\s*)+\]|{_ROW}"
_DATA_IN_A_MESSAGE: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\b(tensor|array)\((?:[^()]|\([^()]*\))*(?:\)|$)", r"\1(…)"),
    # A list of whole numbers is a shape, unless it is long.
    (r"\[[^\[\]]*\d\.\d[^\[\]]*\]|\[(?:-?\d+, ){8}[^\[\]]*\]", "[…]"),
    # A name in quotes has no space, and only ASCII letters. It is matched first, so that its quotes open no text.
    (rf"""(?a)(?P<name>(["'])[\w.:/<>*=-]{{0,80}}\2)|(?<!\w){_TEXT}""", lambda found: found["name"] or '"…"'),
)
# A shorter value would be found in texts that have nothing to do with it.
_SHORTEST_SECRET = 6


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def shortened(text: str, most: int) -> str:
    """Cuts a text between words, since half of a secret could not be masked."""
    if len(text) <= most:
        return text
    return re.sub(r"(?<![!-~])[!-~]+$", "", text[:most]) + "..."


def _url(match: re.Match[str]) -> str:
    public = any(f".{match['host']}".endswith(f".{host}") for host in _PUBLIC_HOSTS)
    return match["scheme"] + match["host"] + re.split("[?#]", match["rest"])[0] if public else "<url>"


def masked(text: str, masks: Iterable[tuple[str, str | Callable[[re.Match[str]], str]]]) -> str:
    for pattern, mask in masks:
        text = re.sub(pattern, mask, text)
    return text


@functools.lru_cache(maxsize=2**14)
def _without_evident_secrets(text: str) -> str:
    """These masks are slow, and a Redactor brings most texts here twice."""
    return masked(text, _SECRET_MASKS)


@functools.lru_cache(maxsize=2**14)
def for_publishing(text: str) -> str:
    """Masks what any machine can recognise, so the result is the same on each."""
    text = _URL.sub(_url, without_login(_PASSWORD.sub("", text)))
    return masked(_without_evident_secrets(text), _PLACE_MASKS)


def without_data(message: str) -> str:
    """Masks what an error's message may quote of a program's data: tensors, lists of values, and sentences."""
    return masked(message, _DATA_IN_A_MESSAGE)


def source_without_data(line: str) -> str:
    """Masks the texts, the lists of values and the comment of a source line, since any may be a prompt or a secret."""
    if '''"""''' in line or "'''" in line:
        return ""

    def mask(found: re.Match[str]) -> str:
        return "" if found[0][0] == "#" else found[0] if _DEVICE_NAME.fullmatch(found[0]) else '"…"'

    return re.sub(_VALUES, "[…]", re.sub(rf"""{_TEXT}|["'].*|#.*""", mask, line)).strip()


def _secrets(variables: Mapping[str, str]) -> Iterator[str]:
    """Yields each secret as it is, and as a URL or Python's `repr` would write it."""
    for name, value in variables.items():
        secrets = [login[:-1].rpartition(":")[2] for login in _LOGIN.findall(value)]
        # PWD is the shell's working folder.
        if _SECRET_NAME.search(name) and name != "PWD":
            secrets.append(value.strip())
        for secret in secrets:
            yield from (secret, quote(secret, "", errors="replace"), unquote(secret), repr(secret)[1:-1])


def _own_names(with_user: bool) -> dict[str, str]:
    names = {str(Path.home()): "~", platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    if with_user:
        # A container's user may have no name.
        with contextlib.suppress(KeyError, OSError):
            names.setdefault(getpass.getuser(), "<user>")
    return names


class Redactor:
    """A Redactor also masks what only this machine can recognise: its names, and the secrets in its variables."""

    def __init__(self, variables: Mapping[str, str] | None = None, with_user: bool = True) -> None:
        found = {*_secrets(os.environ), *_secrets(variables or {})}
        self.secrets = sorted((secret for secret in found if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
        self.home = str(Path.home())
        self.names = sorted(_own_names(with_user).items(), key=lambda entry: -len(entry[0]))

    def without_secrets(self, text: str) -> str:
        """Masks secrets and keeps names. It serves the user's own terminal, which may be a CI job's log."""
        for secret in self.secrets:
            text = text.replace(secret, "<secret>")
        return _without_evident_secrets(without_login(_PASSWORD.sub("", text)))

    def __call__(self, text: str) -> str:
        text = self.without_secrets(text)
        # The own home goes first: in /github/home/data, the general mask would take `data` for a user's name.
        if self.home not in ("/", "/home", "/Users"):
            text = re.sub(rf"(?<![\w.-]){re.escape(self.home)}(?![\w.-])", "~", text)
        text = for_publishing(text)
        for name, mask in self.names:
            if len(name) > 2 and name != "root" and name in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", mask, text)
        return text


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers the names that redacting has made equal. A digest would change with the secret, and help to guess it."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return numbered


def redact(run: Run, variables: Mapping[str, str]) -> None:
    """Masks, in place, every text of a run that came from the stack or the machine."""
    clean = functools.cache(Redactor(variables))
    run.not_run = clean(run.not_run)
    for case in run.cases:
        case.detail = case.detail and clean(case.detail)
    run.api = replace(
        run.api,
        functions={name: text.replace(str(Path.home()) + "/", "~/") for name, text in run.api.functions.items()},
    )
    if run.loaded:
        run.loaded = replace(run.loaded, settings={name: clean(value) for name, value in run.loaded.settings.items()})
