"""Small wheels for the real uv to install."""

import zipfile


def wheel(folder, name, version="1", files=None, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = (files or {}) | {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{path},,{len(content)}\n" for path, content in files.items()) + f"{stem}.dist-info/RECORD,,\n"
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for inside, content in (files | {f"{stem}.dist-info/RECORD": record}).items():
            archive.writestr(inside, content)
    return path
