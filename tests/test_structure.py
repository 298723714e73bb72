"""Checks the import layering, and runs the examples in the docs."""

import ast
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import terseboost
from terseboost._extras import import_extra

PACKAGE = Path(terseboost.__file__).parent
ROOT = Path(__file__).parents[1]
LAYERS = [
    {"_communicator", "_extras", "_files", "_kernels", "_threads", "_version"},
    {"_data"},
    {"_losses"},
    {"_backend", "_distributed", "_model"},
    {"_export", "_io", "_solver"},
    {"_inspection"},
    {"_training", "plots"},
    {"_estimators"},
    {"__init__"},
    {"_cli"},
    {"__main__"},
]


def test_modules_import_only_lower_layers():
    layer = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                imported = (node.module or "__init__").partition(".")[0]
                assert layer[imported] < layer[parts[0]], f"{path} imports {imported}"


def collect_examples(language):
    """Return one pytest parameter per page, holding its code blocks in `language`."""
    pattern = f"```{language}\n(.*?)```"
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    blocks_by_page = {
        page: re.findall(pattern, page.read_text(encoding="utf-8"), re.S) for page in pages
    }
    return [
        pytest.param("".join(blocks), id=page.name)
        for page, blocks in blocks_by_page.items()
        if blocks
    ]


@pytest.mark.parametrize("code", collect_examples("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("script", collect_examples("sh"))
def test_shell_examples_run(script, run_cli, clean_frame):
    clean_frame = clean_frame.rename(columns={"label": "churned", "id": "customer_id"})
    Path("data").mkdir()
    clean_frame.to_parquet("data/part.parquet")
    for name in "train.csv", "test.csv", "new.csv":
        clean_frame.to_csv(name, index=False)
    commands = re.findall(r"^terseboost ([^>\n]*)", script, re.M)
    assert commands
    for command in commands:
        run_cli(shlex.split(command))


def test_readme_matches_demo_call(run_cli):
    """The model itself may differ in its digits between CPUs. `make docs` writes it."""
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    demo_output = run_cli("demo").out
    insert_demo_output = runpy.run_path(ROOT / "docs" / "make_readme.py")["insert_demo_output"]
    old, new = (
        page.partition("```text\n")[2] for page in (text, insert_demo_output(text, demo_output))
    )
    assert old.splitlines()[0] == new.splitlines()[0] == demo_output.splitlines()[1]
    assert new.partition("```")[0] in demo_output


def test_api_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs" / "make_api.py")["render_page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), "run docs/make_api.py"


@pytest.mark.parametrize(("module", "extra"), [("onnx", "onnx"), ("matplotlib", "plot")])
def test_missing_extra_raises_with_pip_command(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f'pip install "{module}>=[0-9.]+"$'):
        import_extra(module, extra)
