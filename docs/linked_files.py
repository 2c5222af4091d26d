"""An MkDocs hook that brings into the site whatever the manual links to outside docs/.

Links are written to work in the repository. On the site, the README becomes the home page, and the
other files go under repository/. Pictures are copied, and all else becomes a page.
"""

import json
import logging
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?ms)^(?P<fence>```+).*?^(?P=fence)|(?<=\]\()(?!\w+:)(?P<target>[^)#\s]+)")
PICTURES = (".png", ".svg")
log = logging.getLogger("mkdocs.hooks.linked_files")


def place(path: Path) -> str:
    """Return where a file or a folder of the repository lies in the site."""
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(ROOT / "docs") and path.suffix != ".py":
        return path.relative_to(ROOT / "docs").as_posix()
    name = f"repository/{path.relative_to(ROOT).as_posix()}"
    return name if path.suffix in (".md", *PICTURES) else f"{name}.md"


def as_markdown(path: Path) -> str:
    """Return a page that shows a folder, a notebook or any file of text."""
    if path.is_dir():
        lines = [
            f"- [{own.name}]({path.name}/{own.name})" if own.suffix == ".ipynb" else f"- {own.name}"
            for own in sorted(path.glob("[!._]*"))
        ]
        return "\n".join([f"# {path.name}/", "", *lines])
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(f"```py\n{own}\n```" if kind == "code" else own for kind, own in cells)
    if path.suffix == ".md":
        return text
    return f"# {path.relative_to(ROOT).as_posix()}\n\n````{path.suffix[1:]}\n{text}\n````\n"


def on_files(files, config):
    """Rewrite every page's links for the site, and add the files that they lead to."""
    paths = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

    def for_site(match: re.Match) -> str:
        if not match["target"]:  # a block of code
            return match[0]
        target = (path.parent / match["target"]).resolve()
        if not target.exists():
            log.warning("%s links to %s, which is absent", path.relative_to(ROOT), match["target"])
            return "#"
        if target not in paths:
            paths.append(target)
        return posixpath.relpath(place(target), posixpath.dirname(place(path)) or ".")

    for path in paths:  # which grows as it is read
        if old := files.get_file_from_path(place(path)):
            files.remove(old)
        is_picture = path.suffix in PICTURES
        content = path.read_bytes() if is_picture else LINK.sub(for_site, as_markdown(path))
        files.append(File.generated(config, place(path), content=content))
    return files
