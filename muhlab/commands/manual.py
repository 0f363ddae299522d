"""`muhlab manual`."""

import argparse

from muhlab import files
from muhlab.checks import one_of


def _manual(args: argparse.Namespace) -> int:
    paths = [files.ROOT / "README.md", *sorted(files.ROOT.glob("docs/*.md"))]
    pages = {path.stem.lower(): path.read_text(encoding="utf-8") for path in paths}
    if args.page is not None:
        print(pages[one_of("page", args.page.lower().removesuffix(".md"), pages)], end="")
        return 0
    for name, text in pages.items():
        print(f"{name:12} {text.splitlines()[0].lstrip('# ')}")
    print(f"\n`muhlab manual PAGE` prints one. They are README.md and docs/ in {files.ROOT}")
    return 0


def add(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("manual", help="print a page of the manual")
    parser.set_defaults(run=_manual)
    parser.add_argument("page", nargs="?", metavar="PAGE", help="such as tuning (default: list the pages)")
