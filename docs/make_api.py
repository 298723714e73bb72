"""Writes api.md from the docstrings. Usage: python docs/make_api.py"""

import inspect
import re
from pathlib import Path

import terseboost
from terseboost import plots

HEADER = """# API reference

`python docs/make_api.py` writes this page from the docstrings. Parameters are keywords, and the
estimators also have scikit-learn's `get_params` and `set_params`.
"""
FAMILIES = "Terse", "SparseBoost", "AdaBoostMH", "MatrixBoost"


def format_table(title, entries):
    lines = [f"| {title} | Type | Meaning |", "| --- | --- | --- |"]
    for entry in re.split(r"\n(?=\S)", entries.strip()):
        signature, _, description = entry.partition("\n")
        name, _, type_name = signature.partition(" : ")
        lines.append(f"| `{name}` | {type_name} | {' '.join(description.split())} |")
    return "\n".join(lines)


def format_estimator(name):
    text, *parts = re.split(r"\n(\w+)\n-+\n", inspect.getdoc(getattr(terseboost, name)))
    sections = zip(parts[::2], parts[1::2], strict=True)
    tables = [format_table(title, entries) for title, entries in sections if title != "Examples"]
    return "\n\n".join([f"## {name}", text.strip(), *tables])


def format_function(function, prefix="", owners=""):
    arguments = [
        str(parameter.replace(annotation=inspect.Parameter.empty))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = "\n\n".join(filter(None, [owners, inspect.getdoc(function)]))
    return f"### `{prefix}{function.__name__}({', '.join(arguments)})`\n\n{text}"


def format_methods(names):
    owners = {}
    for name in names:
        for member_name, method in inspect.getmembers(
            getattr(terseboost, name), inspect.isfunction
        ):
            method = inspect.unwrap(method)
            if (
                member_name == method.__name__
                and member_name[0] != "_"
                and "terseboost" in method.__module__
            ):
                owners.setdefault(method, []).append(name)
    for method, owner_names in sorted(owners.items(), key=lambda pair: pair[0].__name__):
        owner_text = (
            "every estimator"
            if owner_names == names
            else ", ".join(f"`{name}`" for name in owner_names)
        )
        yield format_function(method, owners=f"Of {owner_text}.")


def render_page():
    names = [name for family in FAMILIES for name in terseboost.__all__ if name.startswith(family)]
    parts = [
        HEADER.strip(),
        *map(format_estimator, names),
        "## Methods",
        *format_methods(names),
        "## Functions",
    ]
    parts.append(format_function(terseboost.load, "terseboost."))
    parts += [format_function(getattr(plots, name), "plots.") for name in plots.__all__]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_page(), encoding="utf-8")
