"""Turning the builders' ``[@key]`` into author-year citations and a reference list."""

import re
from functools import cache
from importlib.resources import files

_CITATION = re.compile(r"\[(@\w+(?:; @\w+)*)\]")


@cache
def bibliography() -> dict[str, dict[str, str]]:
    """The entries of ``references.bib``, which keeps to one field per line."""
    text = files("connflow.reports").joinpath("references.bib").read_text(encoding="utf-8")
    return {
        key: dict(re.findall(r"^ +(\w+) = \{(.*)\},$", body, re.MULTILINE))
        for key, body in re.findall(r"^@\w+\{(\w+),\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    }


def _short(entry: dict[str, str]) -> str:
    names = [author.partition(",")[0] for author in entry["author"].split(" and ")]
    return (
        f"{' and '.join(names) if len(names) < 3 and 'others' not in names else names[0] + ' et al.'}, {entry['year']}"
    )


def _full(entry: dict[str, str]) -> str:
    authors = "; ".join(entry["author"].split(" and ")).replace("; others", " et al.")
    pages = entry["pages"].replace("--", "\N{EN DASH}")
    return f"{authors} ({entry['year']}). {entry['title']}. {entry['journal']} {entry['volume']}, {pages}."


def cite(paragraphs: list[str]) -> tuple[list[str], list[str]]:
    """The paragraphs with citations spelt out, and the references that they cite."""
    groups = (re.findall(r"@(\w+)", keys) for text in paragraphs for keys in _CITATION.findall(text))
    cited = {key: bibliography()[key] for keys in groups if set(keys) <= set(bibliography()) for key in keys}
    shorts = {key: _short(cited[key]) for key in sorted(cited)}
    for key, short in shorts.items():
        if len(alike := [other for other in shorts if shorts[other] == short]) > 1:  # 2010a and 2010b
            cited[key] = cited[key] | {"year": cited[key]["year"] + chr(ord("a") + alike.index(key))}

    def spell(match: re.Match[str]) -> str:
        keys = re.findall(r"@(\w+)", match[1])
        return f"({'; '.join(_short(cited[key]) for key in keys)})" if set(keys) <= set(cited) else match[0]

    return [_CITATION.sub(spell, text) for text in paragraphs], sorted(map(_full, cited.values()))
