"Check a built site for broken links and anchors, files loaded from the network, and maths left as TeX."

import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    "What one HTML file links to, loads, and offers as anchors."

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str | None] = {""}
        self.addresses: set[tuple[str, str]] = set()
        self.raw_maths = False
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        self.anchors.add(found.get("id"))
        self.raw_maths |= "math" in (found.get("class") or "").split()
        if address := found.get("href") or found.get("src"):
            self.addresses.add((tag, address))


def problems(site: Path) -> Iterator[str]:
    "One line for each fault in the folder `site`."
    pages = {path.resolve(): Page(path) for path in sorted(site.rglob("*.html"))}
    if not (site / "index.html").exists():
        yield "index.html: missing"
    for path, page in pages.items():
        name = path.relative_to(site.resolve()).as_posix()
        if page.raw_maths:
            yield f"{name}: an equation was not rendered"
        for tag, address in sorted(page.addresses):
            url = urlsplit(address)
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            target = target / "index.html" if target.is_dir() else target
            if url.scheme or url.netloc:
                if url.netloc and tag != "a":
                    yield f"{name}: loads {address} from the network"
            elif not target.is_file():
                yield f"{name}: broken link {address}"
            elif target in pages and unquote(url.fragment) not in pages[target].anchors:
                yield f"{name}: no such heading {address}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
