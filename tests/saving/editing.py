"""Take a saved fit apart, and put it together again."""

import io
import json
import zipfile

import numpy as np


def unpack(path):
    """The index, and the bytes of the other members."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("fit.json")), members


def pack(path, index, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in ({"fit.json": json.dumps(index)} | members).items():
            archive.writestr(name, data)


def edit(path, change, members=None, compression=zipfile.ZIP_STORED):
    """Rewrite a file, after ``change`` has had its index and the design in it."""
    index, old = unpack(path)
    change(index, index["content"].get("design"))
    pack(path, index, old | (members or {}), compression)


def npy(array):
    np.save(member := io.BytesIO(), array)
    return member.getvalue()
