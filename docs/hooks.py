"""MkDocs hooks that copy into the site the files outside docs/ that the pages link to.

So ``../examples/subsets.py`` is a working link both in the repository and in the site.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files, config):
    pages = "\n".join(page.content_string for page in files.documentation_pages())
    for path in sorted(set(OUTSIDE_LINK.findall(pages))):
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown, **_):
    return OUTSIDE_LINK.sub(r"](\1", markdown)
