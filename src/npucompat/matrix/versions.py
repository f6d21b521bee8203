"""Reads and orders version numbers. Each reader raises ValueError with the fix."""

import re

from packaging.version import InvalidVersion, Version

_CANN = re.compile(
    r"(?:cann)?[\s_-]*v?(?P<major>\d{1,3})\.(?P<minor>\d{1,3})(?:\.(?P<kind>rc|t|)(?P<number>\d{1,4})(?:\.(?P<fix>\d{1,3}))?)?"
    r"(?:[.-](?P<stage>alpha|beta|rc)\.?(?P<step>\d{1,4}))?",
    re.IGNORECASE | re.ASCII,
)
_STAGES = ("alpha", "beta", "rc", "")


def package_version(text: str) -> str:
    """Reads a version of torch or torch_npu. v2.9, 2.9.0+cpu and 2.9.0 are one version."""
    try:
        version = Version(Version(text.strip().removeprefix("==")).public)
    except InvalidVersion:
        raise ValueError(
            f'{text!r} is not a version. Write one exact version, such as "2.9.0" or "2.9.0.post2".'
        ) from None
    padded = ".".join(map(str, (*version.release, 0, 0)[: max(3, len(version.release))]))
    return padded + version.public[len(version.base_version) :]


def python_version(text: str) -> str:
    match = re.fullmatch(r"(?:python|py)?\s*v?(3\.(\d{1,2})(?:\.\d{1,3})?)", text.strip(), re.IGNORECASE | re.ASCII)
    if not match or int(match[2]) < 10:
        raise ValueError(f'{text!r} is not a Python that the suite runs on. Write "3.10" or later.')
    return match[1]


def _cann_parts(text: str) -> re.Match[str]:
    match = _CANN.fullmatch(text.strip())
    if not match:
        raise ValueError(f'{text!r} is not a CANN version. Write it as "8.3.RC1", "8.5.0" or "9.0.0-beta.1".')
    return match


def cann_version(text: str) -> str:
    """Returns the vendor's own spelling of a CANN version."""
    parts = _cann_parts(text)
    third = f"{(parts['kind'] or '').upper()}{int(parts['number'] or 0)}"
    release = f"{int(parts['major'])}.{int(parts['minor'])}.{third}" + (f".{parts['fix']}" if parts["fix"] else "")
    stage = (parts["stage"] or "").lower()
    if stage == "alpha":
        return f"{release}.alpha{int(parts['step']):03}"
    return f"{release}-{stage}.{int(parts['step'])}" if stage else release


def cann_order(text: str) -> tuple[int, ...]:
    """Sorts as released: test builds, then RCn, which is a full release, then .0. Each follows its own previews."""
    parts = _cann_parts(text)
    kind = ("t", "rc", "").index((parts["kind"] or "").lower())
    stage = _STAGES.index((parts["stage"] or "").lower())
    numbers = [int(parts[name] or 0) for name in ("major", "minor", "number", "fix", "step")]
    return (*numbers[:2], kind, *numbers[2:4], stage, numbers[4])
